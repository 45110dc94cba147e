"""Collects figures as they are measured, and judges their medians against the targets."""

import statistics
import time
from dataclasses import dataclass, field

from rich import box
from rich.console import Console
from rich.table import Table

_progress = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
_started = time.monotonic()


def say(text):
    minutes, seconds = divmod(int(time.monotonic() - _started), 60)
    _progress.print(f"{minutes:2}:{seconds:02} {text}")


def _number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Figure:
    unit: str
    at_least: float | None
    at_most: float | None
    samples: list = field(default_factory=list)

    @property
    def median(self):
        return statistics.median(self.samples)

    def cells(self):
        low, high = _number(min(self.samples)), _number(max(self.samples))
        spread = f"{low} to {high} ({len(self.samples)})" if len(self.samples) > 1 else ""
        return [f"{_number(self.median)} {self.unit}", spread, self._verdict()]

    def _verdict(self):
        if self.at_least is not None:
            return f"at least {self.at_least}: {'met' if self.median >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            return f"at most {self.at_most}: {'met' if self.median <= self.at_most else 'MISSED'}"
        return ""


class Report:
    def __init__(self):
        self.figures = {}
        self.notes = []
        self.failures = []

    def add(self, name, value, unit, *, at_least=None, at_most=None):
        """One round's `value`, which is also returned."""
        self.figures.setdefault(name, Figure(unit, at_least, at_most)).samples.append(value)
        say(f"  {name}: {_number(value)} {unit}")
        return value

    def print(self, file=None):
        """In Markdown."""
        table = Table("Figure", "Median", "Range (rounds)", "Target", box=box.MARKDOWN)
        for name, figure in self.figures.items():
            table.add_row(name, *figure.cells())
        console = Console(file=file, width=200, markup=False, highlight=False)
        console.print(table)
        for note in self.notes:
            console.print(note)
        for failure in self.failures:
            console.print(f"FAILED {failure}")
