"""The gpu component: on a real GPU beside the driver's allocators, otherwise on the double."""

import os

from harness import Job, at_most, heading, program, race, row, section, skip, verdict


@section
def gpu() -> None:
    if not os.path.exists(program("gpu")):
        return skip("GPU pools", "mpool was built without cuda.h")
    got = race({"": Job([program("gpu")])})[""]
    real = "stream_ns" in got
    heading("GPU pools, " + ("on a real GPU" if real else "against the test double"), "Mix", "Figure",
            "Target")
    row("Plain alloc + free, to `system`", at_most(got["plain_ns"] / got["system_ns"], 1.3), "≤ 1.3×")
    if real:
        for name in ("plain", "stream", "cuMemAlloc", "cuMemAllocAsync"):
            row(f"{name}, ns", got[f"{name}_ns"], "")
        row("On a stream, to cuMemAllocAsync",
            at_most(got["stream_ns"] / got["cuMemAllocAsync_ns"], 0.33), "≤ 0.33×")
    else:
        row("Same-stream reuse: driver calls a pair", verdict(f"{got['calls_per_pair']:.0f}", got["calls_per_pair"] <= 3),
            "≤ 3")
        row("Of those, waits and allocations", f"{got['waits_and_allocations']:.0f}", "0")
        row("Driver calls for a new block of 4 GiB",
            verdict(f"{got['calls_for_4_gib']:.0f}", got["calls_for_4_gib"] <= 64), "≤ 64")
    for sizes in ("random", "growing"):
        for streams, target in ((1, 1.3), (8, 2)):
            row(f"Peak reserve to peak live: {sizes} sizes on {streams} of the streams",
                at_most(float(got[f"{sizes}_{streams}"]), target), f"≤ {target}×")
    row("Device in use at the first failure",
        verdict(f"{got['in_use_percent']:.1f}%", got["in_use_percent"] >= 95), "≥ 95%")
    row("The same, counting only the bytes asked for", f"{got['asked_percent']:.1f}%", "")
    return None
