"""What a trace costs the program, and how fast mpool_trace reads one."""

import os
import subprocess
import tempfile
import time

from harness import Job, heading, race, row, section, verdict
from heap import SIZES, host_job

RECORDS = 10_000_000


def with_trace(job: Job, path: str) -> Job:
    return Job(job.command, {**job.env, "MPOOL_MCA_mpool_base_trace": path})


@section
def trace() -> None:
    heading("Tracing, ns for a free and an allocation (target: ≤ 50 more a call)", "Cell", "Off",
            "On", "More a call")
    with tempfile.TemporaryDirectory(dir=".") as folder:
        path = os.path.join(folder, "trace")
        for label in ("64 B", "64 KiB", "mix"):
            job = host_job("mpool", "", ("churn", SIZES[label], 1))
            off, on = (got["ns"] for got in race({"off": job, "on": with_trace(job, path)}).values())
            row(f"churn {label}", off, on, verdict(f"{(on - off) / 2:.0f}", on - off <= 100))

        with_trace(Job(["tests/layer/workload", "churn", str(RECORDS // 2)]), path).run()
        start = time.monotonic()
        with subprocess.Popen(["./mpool_trace", "report", path], stdout=subprocess.PIPE) as report:
            records = int(report.communicate()[0].split(b" records")[0].split()[-1])
        print(f"\n`mpool_trace report` on {records:,} records of {os.path.getsize(path) / records:.1f} "
              f"bytes each: {time.monotonic() - start:.1f} s.")
