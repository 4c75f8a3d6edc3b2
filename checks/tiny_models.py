"""Describes tiny ONNX models, and writes each with its inputs and its expected outputs."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

sys.path.append(str(Path(__file__).resolve().parent.parent / "bench"))

from corpus.models import Tensors, run_unoptimised, save_tensors

OTHER_DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1}


@dataclass
class Case:
    """A graph, with its nodes in ONNX's text syntax, and what to run it on."""

    nodes: str
    inputs: Tensors
    constants: Tensors = field(default_factory=dict)
    outputs: str = "y"
    # The declared shapes of inputs that have named dimensions, as in {"x": ["batch", 8]}.
    shapes: dict[str, list[int | str]] = field(default_factory=dict)
    # Sizes to compile for at once, as in {"batch": "1..8"}.
    ranges: dict[str, str] = field(default_factory=dict)
    opset: int = 17
    # Imports that come before that of `opset`.
    earlier_imports: Sequence[tuple[str, int]] = ()
    answers: Tensors | None = None
    # False for a valid model that ONNX Runtime cannot run or gets wrong; it then needs answers.
    ort_runs_it: bool = True
    rtol: float = 1e-4
    atol: float = 1e-4
    compile_s: float | None = None

    def model(self, results: Tensors | None = None) -> onnx.ModelProto:
        """Outputs take their types and ranks from `results`, and have none without them."""
        graph = onnx.parser.parse_graph(f"main () => () {{ {self.nodes} }}")
        for name, x in self.inputs.items():
            graph.input.append(declare(name, x, self.shapes.get(name, x.shape)))
        for name in self.outputs.split():
            if results is None:
                graph.output.append(helper.make_empty_tensor_value_info(name))
            else:
                graph.output.append(declare(name, results[name], [None] * results[name].ndim))
        graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in self.constants.items())
        imports = [*self.earlier_imports, ("", self.opset)]
        imports += [pair for pair in OTHER_DOMAINS.items() if f"{pair[0]}." in self.nodes]
        opsets = [helper.make_opsetid(*pair) for pair in imports]
        version = helper.find_min_ir_version_for(opsets, ignore_unknown=True)
        return helper.make_model(graph, opset_imports=opsets, ir_version=max(version, 7))

    def write(self, folder: Path, kind: str) -> None:
        path = folder / "model.onnx"
        onnx.save(self.model(), path)
        expected = self.answers or run_unoptimised(path, self.inputs)
        onnx.save(self.model(expected), path)
        onnx.checker.check_model(path)
        optimised = run_optimised(path, self.inputs) if self.ort_runs_it else {}
        for name, got in optimised.items():
            np.testing.assert_allclose(
                got, expected[name], self.rtol / 2, self.atol / 2, err_msg=name, strict=True
            )
        save_tensors(folder / "inputs", self.inputs)
        save_tensors(folder / "expected", expected)
        flags = [word for pair in self.ranges.items() for word in ("--dim", "=".join(pair))]
        facts = {"kind": kind, "rtol": self.rtol, "atol": self.atol, "flags": flags}
        if self.compile_s:
            facts["compile_s"] = self.compile_s
        (folder / "case.json").write_text(json.dumps(facts) + "\n")


Maker = Callable[[], Case]


class Suite:
    """Cases by name. `kind` gives the decorator that adds one."""

    def __init__(self) -> None:
        self.cases: dict[str, tuple[str, Maker]] = {}

    def kind(self, kind: str) -> Callable[[Maker], Maker]:
        def add(make: Maker) -> Maker:
            self.cases[make.__name__] = kind, make
            return make

        return add

    def write(self, folder: Path) -> None:
        """Build in a scratch folder and rename it, so that a folder that exists is complete."""
        kind, make = self.cases[folder.name]
        scratch = folder.with_name(f".{folder.name}.partial")
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            make().write(scratch, kind)
            scratch.rename(folder)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def main(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(
            description=description, formatter_class=argparse.RawDescriptionHelpFormatter
        )
        parser.add_argument("outdir", type=Path)
        parser.add_argument("names", nargs="*", metavar="name", help="default: all")
        args = parser.parse_args()
        if unknown := [name for name in args.names if name not in self.cases]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(self.cases)}")

        failed = []
        for name in args.names or self.cases:
            if (args.outdir / name).exists():
                print(f"{name}: already there", flush=True)
                continue
            try:
                self.write(args.outdir / name)
                print(f"{name}: written", flush=True)
            except Exception:
                traceback.print_exc()
                failed.append(name)
        if failed:
            sys.exit(f"failed: {', '.join(failed)}")


def declare(name: str, x: np.ndarray, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)


def run_optimised(model: Path, inputs: Tensors) -> Tensors:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


# Values


def f16(values: Any) -> np.ndarray:
    return np.array(values, np.float16)


def f32(values: Any) -> np.ndarray:
    return np.array(values, np.float32)


def i32(values: Any) -> np.ndarray:
    return np.array(values, np.int32)


def i64(values: Any) -> np.ndarray:
    return np.array(values, np.int64)


def u8(values: Any) -> np.ndarray:
    return np.array(values, np.uint8)


def i8(values: Any) -> np.ndarray:
    return np.array(values, np.int8)


def uniform(shape: Sequence[int], low: float, high: float, seed: int = 0) -> np.ndarray:
    return f32(np.random.default_rng(seed).uniform(low, high, shape))


def integers(shape: Sequence[int], low: int, high: int, seed: int = 0) -> np.ndarray:
    """From `low` to `high`, both included."""
    return np.random.default_rng(seed).integers(low, high + 1, shape, dtype=np.int64)
