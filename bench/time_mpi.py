"""Times two ranks of MPI beside two threads, on folders from export_stencils.py.

    python bench/time_mpi.py FOLDER... --raddle BINARY

The threads do not tile in time. The two take turns, and the least time of each counts: `share` is
the threads' time over the ranks'. The memory is the largest peak of any one process. The ranks'
outputs must be those of the threads, or the exit status is 1. It needs mpicc and mpirun.
"""

import argparse
import filecmp
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

RANK_COUNTS = [1, 2, 4]
WHOLE = 1_000_000


def output_of(*command: object) -> str:
    words = [str(word) for word in command]
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def peak_mib(*command: object) -> float:
    child = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_maxrss / 1024


def untiled(raddle: str, program: Path) -> str:
    """A schedule that takes one time step after another, and leaves the rest to the rules."""
    stages = re.findall(r"(\w+)\.time_tile", output_of(raddle, "show", program, "--stage=schedule"))
    return (
        "schedule {\n"
        + "".join(f"{each}.time_tile(1, {WHOLE}, {WHOLE}, {WHOLE})\n" for each in stages)
        + "}\n"
    )


def compare(options: argparse.Namespace, folder: Path, work: Path) -> bool:
    raddle, program, inputs = options.raddle, folder / "program.mlir", folder / "inputs"
    output_of(raddle, "build", program, "--mpi", "--output", work)
    output_of("make", "-C", work)
    (work / "untiled").write_text(untiled(raddle, program))
    threads = [program, "--inputs", inputs, "--schedule", work / "untiled", "--threads=2"]
    output_of(raddle, "run", *threads, "--output", work / "threads")
    names = os.listdir(work / "threads")
    run = [work / "run", inputs, work / "ranks"]
    peaks, is_same = [], True
    for count in RANK_COUNTS:
        peaks.append(peak_mib("mpirun", "-n", count, *run))
        is_same &= filecmp.cmpfiles(work / "threads", work / "ranks", names, False)[0] == names
        filecmp.clear_cache()

    threads_ms, seconds = [], ["--seconds", options.seconds]
    ranks_ms: list[float] = []
    for _ in range(options.rounds):
        threads_ms.append(
            json.loads(output_of(raddle, "bench", *threads, *seconds, "--json"))["min_ms"]
        )
        report = output_of("mpirun", "-n", 2, "-bind-to", "core", *run, *seconds)
        ranks_ms += map(float, re.findall(r"min (\S+) ms", report))
    print(
        f"| {folder.name} | {min(threads_ms):.1f} | {min(ranks_ms):.1f} "
        f"| {min(threads_ms) / min(ranks_ms):.0%} | {', '.join(f'{peak:.0f}' for peak in peaks)} "
        f"| {'yes' if is_same else 'NO'} |",
        flush=True,
    )
    return is_same


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--raddle", default="raddle", help="the command")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    print("| program | 2 threads, ms | 2 ranks, ms | share | MiB of 1, 2, 4 ranks | same bits |")
    print("|---|---|---|---|---|---|")
    results = []
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as work:
            results.append(compare(options, folder, Path(work)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
