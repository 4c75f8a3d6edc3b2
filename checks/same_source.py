"""Shows that two builds of raddle generate the same source.

    python checks/same_source.py OLD_BINARY NEW_BINARY [FOLDER...]

It compiles the examples, the file tests and each model.onnx or program.mlir below the folders, for
x86, Arm, RISC-V and CUDA. Comments, the prelude and the numbers in local names do
not count. Both texts of each difference are kept, and the exit status is 1.
"""

from __future__ import annotations

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGETS = ["x86-64-v3", "x86-64-v4", "aarch64", "riscv64-v256", "cuda"]
OWN = ["examples", "crates/raddle/tests/schedules/cases/accepted", "crates/raddle/tests/gpu/cases"]
KERNEL_START = re.compile(r"^#define KERNEL .*$", re.MULTILINE)
LOCAL_NAME = re.compile(r"\b([a-z])(\d+)\b(?<!\b[fiu]16)(?<!\b[fiu]32)(?<!\b[fiu]64)(?<!\b[iu]8)")


def programs(folders: list[Path]) -> Iterator[list[str]]:
    """The arguments that name each one."""
    for path in sorted(each for folder in OWN for each in (ROOT / folder).rglob("*.*")):
        text = path.read_text() if path.suffix in (".rad", ".yaml") else ""
        if graph := re.search(r"^# graph: (.+)$", text, re.MULTILINE):
            node = re.findall(r"^# node: (.+)$", text, re.MULTILINE)
            graphs = [each / graph[1] for each in [*path.parents, ROOT / "examples/xtc"]]
            found = str(next(each for each in graphs if each.exists()))
            yield [found, f"--schedule={path}", *(f"--node={name}" for name in node)]
        elif signature := re.search(r"^kernel [^{]*", text, re.MULTILINE):
            sizes = set(re.findall(r"(?<=[\[, ])[A-Z]\w*(?=[^\[]*\])", signature[0]))
            yield [str(path), *(f"--dim={name}=72" for name in sorted(sizes))]
        elif path.suffix in (".onnx", ".mlir") or path.name.endswith(".graph.yaml"):
            yield [str(path)]
    for name in ("model.onnx", "program.mlir"):
        for path in sorted(each for folder in folders for each in folder.rglob(name)):
            yield [str(path), f"--inputs={path.parent / 'inputs'}"]


def renumbered(kernel: str) -> str:
    numbers: dict[str, int] = {}
    return LOCAL_NAME.sub(
        lambda name: f"{name[1]}_{numbers.setdefault(name[0], len(numbers))}", kernel
    )


def source(binary: str, arguments: list[str]) -> str | None:
    """The kernels' text, or None if the program is refused."""
    command = [binary, "show", "--stage=source", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return None
    kernels = KERNEL_START.split(re.sub(r"/\*.*?\*/", "", done.stdout, flags=re.DOTALL))[1:]
    return "".join(renumbered(re.sub(r"(?m)^#define TASK.*$", "", each)) for each in kernels)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--targets", type=lambda text: text.split(","), default=TARGETS)
    parser.add_argument("--work", type=Path, default=ROOT / "target/tmp/same_source")
    options = parser.parse_args()
    shutil.rmtree(options.work, ignore_errors=True)
    options.work.mkdir(parents=True)

    def compare(number: int, arguments: list[str]) -> str:
        old, new = (source(binary, arguments) for binary in (options.old, options.new))
        if old == new:
            return "the same" if old else "refused by both" if old is None else "with no kernel"
        for side, text in (("old", old), ("new", new)):
            (options.work / f"{number}.{side}").write_text(text or "refused\n")
        print(f"{options.work}/{number}.*:", *arguments, flush=True)
        return "different"

    jobs = [[*own, f"--target={to}"] for own in programs(options.folders) for to in options.targets]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        counts = Counter(pool.map(compare, range(len(jobs)), jobs))
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return 1 if counts["different"] or not counts["the same"] else 0


if __name__ == "__main__":
    sys.exit(main())
