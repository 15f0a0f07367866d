"""The shadow allocator, the kinds of memory, the layers and the MPI bridge."""

import ctypes.util
import os
import statistics

from harness import (Job, at_least, at_most, heading, program, race, row, section, skip, times, verdict)
from heap import PATTERNS, SIZES, cells, host_job

MPI_ENV = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
           "OMPI_MCA_btl": "self,vader", "OMPI_MCA_oob_tcp_if_include": "lo", "UCX_TLS": "self,sm"}


@section
def shadow() -> None:
    if not os.path.exists(program("range_vma")):
        return skip("Shadow allocator", "VMA is missing; scripts/bench installs it")
    heading("Shadow allocator", "Range workload", "mpool", "VMA", "Ratio", "Target")
    for live, target in ((100, 0.65), (10_000, 0.65), (1_000_000, 0.55)):
        got = race({name: Job([program(f"range_{name}"), str(live)]) for name in ("shadow", "vma")})
        ours, theirs = got["shadow"], got["vma"]
        row(f"{live:,} live, ns", ours["ns"], theirs["ns"],
            at_most(ours["ns"] / theirs["ns"], target), f"≤ {target}×")
    row("Metadata at 1M, bytes a block", verdict(f"{ours['metadata']:.0f}", ours["metadata"] <= 96),
        f"{theirs['metadata']:.0f}", "", "≤ 96")
    used = [Job([program(f"range_{name}"), "utilisation"]).run()["percent"]
            for name in ("shadow", "vma")]
    row("Utilisation", verdict(f"{used[0]:.1f}%", used[0] >= 96.7), f"{used[1]:.1f}%", "", "≥ 96.7%")
    return None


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
            got = race({"ours": host_job("mpool", f"kind={kind}", cell),
                         "theirs": host_job("memkind", f"MEMKIND_{kind.upper()}", cell, library)})
            ours, theirs = got["ours"]["ns"], got["theirs"]["ns"]
            figures += [ours, theirs, at_least(theirs / ours, 2.5)]
        row(label, *figures)
    return None


@section
def kinds() -> None:
    """Once warm, the kinds run the same code, so a small block and the mix tell all."""
    library = ctypes.util.find_library("memkind")
    folder = os.environ.get("BENCH_PMEM_DIR", "/dev/shm")
    others = ["type=hbw", "type=dax_kmem", "kind=interleave", "type=highest_capacity", "mpool=hwloc",
              "page_size=thp", f"type=pmem,dir={folder}"]
    if not library:
        return skip("Kinds of memory", "libmemkind is missing")
    heading("Kinds of memory against `system` (target: ≤ 1.25×), and PMEM against memkind's (≥ 2.5×)",
            "Cell", "system, ns", *(hints.split(",")[0] for hints in others), "Lead")
    for label in ("64 B", "mix"):
        cell = ("churn", SIZES[label], 1)
        jobs = {hints: host_job("mpool", hints, cell) for hints in ["", *others]}
        jobs["theirs"] = host_job("memkind", folder, cell, library)
        system, *ours, theirs = (got["ns"] for got in race(jobs).values())
        row(f"churn {label}", system, *(at_most(ns / system, 1.25) for ns in ours),
            at_least(theirs / ours[-1], 2.5))
    return None


@section
def mpi() -> None:
    if not os.path.exists(program("mpi_alloc")):
        return skip("MPI bridge", "mpool was built without MPI")
    sizes = {label: str(size) for label, size in SIZES.items() if size}
    launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "1"]
    command = [program("mpi_alloc"), *sizes.values()]
    got = race({"ours": Job([*launch, "./mpool_run", *command], MPI_ENV),
                 "theirs": Job([*launch, *command], MPI_ENV)})
    heading("MPI_Alloc_mem + MPI_Free_mem, ns (target: ≥ 8× faster)", "Size", "Bridge",
            "MPI's own", "Lead")
    for label, size in sizes.items():
        ours, theirs = got["ours"][size], got["theirs"][size]
        row(label, ours, theirs, at_least(theirs / ours, 8))
    return None


@section
def layers() -> None:
    heading("Layers against a plain pool", "Size", "Plain, ns", "A wrapper that lets hits pass (≤ 1.3×)",
            "One that sees them", "A first tier with room", "A full one (≤ 4×)")
    for label in ("64 B", "1 MiB"):
        ns = race({"": Job([program("layers"), str(SIZES[label])])})[""]
        ratio = {name: value / ns["plain"] for name, value in ns.items()}
        row(label, ns["plain"], at_most(ratio["bypassed"], 1.3), times(ratio["wrapped"]),
            times(ratio["roomy"]), at_most(ratio["full"], 4))


@section
def baseline() -> None:
    """The host and MPI cells against another build of mpool, such as the last release's."""
    other = os.environ.get("BENCH_BASELINE")
    if not other:
        return skip("Baseline", "set BENCH_BASELINE to another build's folder")
    heading("Against the baseline, ns", "Cell", "This build", "Baseline", "Ratio")
    ratios = []
    for label, cell in cells(PATTERNS):
        ours, theirs = (got["ns"] for got in race({
            folder: host_job("mpool", "", cell, f"{folder}/.libs/libmpool.so.0")
            for folder in (os.getcwd(), other)}).values())
        ratios.append(ours / theirs)
        row(label, ours, theirs, times(ratios[-1]))
    row("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.2f}×")
    if os.path.exists(program("mpi_alloc")):
        sizes = [str(size) for size in SIZES.values() if size]
        launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "1"]
        now, then = race({folder: Job([*launch, f"{folder}/mpool_run", program("mpi_alloc"), *sizes], MPI_ENV)
                          for folder in (os.getcwd(), other)}).values()
        for size in sizes:
            row(f"MPI_Alloc_mem {size}", now[size], then[size], times(now[size] / then[size]))
    return None


@section
def footprint() -> None:
    heading("Start-up and reserve (target: ≤ 1.25× the peak in use)", "Hints", "Start-up, µs",
            "Peak reserve", "Reserve when empty, MiB", "Resident when full, MiB", "After trim, MiB")
    for hints in ("", "kind=regular") if ctypes.util.find_library("memkind") else ("",):
        got = race({"": Job([program("footprint"), hints])})[""]
        row(hints or "none", got["start_us"], at_most(got["reserve_ratio"], 1.25), got["empty_mib"],
            got["touched_mib"], got["trimmed_mib"])
