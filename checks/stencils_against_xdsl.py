"""Holds raddle against xDSL on the stencil programs in a folder.

    python checks/stencils_against_xdsl.py examples/stencils --raddle BINARY [--large]

Each program must give what xDSL's lowering through MLIR and LLVM gives. So must its tensorized
form, which `xdsl-opt` must verify, xDSL's own in NAME.tensorized.mlir, and its CSL in the simulator
of each wafer. It needs xdsl, mlir-19-tools and llvm-19.
"""

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

MAX_ELEMENTS = 1 << 24
TO_LLVM = (
    "--canonicalize --expand-strided-metadata --lower-affine --convert-scf-to-cf "
    "--convert-math-to-llvm --convert-arith-to-llvm --finalize-memref-to-llvm "
    "--convert-func-to-llvm --convert-cf-to-llvm --reconcile-unrealized-casts"
)
LOWERING = [
    "xdsl-opt -p stencil-inlining,shape-inference,convert-stencil-to-ll-mlir",
    f"mlir-opt-19 {TO_LLVM}",
    "mlir-translate-19 --mlir-to-llvmir",
    "llc-19 -O2 --relocation-model=pic",
]


def pipe(command: list[str], text: str = "") -> str:
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def signature(text: str) -> tuple[str, list[tuple[list[int], str]]]:
    """The function's name, and the shape and the NumPy type of each argument."""
    [(name, declared)] = re.findall(r"func\.func @(\w+)\((.*)\) \{", text)
    arguments = []
    for each in declared.split("%")[1:]:
        shape = [int(end) - int(first) for first, end in re.findall(r"\[(-?\d+),(-?\d+)\]", each)]
        shape += [int(extent) for extent in re.findall(r"(?<=[<x])(\d+)x", each)]
        arguments.append((shape, "f8" if "f64" in each else "f4"))
    return name, arguments


def run_lowered(text: str, name: str, values: list[Any], folder: Path) -> None:
    """Changes the fields in place."""
    for command in LOWERING:
        text = pipe(command.split(), text)
    pipe(["cc", "-shared", "-x", "assembler", "-", "-o", str(folder / "lowered.so"), "-lm"], text)
    words: list[Any] = []
    for value in values:
        if value.ndim == 0:
            words.append(np.ctypeslib.as_ctypes_type(value.dtype)(value.item()))
        else:
            strides = [stride // value.itemsize for stride in value.strides]
            words += map(ctypes.c_int64, [*[value.ctypes.data] * 2, 0, *value.shape, *strides])
    ctypes.CDLL(str(folder / "lowered.so"))[name](*words)


def routes(raddle: str, path: Path, folder: Path, is_large: bool) -> list[list[str]]:
    """The arguments of `raddle run` for each way to run a program in three dimensions."""
    ours, theirs = folder / "tensorized.mlir", path.with_suffix(".tensorized.mlir")
    ours.write_text(pipe([raddle, "show", str(path), "--stage=tensorized"]))
    pipe(["xdsl-opt", str(ours)])
    wafers = [] if is_large or "f64" in path.read_text() else ["csl", "csl-wse2"]
    programs = [[str(each)] for each in (path, ours, theirs) if each.exists()]
    return programs + [[str(path), f"--target={wafer}"] for wafer in wafers]


def check(raddle: str, path: Path, folder: Path, runs_large: bool) -> bool:
    name, arguments = signature(path.read_text())
    is_large = any(np.prod(shape) > MAX_ELEMENTS for shape, _ in arguments)
    has_columns = any(len(shape) == 3 for shape, _ in arguments)
    runs = routes(raddle, path, folder, is_large) if has_columns else [[str(path)]]
    if is_large and not runs_large:
        print(f"{path.name}: not run without --large")
        return True
    random = np.random.default_rng(0)
    values = [random.uniform(-1, 1, shape).astype(dtype) for shape, dtype in arguments]
    for position, value in enumerate(values):
        np.save(folder / f"arg{position}", value)
    run_lowered(path.read_text(), name, values, folder)
    errors = []
    for run in runs:
        pipe([raddle, "run", *run, f"--inputs={folder}", f"--output={folder / 'out'}"])
        for position, value in enumerate(values):
            if value.ndim:
                output = folder / "out" / f"arg{position}.npy"
                error = abs(np.load(output) - value).max() / abs(value).max()
                errors.append(error / np.finfo(value.dtype).eps)
                output.unlink()
    worst = np.max(errors)
    print(f"{path.name}: {len(runs)} route(s), off by {worst:.1f} roundings of the largest value")
    # Fused multiply-adds round less often than the lowering does.
    return bool(worst <= 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--raddle", default="raddle", help="the command")
    parser.add_argument("--large", action="store_true", help="also run fields of gigabytes")
    options = parser.parse_args()
    results = []
    for path in sorted(options.folder.glob("*.mlir")):
        if ".tensorized" not in path.suffixes:
            with tempfile.TemporaryDirectory() as folder:
                results.append(check(options.raddle, path, Path(folder), options.large))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
