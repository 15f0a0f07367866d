"""The shadow allocator, the heap and the MPI bridge, beside their peers."""

import ctypes.util
import os
import statistics
from collections.abc import Iterator

from harness import (Job, at_least, at_most, heading, program, race, row, section, skip, verdict)

SIZES = {"64 B": 64, "4 KiB": 4 << 10, "64 KiB": 64 << 10, "1 MiB": 1 << 20, "16 MiB": 16 << 20,
         "mix": 0}
PATTERNS = [("churn", 1), ("churn", 2), ("batch", 1), ("handoff", 2)]
MPI_ENV = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
           "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "UCX_TLS": "self,sm"}
Cell = tuple[str, int, int]


def cells(patterns: list[tuple[str, int]]) -> Iterator[tuple[str, Cell]]:
    for pattern, threads in patterns:
        for label, size in SIZES.items():
            suffix = ", 2 threads" if threads == 2 and pattern != "handoff" else ""
            yield f"{pattern} {label}{suffix}", (pattern, size, threads)


def host_job(contender: str, argument: str, cell: Cell, library: str = "", live: int = 1000) -> Job:
    env = {"LD_PRELOAD": library, "MEMKIND_HBW_NODES": "0", "MEMKIND_DAX_KMEM_NODES": "0"}
    return Job([program("host"), contender, argument, *map(str, cell), str(live)], env)


def host_peers() -> dict[str, str]:
    umf = os.path.join(os.environ.get("PEERS", ""), "lib", "libumf.so.1")
    found = {"tcmalloc": ctypes.util.find_library("tcmalloc_minimal"),
             "mimalloc": ctypes.util.find_library("mimalloc"),
             "jemalloc": ctypes.util.find_library("jemalloc"),
             "umf": umf if os.path.exists(umf) else ctypes.util.find_library("umf")}
    for name in (name for name, library in found.items() if not library):
        print(f"\nMissing peer: {name}; scripts/bench installs it.")
    return {name: library for name, library in found.items() if library}


@section
def shadow() -> None:
    if not os.path.exists(program("range_vma")):
        return skip("Shadow allocator", "VMA is missing; scripts/bench installs it")
    heading("Shadow allocator", "Range workload", "mpool", "VMA", "Ratio", "Target")
    for live, target in ((100, 0.65), (10_000, 0.65), (1_000_000, 0.9)):
        best = race({name: Job([program(f"range_{name}"), str(live)]) for name in ("shadow", "vma")})
        ours, theirs = best["shadow"], best["vma"]
        row(f"{live:,} live, ns", ours["ns"], theirs["ns"],
            at_most(ours["ns"] / theirs["ns"], target), f"≤ {target}×")
    row("Metadata at 1M, bytes a block", verdict(f"{ours['metadata']:.0f}", ours["metadata"] <= 96),
        f"{theirs['metadata']:.0f}", "", "≤ 96")
    used = [Job([program(f"range_{name}"), "utilisation"]).run()["percent"]
            for name in ("shadow", "vma")]
    row("Utilisation", verdict(f"{used[0]:.1f}%", used[0] >= 96.7), f"{used[1]:.1f}%", "", "≥ 96.7%")
    return None


def against_peers(title: str, patterns: list[tuple[str, int]], target: float) -> list[float]:
    peers = host_peers()
    if not peers:
        skip(title, "no peer is installed")
        return []
    heading(title, "Cell", "mpool", *peers, "To the fastest")
    ratios = []
    for label, cell in cells(patterns):
        jobs = {name: host_job(name, "", cell, library) for name, library in peers.items()}
        ours, *theirs = (best["ns"] for best in
                         race({"mpool": host_job("mpool", "", cell), **jobs}).values())
        ratios.append(ours / min(theirs))
        row(label, ours, *theirs, at_most(ratios[-1], target))
    return ratios


@section
def host() -> None:
    ratios = against_peers("Host memory, ns (target: no cell above 1.25×)", PATTERNS, 1.25)
    if ratios:
        print(f"\nGeometric mean: {at_most(statistics.geometric_mean(ratios), 0.8)}, target ≤ 0.8×. "
              f"Behind the fastest peer: {sum(ratio > 1 for ratio in ratios)} of {len(ratios)} cells, aim 0.")


@section
def latency() -> None:
    against_peers("The 99.9th percentile of a free and an allocation, ns, with two clock readings",
                  [("latency", 1), ("latency", 2)], 1)


@section
def memkind() -> None:
    library = ctypes.util.find_library("memkind")
    if not library:
        return skip("memkind", "libmemkind is missing")
    heading("The memkind component against memkind, ns (target: ≥ 2.5× faster)", "Cell",
            "mpool regular", "REGULAR", "Lead", "mpool hbw", "HBW", "Lead")
    for label, cell in cells(PATTERNS):
        figures: list[str | float] = []
        for kind in ("regular", "hbw"):
            best = race({"ours": host_job("mpool", f"kind={kind}", cell),
                         "theirs": host_job("memkind", f"MEMKIND_{kind.upper()}", cell, library)})
            ours, theirs = best["ours"]["ns"], best["theirs"]["ns"]
            figures += [ours, theirs, at_least(theirs / ours, 2.5)]
        row(label, *figures)
    return None


@section
def kinds() -> None:
    """PMEM takes real disk space, so its live bytes are capped, for all contenders alike."""
    library = ctypes.util.find_library("memkind")
    folder = os.environ.get("BENCH_PMEM_DIR", "/dev/shm")
    others = ["type=hbw", "type=dax_kmem", "kind=interleave", "type=highest_capacity", "mpool=hwloc",
              "page_size=thp", f"type=pmem,dir={folder}"]
    if not library:
        return skip("Kinds of memory", "libmemkind is missing")
    heading("Kinds of memory against `system` (target: ≤ 1.25×), and PMEM against memkind's (≥ 2.5×)",
            "Cell", "system, ns", *(hints.split(",")[0] for hints in others), "Lead")
    for label, cell in cells(PATTERNS[:2]):
        live = min(1000, (256 << 20) // max(cell[1], 1))
        jobs = {hints: host_job("mpool", hints, cell, live=live) for hints in ["", *others]}
        jobs["theirs"] = host_job("memkind", folder, cell, library, live)
        system, *ours, theirs = (best["ns"] for best in race(jobs).values())
        row(label, system, *(at_most(ns / system, 1.25) for ns in ours),
            at_least(theirs / ours[-1], 2.5))
    return None


@section
def mpi() -> None:
    if not os.path.exists(program("mpi_alloc")):
        return skip("MPI bridge", "mpool was built without MPI")
    sizes = {label: str(size) for label, size in SIZES.items() if size}
    launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "1"]
    command = [program("mpi_alloc"), *sizes.values()]
    best = race({"ours": Job([*launch, "./mpool_run", *command], MPI_ENV),
                 "theirs": Job([*launch, *command], MPI_ENV)})
    heading("MPI_Alloc_mem + MPI_Free_mem, ns (target: ≥ 8× faster)", "Size", "Bridge",
            "MPI's own", "Lead")
    for label, size in sizes.items():
        ours, theirs = best["ours"][size], best["theirs"][size]
        row(label, ours, theirs, at_least(theirs / ours, 8))
    return None


@section
def layers() -> None:
    heading("Layers against a plain pool", "Size", "Plain, ns", "A wrapper that lets hits pass (≤ 1.3×)",
            "One that sees them", "A first tier with room", "A full one (≤ 4×)")
    for label in ("64 B", "1 MiB"):
        ns = race({"": Job([program("layers"), str(SIZES[label])])})[""]
        ratio = {name: value / ns["plain"] for name, value in ns.items()}
        row(label, ns["plain"], at_most(ratio["bypassed"], 1.3), f"{ratio['wrapped']:.2f}×",
            f"{ratio['roomy']:.2f}×", at_most(ratio["full"], 4))


@section
def baseline() -> None:
    """The host and MPI cells against another build of mpool, such as the last release's."""
    other = os.environ.get("BENCH_BASELINE")
    if not other:
        return skip("Baseline", "set BENCH_BASELINE to another build's folder")
    heading("Against the baseline, ns", "Cell", "This build", "Baseline", "Ratio")
    ratios = []
    for label, cell in cells(PATTERNS):
        ours, theirs = (best["ns"] for best in race({
            folder: host_job("mpool", "", cell, f"{folder}/.libs/libmpool.so.0")
            for folder in (os.getcwd(), other)}).values())
        ratios.append(ours / theirs)
        row(label, ours, theirs, f"{ratios[-1]:.2f}×")
    row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×")
    if os.path.exists(program("mpi_alloc")):
        sizes = [str(size) for size in SIZES.values() if size]
        launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "1"]
        now, then = race({folder: Job([*launch, f"{folder}/mpool_run", program("mpi_alloc"), *sizes], MPI_ENV)
                          for folder in (os.getcwd(), other)}).values()
        for size in sizes:
            row(f"MPI_Alloc_mem {size}", now[size], then[size], f"{now[size] / then[size]:.2f}×")
    return None


@section
def footprint() -> None:
    heading("Start-up and reserve (target: ≤ 1.25× the peak in use)", "Hints", "Start-up, µs",
            "Peak reserve", "Reserve when empty, MiB", "Resident when full, MiB", "After trim, MiB")
    for hints in ("", "kind=regular") if ctypes.util.find_library("memkind") else ("",):
        got = race({"": Job([program("footprint"), hints])})[""]
        row(hints or "none", got["start_us"], at_most(got["reserve_ratio"], 1.25), got["empty_mib"],
            got["touched_mib"], got["trimmed_mib"])
