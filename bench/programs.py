"""Whole programs on two ranks, under --serve all and beside other allocators."""

import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from allocation import MPI_ENV
from harness import Figures, Job, at_most, heading, program, race, row, section, skip, times, verdict
from heap import contenders, mean

INPUTS = Path(__file__).resolve().parent / "inputs"
PYTHON = "/usr/bin/python3"
PETSC = {"PETSC_DIR": str(next(Path("/usr/lib/petscdir").glob("*/*-real"), ""))}
# HPCC reads the first word of each line: one problem of order 2500 in blocks of 128, on 1 by 2 ranks.
HPCC_INPUT = "HPCC\ninput\nout 8 1 2500 1 128 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 1200 0 40"


@dataclass
class Run(Job):
    """Its answer must be the same under every allocator."""

    folder: str = "."
    answers: set[str] | None = None

    def run(self) -> Figures:
        outputs = Path(self.folder, "hpccoutf.txt"), Path(self.folder, "peaks")
        for output in outputs:
            output.write_text("")
        launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "2", "time", "-a", "-o", "peaks", "-f", "%M"]
        start = time.monotonic()
        text = subprocess.check_output([*launch, *self.command], cwd=self.folder, text=True,
                                       env={**os.environ, **MPI_ENV, **PETSC, **self.env})
        seconds = time.monotonic() - start
        answer = re.findall(r"^(?:result .*|Success=.*|HPL_\w*norm\w*=.*)$", text + outputs[0].read_text(), re.M)
        if self.answers is not None:
            self.answers.add("\n".join(answer))
        if not answer or len(self.answers or ()) > 1:
            raise RuntimeError(f"{' '.join(self.command)} gave another answer: {self.answers}")
        return {"s": seconds, "mib": sum(map(int, outputs[1].read_text().split())) / 1024}


def prepare(folder: str) -> Mapping[str, Sequence[str]]:
    Path(folder, "hpccinf.txt").write_text("\n".join(HPCC_INPUT.split()) + "\n")
    subprocess.check_call(["mpifort", "-O2", INPUTS / "waves.f90", "-o", Path(folder, "waves")])
    return {"HPCC": ["hpcc"],
            "LAMMPS": ["lmp", "-log", "none", "-var", "cells", "40", "-var", "steps", "15", "-in",
                       str(INPUTS / "melt.lammps")],
            "PETSc": [PYTHON, str(INPUTS / "solve.py")], "NumPy": [PYTHON, str(INPUTS / "stencil.py")],
            "Fortran": ["./waves"]}


def prefixes() -> dict[str, list[str]]:
    serve = [os.path.abspath("mpool_run"), "--serve", "all"]
    peers = {name: ["env", f"LD_PRELOAD={library}"] for name, library in contenders().items()
             if name.endswith("malloc")}
    return {"mpool": serve, "mpool thp": [*serve, "--hints", "page_size=thp"], "glibc": ["env"],
            "glibc thp": ["env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"], **peers}


def share_served(command: Sequence[str], folder: str) -> float:
    Run([*prefixes()["mpool"], "--summary=job.json", *command], folder=folder).run()
    job = json.loads(Path(folder, "job.json").read_text())
    return float(100 * job["served"]["total"] / job["private"]["total"])


@section
def programs() -> None:
    if not (shutil.which("hpcc") and shutil.which("lmp") and os.path.exists(program("mpi_alloc"))):
        return skip("Programs", "MPI, HPCC or LAMMPS is missing; scripts/bench installs them")
    ways = prefixes()
    with tempfile.TemporaryDirectory() as folder:
        results, shares = {}, {}
        for name, command in prepare(folder).items():
            answers: set[str] = set()
            results[name] = race({way: Run([*prefix, *command], {"OPENBLAS_NUM_THREADS": "1"}, folder, answers)
                                  for way, prefix in ways.items()})
            shares[name] = share_served(command, folder)
    others = [way for way in ways if way != "glibc"]
    heading("Programs' time, against glibc (target for mpool: ≤ 1.05×)", "Program", "glibc, s", *others)
    ratios = {way: [got[way]["s"] / got["glibc"]["s"] for got in results.values()] for way in others}
    for index, (name, got) in enumerate(results.items()):
        row(name, got["glibc"]["s"], at_most(ratios["mpool"][index], 1.05),
            *(times(ratios[way][index]) for way in others[1:]))
    means = {way: statistics.geometric_mean(ratios[way]) for way in others}
    row("Geometric mean", "", mean(ratios["mpool"], 1),
        at_most(means["mpool thp"], round(min(means[way] for way in others[2:]), 2)),
        *(times(means[way]) for way in others[2:]))
    heading("Their peak resident size, against glibc (target for mpool: ≤ 1.15×)", "Program", "glibc, MiB",
            *others, "Served of all private data")
    for name, got in results.items():
        sizes = [float(got[way]["mib"] / got["glibc"]["mib"]) for way in others]
        row(name, got["glibc"]["mib"], at_most(sizes[0], 1.15), *map(times, sizes[1:]), f"{shares[name]:.0f}%")
    return None


@section
def passed_on() -> None:
    bridge = os.path.abspath(".libs/libmpool_malloc.so")
    ours, theirs = (got["ns"] for got in race({"ours": Job([program("small_malloc")], {"LD_PRELOAD": bridge}),
                                               "theirs": Job([program("small_malloc")])}).values())
    heading("A small malloc and free that are passed on, ns (target: ≤ 3 more)", "glibc", "Behind the bridge", "More")
    row(theirs, ours, verdict(f"{ours - theirs:.1f}", ours - theirs <= 3))
