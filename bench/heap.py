"""The heap beside the general allocators."""

import ctypes.util
import os
import statistics
from collections.abc import Iterator

from harness import Job, at_most, heading, program, race, row, section, times

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20,
         "mix": 0}
PATTERNS = [("churn", 1), ("churn", 2), ("batch", 1), ("handoff", 2)]
LARGEST_SMALL = 64 << 10
HABITS = {"grow_one": "one buffer grows", "grow_several": "eight grow in turn", "phases": "phases of sizes",
          "drift": "drifting temporaries", "pipeline": "producer and consumer"}
Cell = tuple[str, int, int]


def cells(patterns: list[tuple[str, int]]) -> Iterator[tuple[str, Cell]]:
    for pattern, threads in patterns:
        for label, size in SIZES.items():
            suffix = ", 2 threads" if threads == 2 and pattern != "handoff" else ""
            yield f"{pattern} {label}{suffix}", (pattern, size, threads)


def host_job(contender: str, argument: str, cell: Cell, library: str = "", live: int = 1000) -> Job:
    env = {"LD_PRELOAD": library, "MEMKIND_HBW_NODES": "0", "MEMKIND_DAX_KMEM_NODES": "0"}
    return Job([program("host"), contender, argument, *map(str, cell), str(live)], env)


def contenders() -> dict[str, str]:
    """Each one's library, mpool's first."""
    umf = os.path.join(os.environ.get("PEERS", ""), "lib", "libumf.so.1")
    found = {"glibc": ctypes.util.find_library("c"), "tcmalloc": ctypes.util.find_library("tcmalloc_minimal"),
             "mimalloc": ctypes.util.find_library("mimalloc"),
             "jemalloc": ctypes.util.find_library("jemalloc"),
             "umf": umf if os.path.exists(umf) else ctypes.util.find_library("umf")}
    for name in (name for name, library in found.items() if not library):
        print(f"\nMissing peer: {name}; scripts/bench installs it.")
    return {"mpool": "", **{name: library for name, library in found.items() if library}}


def is_small(cell: Cell) -> bool:
    return 0 < cell[1] <= LARGEST_SMALL


def mean(ratios: list[float], target: float) -> str:
    return at_most(statistics.geometric_mean(ratios), target)


def against_peers(title: str, patterns: list[tuple[str, int]], targets: tuple[float, float],
                  writes: bool = False) -> tuple[list[float], list[float]]:
    """The ratios to the fastest peer; they and the targets are for small blocks, then large ones."""
    libraries = contenders()
    heading(title, "Cell", *libraries, "To the fastest")
    ratios: tuple[list[float], list[float]] = [], []
    for label, cell in cells(patterns):
        live = min(1000, (256 << 20) // max(cell[1], 1)) if writes else 1000
        jobs = {name: host_job(name, "", cell, library, live) for name, library in libraries.items()}
        for job in jobs.values():
            job.command = [*job.command, *["written"] * writes]
        ours, *theirs = (got["ns"] for got in race(jobs).values())
        ratio = ours / min(theirs)
        ratios[not is_small(cell)].append(ratio)
        row(label, ours, *theirs, at_most(ratio, targets[not is_small(cell)]))
    return ratios


@section
def host() -> None:
    small, _ = against_peers("The calls alone, ns (target: ≤ 1.1× up to 64 KiB, else ≤ 1.25×)", PATTERNS,
                             (1.1, 1.25))
    print(f"\nUp to 64 KiB, the geometric mean is {mean(small, 0.95)}; the target is ≤ 0.95×.")


@section
def written() -> None:
    small, large = against_peers("The same with every page written, ns (target: ≤ 1.25×)", PATTERNS,
                                 (1.25, 1.25), writes=True)
    print(f"\nGeometric means: {times(statistics.geometric_mean(small))} up to 64 KiB, and "
          f"{times(statistics.geometric_mean(large))} for large blocks and the mix.")


@section
def habits() -> None:
    libraries = contenders()
    results = {label: race({name: Job([program("habits"), name, "", habit], {"LD_PRELOAD": library})
                            for name, library in libraries.items()}) for habit, label in HABITS.items()}
    for title, key, against, target, mean_target in (
            ("Programs' habits, ms (target: ≤ 1.1×)", "ms", "the fastest", 1.1, 0.8),
            ("Their peak resident size, MiB (target: ≤ 1.4×)", "mib", "glibc", 1.4, 1.15)):
        heading(title, "Habit", *libraries, f"To {against}")
        ratios = []
        for label, result in results.items():
            ours, *theirs = (got[key] for got in result.values())
            ratios.append(ours / (result[against][key] if against in result else min(theirs)))
            row(label, ours, *theirs, at_most(ratios[-1], target))
        print(f"\nThe geometric mean is {mean(ratios, mean_target)}; the target is ≤ {mean_target}×.")


@section
def latency() -> None:
    against_peers("The 99.9th percentile of a free and an allocation, ns, with two clock readings",
                  [("latency", 1)], (1.25, 1.25))
