"""Counts the instructions of one run under qemu-user, on one thread.

    python bench/run.py instructions PROGRAM [--targets riscv64 aarch64 ...] [raddle's own flags]

`executed` is all that the kernels run, with what they call; packing the weights is left out.
`static` is the length of all the kernels' assembly. A vector instruction counts once, however many
registers it covers, so neither is a time. qemu logs about a million instructions a second.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TARGETS = ["riscv64", "riscv64-v128", "riscv64-v256", "riscv64-v512", "aarch64"]
INSTRUCTION = re.compile(r"^\s+[a-z]", re.MULTILINE)
KERNEL = re.compile(rb"raddle_[0-9a-f]{32}")
# The harness's functions: the first receives a request, and the second makes its calls.
RECEIVING, CALLING = b"fread", b"main"


def last_request(log: Iterable[bytes]) -> int:
    """The instructions of the last request that called kernels: the run, after the packing."""
    count, is_inside, is_new_request = 0, False, True
    for line in log:
        function = line.rpartition(b"] ")[2].strip()
        if is_inside:
            is_inside = function not in (CALLING, b"make_calls")
        elif KERNEL.match(function):
            count, is_inside, is_new_request = 0 if is_new_request else count, True, False
        else:
            is_new_request |= function.endswith(RECEIVING)
        count += is_inside
    return count


def raddle(command: list[str], environment: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode:
        sys.exit(done.returncode)
    return done.stdout


def executed(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(1) as reader:
        path = Path(folder, "log")
        os.mkfifo(path)

        def read() -> int:
            with path.open("rb") as log:
                return last_request(log)

        count = reader.submit(read)
        # Holding the pipe open lets the reader finish even if qemu never starts.
        with path.open("wb"):
            one_by_one = {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
            logging = {"QEMU_LOG": "nochain,exec", "QEMU_LOG_FILENAME": str(path)}
            raddle(command, os.environ | one_by_one | logging)
        return count.result()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("program")
    parser.add_argument("--targets", nargs="+", default=TARGETS, metavar="T")
    parser.add_argument("--raddle", default="raddle", help="the command [default: raddle]")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments, others = parser.parse_known_args()
    counts = {}
    for target in arguments.targets:
        flags = [arguments.program, "--target", target, "--threads", "1", *others]
        try:
            assembly = raddle([arguments.raddle, "show", "--stage", "asm", *flags])
        except OSError as error:
            sys.exit(f"cannot run {arguments.raddle}: {error.strerror}; name it with --raddle")
        counts[target] = {
            "static": len(INSTRUCTION.findall(assembly)),
            "executed": executed([arguments.raddle, "run", *flags]),
        }
        if counts[target]["static"] and not counts[target]["executed"]:
            sys.exit(f"no kernel of {target} ran under qemu; choose targets of other machines")
    if arguments.json:
        print(json.dumps(counts))
        return
    print(f"{'target':14}{'static':>10}{'executed':>16}")
    for target, count in counts.items():
        print(f"{target:14}{count['static']:10,}{count['executed']:16,}")
