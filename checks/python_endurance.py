"""Shows that the Python package stays right over many runs, and what it holds on to.

    python checks/python_endurance.py examples/convnet.onnx

It runs the model many times from four threads, rests, and then loads and drops it many times. The
memory, threads and files that it prints should not grow. A result that differs sets status 1.
"""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import raddle

CALLERS = 4
STAGES = 5


def held() -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    threads, files = (len(os.listdir(f"/proc/self/{each}")) for each in ("task", "fd"))
    mappings = Path("/proc/self/maps").read_text().count("\n")
    return f"{resident / 2**20:.1f} MiB, {threads} threads, {files} files, {mappings} mappings"


def endure(path: Path, threads: int, runs: int, loads: int) -> int:
    """Returns how many results differed from the first for the same inputs."""
    model = raddle.compile(path, threads=threads)
    draws = [np.random.default_rng(caller) for caller in range(CALLERS)]
    feeds = [
        {name: draw.random(np.array(shape)).astype(dtype) for name, dtype, shape in model.inputs}
        for draw in draws
    ]

    def result(model: raddle.Model, caller: int) -> list[bytes]:
        return [each.tobytes() for each in model.run(feeds[caller]).values()]

    def call(caller: int) -> int:
        return sum(
            result(model, caller) != firsts[caller] for _ in range(runs // CALLERS // STAGES)
        )

    firsts, differing = [result(model, caller) for caller in range(CALLERS)], 0
    with ThreadPoolExecutor(CALLERS) as callers:
        for stage in range(1, STAGES + 1):
            differing += sum(callers.map(call, range(CALLERS)))
            print(f"{runs * stage // STAGES} runs: {differing} differ; {held()}", flush=True)
    time.sleep(0.1)
    start = time.process_time()
    time.sleep(3)
    print(f"3 s idle: {(time.process_time() - start) * 1e3:.2f} ms of CPU")
    for load in range(1, loads + 1):
        differing += result(raddle.compile(path, threads=threads), 0) != firsts[0]
        if load % max(loads // STAGES, 1) == 0:
            print(f"{load} loads: {differing} differ; {held()}", flush=True)
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("--threads", type=int, default=2, help="of each run")
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--loads", type=int, default=1000)
    args = parser.parse_args()
    return 1 if endure(args.model, args.threads, args.runs, args.loads) else 0


if __name__ == "__main__":
    sys.exit(main())
