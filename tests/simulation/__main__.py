"""Runs the storm for many seeds, or tells the story of one."""

import logging
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

import click

from tests.simulation.storm import Failure, simulate


def _counts_or_failure(seed):
    try:
        return simulate(seed)[1].counts
    except Failure as failure:
        return str(failure).rpartition("\n\n")[2]


@click.command(help=__doc__)
@click.option("--seeds", default=10_000, help="How many seeds to run.")
@click.option("--first", default=0, help="The first of them.")
@click.option("--seed", type=int, help="Run this seed alone, and print its transcript.")
@click.option("--jobs", default=os.cpu_count(), help="How many processes to use.")
def main(seeds, first, seed, jobs):
    logging.disable()
    if seed is not None:
        world, verdict = simulate(seed)
        click.echo(f"{world.transcript()}\n\n{verdict}")
        return
    totals, failed, started = Counter(), 0, time.monotonic()
    with Pool(jobs, logging.disable) as pool:
        for done, result in enumerate(pool.imap(_counts_or_failure, range(first, first + seeds), 20), 1):
            if isinstance(result, str):
                failed += 1
                click.echo(result)
            else:
                totals.update(result)
            if done % 500 == 0 or done == seeds:
                click.echo(f"{done} of {seeds} seeds, {failed} failed, {time.monotonic() - started:.0f} s")
    click.echo("In those that passed: " + ", ".join(f"{count} {name}" for name, count in totals.items()))
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
