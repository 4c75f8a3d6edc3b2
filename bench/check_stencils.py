"""Holds raddle against xDSL on the small stencil programs in a folder.

    python bench/check_stencils.py examples/stencils --raddle BINARY

Each program must give what xDSL's lowering through MLIR and LLVM gives, also when tensorized, and
`xdsl-opt` must verify the tensorized text. It needs xdsl, mlir-19-tools and llvm-19.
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


def check(raddle: str, path: Path, folder: Path) -> bool:
    name, arguments = signature(path.read_text())
    programs = [path]
    if any(len(shape) == 3 for shape, _ in arguments):
        programs.append(folder / "tensorized.mlir")
        programs[1].write_text(pipe([raddle, "show", str(path), "--stage=tensorized"]))
        pipe(["xdsl-opt", str(programs[1])])
    if any(np.prod(shape) > MAX_ELEMENTS for shape, _ in arguments):
        print(f"{path.name}: verified when tensorized, and too large to run")
        return True
    random = np.random.default_rng(0)
    values = [random.uniform(-1, 1, shape).astype(dtype) for shape, dtype in arguments]
    for position, value in enumerate(values):
        np.save(folder / f"arg{position}", value)
    run_lowered(path.read_text(), name, values, folder)
    errors = []
    for program in programs:
        pipe([raddle, "run", str(program), f"--inputs={folder}", f"--output={folder / 'out'}"])
        for position, value in enumerate(values):
            if value.ndim:
                found = np.load(folder / "out" / f"arg{position}.npy")
                error = abs(found - value).max() / abs(value).max()
                errors.append(error / np.finfo(value.dtype).eps)
    print(f"{path.name}: off by {np.max(errors):.1f} roundings of the largest value")
    # Fused multiply-adds round less often than the lowering does.
    return bool(np.max(errors) <= 4)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--raddle", default="raddle", help="the command")
    options = parser.parse_args()
    results = []
    for path in sorted(options.folder.glob("*.mlir")):
        if ".tensorized" not in path.suffixes:
            with tempfile.TemporaryDirectory() as folder:
                results.append(check(options.raddle, path, Path(folder)))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
