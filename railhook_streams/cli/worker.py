"""`railhook-streams worker`: another way to spell Faust's own command."""

import os
import sys
from pathlib import Path

import click

WORKER_PORT = 6066
PORT = click.IntRange(1, 65_535)


def worker_command(datadir: Path | None, web_port: int) -> list[str]:
    # -P keeps a folder of the current directory from standing in for one of our libraries.
    faust = [sys.executable, "-P", "-m", "faust", "-A", "railhook_streams.agents"]
    return [*faust, *(["--datadir", str(datadir)] if datadir else []), "worker", "--web-port", str(web_port)]


@click.command()
@click.option(
    "--datadir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to cache state. Each worker needs its own; deleting it loses nothing.",
)
@click.option("--web-port", type=PORT, default=WORKER_PORT, show_default=True, help="For metrics and probes.")
def worker(datadir: Path | None, web_port: int) -> None:
    """Deliver webhooks. Run up to one worker for each partition.

    Serves /metrics, /healthz and /readyz. SIGTERM lets requests finish first.

    \b
    Example:
      railhook-streams worker --datadir /var/lib/railhook --web-port 6066
    """
    os.execv(sys.executable, worker_command(datadir, web_port))
