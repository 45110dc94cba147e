"""The `railhook-streams` command. Each module `<name>.py` holds the command `<name>`."""
