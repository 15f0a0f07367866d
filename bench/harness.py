"""Runs benchmark programs side by side, and prints Markdown tables."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Callable

Figures = dict[str, float]
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "3"))
BINARIES = os.path.abspath("bench")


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
    """Takes turns, so that a noisy moment hits no one job, and keeps each one's lowest figures."""
    best: dict[str, Figures] = {name: {} for name in jobs}
    for _ in range(ROUNDS):
        for name, job in jobs.items():
            for key, value in job.run().items():
                best[name][key] = min(value, best[name].get(key, value))
    return best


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
    return text if met else f"**{text} (missed)**"


def at_most(ratio: float, target: float) -> str:
    return verdict(f"{ratio:.2f}×", ratio <= target)


def at_least(ratio: float, target: float) -> str:
    return verdict(f"{ratio:.1f}×", ratio >= target)


def skip(title: str, reason: str) -> None:
    print(f"\n### {title}\n\nSkipped: {reason}.")


SECTIONS: dict[str, Callable[[], None]] = {}


def section(function: Callable[[], None]) -> Callable[[], None]:
    SECTIONS[function.__name__] = function
    return function
