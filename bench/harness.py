"""Runs benchmark programs side by side, and prints Markdown tables."""

import os
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable

Figures = dict[str, float]
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))
BINARIES = os.path.abspath("bench")


class Sample(float):
    """The median of a figure's turns. Dividing two pairs their turns, so shared noise cancels."""

    turns: Sequence[float]

    def __new__(cls, turns: Sequence[float]) -> "Sample":
        sample = super().__new__(cls, statistics.median(turns))
        sample.turns = turns
        return sample

    def __truediv__(self, other: float) -> float:
        if not isinstance(other, Sample):
            return float(self) / other
        return Sample([ours / theirs for ours, theirs in zip(self.turns, other.turns)])


@dataclass
class Job:
    command: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)

    def run(self) -> Figures:
        done = subprocess.run(self.command, env={**os.environ, **self.env}, text=True,
                              capture_output=True, timeout=3600, check=False)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(self.command)} failed: {done.stderr.strip()}")
        return {name: float(value) for name, value in map(str.split, done.stdout.splitlines())}


def program(name: str) -> str:
    return os.path.join(BINARIES, name)


def race(jobs: Mapping[str, Job]) -> dict[str, Figures]:
    """Takes turns, so that a noisy moment hits no one job. Each figure is a Sample.

    Every other turn runs backwards, since a job finds memory as the one before has left it.
    """
    turns = [{name: jobs[name].run() for name in list(jobs)[::-1 if turn % 2 else 1]}
             for turn in range(ROUNDS)]
    return {name: {key: Sample([turn[name][key] for turn in turns]) for key in turns[0][name]}
            for name in jobs}


def heading(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row("---", *["--:"] * (len(columns) - 1))


def row(*cells: str | float) -> None:
    def shown(cell: str | float) -> str:
        if isinstance(cell, str):
            return cell
        return f"{cell:,.0f}" if cell >= 100 else f"{cell:.1f}"

    print("| " + " | ".join(map(shown, cells)) + " |", flush=True)


def verdict(text: str, met: bool) -> str:
    return text if met else f"**{text}, missed**"


def times(ratio: float) -> str:
    """A ratio and, if it has turns, the least and the most of them."""
    digits = 2 if ratio < 10 else 0
    if not isinstance(ratio, Sample):
        return f"{ratio:.{digits}f}×"
    return f"{ratio:.{digits}f}× ({min(ratio.turns):.{digits}f}–{max(ratio.turns):.{digits}f})"


def at_most(ratio: float, target: float) -> str:
    return verdict(times(ratio), round(ratio, 2) <= target)


def at_least(ratio: float, target: float) -> str:
    return verdict(times(ratio), round(ratio, 2) >= target)


def skip(title: str, reason: str) -> None:
    print(f"\n### {title}\n\nSkipped: {reason}.")


SECTIONS: dict[str, Callable[[], None]] = {}


def section(function: Callable[[], None]) -> Callable[[], None]:
    SECTIONS[function.__name__] = function
    return function
