"""The registration cache and registered pools, beside UCX's cache."""

import os

from allocation import MPI_ENV
from harness import Job, at_least, at_most, heading, program, race, row, section, skip


def cache_job(contender: str, regions: int, threads: int = 1) -> Job:
    return Job([program("rcache"), contender, str(regions), str(threads)])


def inside_jobs() -> None:
    if not os.path.exists(program("rcache_job")):
        return skip("Registration cache in an MPI job", "mpool was built without MPI")
    heading("Registration cache in an Open MPI job, 1,000 regions, ns", "Work", "mpool",
            "ucs_rcache", "Ratio", "Target")
    for pml in ("ob1", "ucx"):
        env = {**MPI_ENV, "OMPI_MCA_pml": pml, "OMPI_MCA_pml_ucx_tls": "any",
               "OMPI_MCA_pml_ucx_devices": "any", "OMPI_MCA_hwloc_base_binding_policy": "none"}
        launch = [os.environ.get("MPIEXEC", "mpiexec"), "-n", "1", program("rcache_job")]
        for threads, cells in ((1, (("A hit", "ns", 0.35), ("A miss", "miss", 1.25))),
                               (2, (("A hit, 2 threads", "ns", 0.1),))):
            ours, theirs = race({name: Job([*launch, name, "1000", str(threads)], env)
                                 for name in ("monitor=auto", "ucs")}).values()
            for label, key, target in cells:
                row(f"{label}, pml {pml}", ours[key], theirs[key],
                    at_most(ours[key] / theirs[key], target), f"≤ {target}×")
    return None


def pipeline() -> None:
    title = "256 MiB in pieces of 512 KiB through io_uring, µs"
    if not os.path.exists(program("pipeline")):
        return skip(title, "mpool was built without liburing")
    try:
        got = race({"": Job([program("pipeline")])})[""]
    except RuntimeError as error:
        return skip(title, str(error))
    heading(title, "Send", "Cached", "Each piece registered", "Lead", "Target")
    for name, target in (("first", 1), ("second", 10)):
        row(f"The {name}", got[name], got["direct"], at_least(got["direct"] / got[name], target),
            f"≥ {target}×")
    return None


@section
def rcache() -> None:
    if not os.path.exists(program("rcache")):
        return skip("Registration cache", "mpool was built without UCX")
    heading("Registration cache, ns", "get + put on a hit", "mpool", "ucs_rcache", "Ratio", "Target")
    for threads, target in ((1, 0.35), (2, 0.1)):
        for regions in (1, 1000, 100_000):
            jobs = {"ours": cache_job("monitor=ucm", regions, threads),
                    "theirs": cache_job("ucs", regions, threads)}
            if threads == 1:
                jobs["key"] = cache_job("key", regions)
            got = race(jobs)
            theirs = got["theirs"]["ns"]
            row(f"{regions:,} regions, {threads} thread{'s' * (threads - 1)}", got["ours"]["ns"],
                theirs, at_most(got["ours"]["ns"] / theirs, target), f"≤ {target}×")
            if threads == 1 and regions > 1:
                ours, miss = got["ours"]["miss"], got["theirs"]["miss"]
                row(f"A miss, {regions:,} regions", ours, miss, at_most(ours / miss, 1.25), "≤ 1.25×")
            if "key" in got:
                row(f"Registered pool's key, {regions:,} blocks", got["key"]["ns"], theirs,
                    at_most(got["key"]["ns"] / theirs, 0.3), "≤ 0.3×")

    heading("Monitors, ns", "Monitor", "Hit", "Miss", "Unwatched munmap", "Watched munmap")
    monitors = ("manual", "ucm", "userfaultfd")
    gets = race({name: cache_job(name if name == "ucs" else f"monitor={name}", 1000)
                 for name in (*monitors, "ucs")})
    unmaps = race({name: Job([program("unmap"), f"monitor={name}"]) for name in monitors})
    for name in monitors:
        row(name, gets[name]["ns"], gets[name]["miss"], unmaps[name]["unwatched"],
            unmaps[name]["watched"])
    row("ucs_rcache", gets["ucs"]["ns"], gets["ucs"]["miss"], "", "")
    inside_jobs()
    pipeline()
    return None
