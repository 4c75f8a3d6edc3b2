"""Times the tensorization of a stencil by raddle and by xdsl-opt, from start to exit.

    python bench/time_tensorize.py examples/stencils/star7_large.mlir --raddle BINARY

The two take turns, and the least time of each counts. It needs xdsl.
"""

import argparse
import subprocess
import time


def seconds(command: list[str]) -> float:
    start = time.perf_counter()
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    taken = time.perf_counter() - start
    if "tensor.extract_slice" not in text:
        raise SystemExit(f"{command[0]} did not tensorize the program")
    return taken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--raddle", default="raddle", help="the command")
    parser.add_argument("--rounds", type=int, default=10)
    options = parser.parse_args()
    commands = [
        [options.raddle, "show", options.program, "--stage=tensorized"],
        ["xdsl-opt", options.program, "-p", "stencil-tensorize-z-dimension"],
    ]
    rounds = [[seconds(command) for command in commands] for _ in range(options.rounds)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"raddle {1e3 * ours:.1f} ms, xdsl-opt {1e3 * theirs:.1f} ms: {theirs / ours:.0f} times")


if __name__ == "__main__":
    main()
