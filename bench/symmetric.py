"""Windows, the symmetric heap and the OpenSHMEM bridge, on two ranks."""

import os

from allocation import MPI_ENV
from harness import Job, at_most, heading, program, race, row, section, skip

ENV = {**MPI_ENV, "OMPI_MCA_memory": "^patcher", "OMPI_MCA_rmaps_base_oversubscribe": "1"}


@section
def placed() -> None:
    if not (os.path.exists(program("mpi_window")) and os.path.exists(program("shmem_access"))):
        return skip("Placed memory", "mpool was built without MPI or OpenSHMEM")
    heading("Placed memory against the runtime alone (target: ≤ 1.05×; making a window, ≤ 1.25×)", "What",
            "type=hbw", "Alone", "Ratio")
    labels = {"put": "put, ns", "get": "get, ns", "add": "fetch-and-add, ns", "make": "making and touching 1 GiB, ms"}
    for what, launcher, name in (("Window", "mpiexec", "mpi_window"), ("Symmetric heap", "oshrun", "shmem_access")):
        launch = [os.environ.get(launcher.upper(), launcher), "-n", "2"]
        ours, theirs = race({"ours": Job([*launch, "./mpool_run", "--hints", "type=hbw", program(name)],
                                         {**ENV, "MEMKIND_HBW_NODES": "0"}),
                             "theirs": Job([*launch, program(name)], ENV)}).values()
        for key in ours:
            row(f"{what}: {labels[key]}", ours[key], theirs[key],
                at_most(ours[key] / theirs[key], 1.25 if key == "make" else 1.05))
    return None


@section
def symheap() -> None:
    if not (os.path.exists(program("symheap")) and os.path.exists(program("shmem_alloc"))):
        return skip("Symmetric heap", "mpool was built without UCX, MPI or OpenSHMEM")
    mpiexec = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "2"]
    oshrun = [os.environ.get("OSHRUN", "oshrun"), "-n", "2"]
    got = race({"": Job([*mpiexec, program("symheap")], ENV)})[""]
    heading("Symmetric heap, ns", "What", "mpool", "Against", "That is", "Ratio", "Target")
    for live in (100, 100_000):
        alone, shadow = got[f"alone_{live}"], got[f"shadow_{live}"]
        row(f"malloc + free without barriers, {live:,} live", alone, shadow, "the shadow allocator",
            at_most(alone / shadow, 2), "≤ 2×")
        whole, budget = got[f"whole_{live}"], got[f"barriers_{live}"] + 2 * shadow
        row("The same with MPI barriers", whole, budget, "2 barriers + 2 × shadow",
            at_most(whole / budget, 1), "≤ 1×")
        command = [program("shmem_alloc"), str(live)]
        ours, theirs = (turn["ns"] for turn in
                        race({"ours": Job([*oshrun, "./mpool_run", *command], ENV),
                              "theirs": Job([*oshrun, *command], ENV)}).values())
        row(f"shmem_malloc + shmem_free, {live:,} live", ours, theirs, "Open MPI's own",
            at_most(ours / theirs, 1), "≤ 1×")
    translated, raw = got["put_translated_8"], got["put_raw_8"]
    row("Translate and put 8 bytes", translated, raw, "ucp_put_nbx", at_most(translated / raw, 1.05),
        "≤ 1.05×")
    return None
