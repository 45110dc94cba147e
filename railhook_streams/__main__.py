from railhook_streams.cli.main import main

main(prog_name="railhook-streams")
