"""Deliveries a second of one worker, against three baselines.

1 KB events in 1,000 ordered lanes (100 endpoints with 10 keys each) on 12 partitions, to a receiver
that answers at once and to one that takes 50 ms. The senders are started once and take turns. Each
is warmed, frozen while its events are produced, and timed from the thaw to the last receipt.
A ratio compares runs of the same round. Slower senders get fewer events, so that runs are alike in length.
"""

import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness.baseline_rigs import bare_rig, faust_rig, pyrallel_rig
from benchmarks.harness.report import say
from benchmarks.harness.rig import worker_rig
from benchmarks.harness.sitting import arguments, run_alone


class Sender(NamedTuple):
    title: str
    rig: Callable
    events: dict
    """By the receiver's delay in ms."""
    target: dict
    """The least that the worker's rate may be, in multiples of this sender's; also by delay."""


RECEIVERS = {0: "Instant receiver", 50: "50 ms receiver"}
SENDERS = {
    "ours": Sender("railhook-streams", worker_rig, {0: 15_000, 50: 15_000}, {}),
    "bare": Sender("bare POST loop", bare_rig, {0: 15_000, 50: 15_000}, {0: 0.6, 50: 0.6}),
    "pyrallel": Sender("pyrallel-consumer", pyrallel_rig, {0: 6000, 50: 5000}, {0: 1.3, 50: 2}),
    "faust": Sender("plain Faust agent", faust_rig, {0: 2000, 50: 1000}, {0: 5, 50: 10}),
}


def figure_name(delay_ms, sender):
    return f"{RECEIVERS[delay_ms]}: {sender.title}"


def measure(sitting, senders=SENDERS, delays_ms=RECEIVERS, events=None, profile=None):
    with ExitStack() as cleanup:
        rigs = {}
        for name in senders:
            with sitting.step(f"Starting {SENDERS[name].title}"):
                rigs[name] = cleanup.enter_context(SENDERS[name].rig(sitting.bootstrap))
        if profile:
            cleanup.enter_context(_profiling(rigs["ours"].worker.pid, profile))
        for _ in sitting.rounds(5):
            for delay_ms in delays_ms:
                _round(sitting, rigs, delay_ms, events)


def _round(sitting, rigs, delay_ms, events):
    rates = {}
    for name, rig in list(rigs.items()):
        sender = SENDERS[name]
        figure = figure_name(delay_ms, sender)
        del rigs[name]  # A sender that fails is not run again.
        with sitting.step(figure):
            rig.warm(delay_s=delay_ms / 1000)
            run = rig.drain(events or sender.events[delay_ms] // sitting.size(1, 5))
            rates[name], rigs[name] = sitting.add(figure, run.rate, "/s"), rig
            sitting.add(f"{figure}, CPU a delivery", run.cpu_us, "µs")
    for name, rate in rates.items():
        if name != "ours" and "ours" in rates:
            figure = f"{RECEIVERS[delay_ms]}: ours against {SENDERS[name].title}"
            sitting.add(figure, rates["ours"] / rate, "x", at_least=SENDERS[name].target[delay_ms])


@contextmanager
def _profiling(pid, path):
    say(f"Profiling the worker, process {pid}, into {path}")
    kind = "flamegraph" if path.suffix == ".svg" else "raw"
    record = [
        "record",
        "--pid",
        str(pid),
        "--nonblocking",
        "--gil",
        "--rate",
        "400",
        "--threads",
        "--format",
        kind,
        "--output",
        path,
    ]
    spy = subprocess.Popen([Path(sys.executable).with_name("py-spy"), *record])
    try:
        yield
    finally:
        spy.send_signal(signal.SIGINT)
        spy.wait()


def main():
    parser = arguments(__doc__)
    parser.add_argument("--senders", nargs="+", choices=SENDERS, default=SENDERS)
    parser.add_argument("--delays-ms", nargs="+", type=int, choices=RECEIVERS, default=RECEIVERS)
    parser.add_argument("--events", type=int, help="for each run of each sender")
    parser.add_argument(
        "--profile", type=Path, help="needs py-spy; a flame graph if .svg, else folded stacks"
    )

    def measure_chosen(sitting):
        chosen = sitting.options
        measure(sitting, chosen.senders, chosen.delays_ms, chosen.events, chosen.profile)

    run_alone(measure_chosen, parser)


if __name__ == "__main__":
    main()
