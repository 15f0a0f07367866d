"""The registration cache and registered pools, beside UCX's cache."""

import os

from harness import Job, at_most, heading, program, race, row, section, skip


def cache_job(contender: str, regions: int, threads: int = 1) -> Job:
    return Job([program("rcache"), contender, str(regions), str(threads)])


@section
def rcache() -> None:
    if not os.path.exists(program("rcache")):
        return skip("Registration cache", "mpool was built without UCX")
    heading("Registration cache, ns", "get + put on a hit", "mpool", "ucs_rcache", "Ratio", "Target")
    for threads, target in ((1, 0.7), (2, 0.3)):
        for regions in (1, 1000, 100_000):
            jobs = {"ours": cache_job("monitor=ucm", regions, threads),
                    "theirs": cache_job("ucs", regions, threads)}
            if threads == 1:
                jobs["key"] = cache_job("key", regions)
            got = race(jobs)
            theirs = got["theirs"]["ns"]
            row(f"{regions:,} regions, {threads} thread{'s' * (threads - 1)}", got["ours"]["ns"],
                theirs, at_most(got["ours"]["ns"] / theirs, target), f"≤ {target}×")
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
    return None
