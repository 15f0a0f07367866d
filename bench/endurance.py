"""Large counts, and a long run."""

import os

from harness import Job, heading, program, race, row, section, verdict

IDLE_KEEP_MIB = 32
SEGMENT_MIB = 32


@section
def scale() -> None:
    heading("Scale, ns", "Live", "Making one", "A random use", "One cache miss", "Metadata, bytes each")
    for kind, counts in (("blocks", (1_000_000, 10_000_000)), ("pools", (1000, 10_000)),
                         ("regions", (100_000, 1_000_000))):
        for count in counts:
            got = race({"": Job([program("scale"), kind, str(count)])})[""]
            row(f"{count:,} {kind}", got["make"], got["use"], got["miss"], got["bytes"])


@section
def soak() -> None:
    seconds = os.environ.get("BENCH_SOAK", "20")
    got = Job([program("soak"), seconds]).run()
    heading("Churn with shifting sizes: the reserve, MiB", "Seconds", "Steps", "At its peak",
            "Just emptied", "Idle for 3 s")
    row(seconds, got["steps"], got["peak_mib"], got["emptied_mib"],
        verdict(f"{got['idle_mib']:.0f}", got["idle_mib"] <= IDLE_KEEP_MIB + SEGMENT_MIB))
