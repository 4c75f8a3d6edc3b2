"""Runs ONNX's own node tests through the command.

    pip download --no-deps onnx==1.22.0
    python checks/onnx_node_tests.py onnx-1.22.0-*.whl [PATTERN...] --raddle BINARY

A case passes if it gives the expected outputs (rtol 1e-3, atol 1e-7). Those in
onnx_nodes/in_scope.txt must pass, or end as onnx_nodes/not_passed.txt says. The others must pass or
be refused with status 1.
"""

from __future__ import annotations

import argparse
import fnmatch
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

LISTS = Path(__file__).resolve().parent / "onnx_nodes"
FOLDER = "onnx/backend/test/data/node/"
# A verdict, and its reason.
Outcome = tuple[str, str]


def listed(name: str) -> set[str]:
    lines = (LISTS / name).read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def file_name(tensor: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", tensor) + ".npy"


def load(path: Path, declared: onnx.ValueInfoProto) -> dict[str, np.ndarray]:
    """The tensors of an input or an output, by the names that raddle gives them."""
    held: Any
    if declared.type.HasField("sequence_type"):
        held = numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    elif declared.type.HasField("optional_type"):
        held = numpy_helper.to_optional(onnx.OptionalProto.FromString(path.read_bytes()))
    else:
        held = numpy_helper.to_array(onnx.load_tensor(path))
    if isinstance(held, list):
        return {f"{declared.name}.{n}": each for n, each in enumerate(held)}
    return {} if held is None else {declared.name: held}


def difference(found: np.ndarray, expected: np.ndarray, declared: int) -> str:
    if expected.dtype.name == "bfloat16" and found.dtype.str[1:] == "V2":
        found, expected = found.view(expected.dtype).astype(np.float32), expected.astype(np.float32)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{found.shape} in place of {expected.dtype}{expected.shape}"
    if expected.dtype.kind != "f":
        return "" if np.array_equal(found, expected) else "other integers"
    # ONNX's runner allows bfloat16 this much too.
    relative = 2**-6 if declared == onnx.TensorProto.BFLOAT16 else 1e-3
    if np.allclose(found, expected, relative, 1e-7, equal_nan=True):
        return ""
    with np.errstate(invalid="ignore"):
        return f"off by up to {np.nanmax(np.abs(found - expected), initial=0):.1e}"


def run(case: Path, options: argparse.Namespace) -> Outcome:
    graph, data = onnx.load(case / "model.onnx").graph, case / "test_data_set_0"
    (case / "in").mkdir()
    for position, each in enumerate(graph.input):
        for name, value in load(data / f"input_{position}.pb", each).items():
            if value.dtype.kind in "biuf" and value.dtype.isbuiltin == 1:
                np.save(case / "in" / file_name(name), value)
    command = [options.raddle, "run", "model.onnx", "--inputs=in", "--output=out", "--threads=1"]
    done = subprocess.run(
        [*command, "--target", options.target], cwd=case, capture_output=True, text=True
    )
    if done.returncode != 0:
        verdict = "refused" if done.returncode == 1 else "crashed"
        return verdict, " ".join(done.stderr.split())[:300]
    outputs = [
        (each, *named)
        for position, each in enumerate(graph.output)
        for named in load(data / f"output_{position}.pb", each).items()
    ]
    if len(outputs) != len(list(case.glob("out/*.npy"))):
        return "wrong", "another number of outputs"
    for each, name, expected in outputs:
        found = np.load(case / "out" / file_name(name))
        if reason := difference(found, expected, each.type.tensor_type.elem_type):
            is_alike = found.shape == expected.shape and found.dtype == expected.dtype == np.float32
            last_place = np.spacing(np.abs(expected).max()) if is_alike else 0
            is_near = is_alike and np.allclose(found, expected, 0, last_place)
            return "inexact" if is_near else "wrong", f"{each.name}: {reason}"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("wheel", type=Path)
    parser.add_argument("patterns", nargs="*", default=["*"], help="such as 'test_resize*'")
    parser.add_argument("--raddle", type=os.path.abspath, default="target/release/raddle")
    parser.add_argument("--target", default="native")
    options = parser.parse_args()
    scope = listed("in_scope.txt")
    known = dict(line.split() for line in listed("not_passed.txt"))

    def is_wanted(member: str) -> bool:
        name = member.removeprefix(FOLDER).split("/")[0]
        # Their expected values are one generator's random numbers.
        if name.startswith("test_bernoulli"):
            return False
        return member.startswith(FOLDER) and any(fnmatch.fnmatch(name, p) for p in options.patterns)

    with tempfile.TemporaryDirectory() as work, zipfile.ZipFile(options.wheel) as wheel:
        wheel.extractall(work, [member for member in wheel.namelist() if is_wanted(member)])
        cases = sorted(path.parent for path in Path(work, FOLDER).glob("*/model.onnx"))
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            outcomes = list(pool.map(lambda case: run(case, options), cases))

    counts: Counter[tuple[bool, str]] = Counter()
    surprises = 0
    for case, (verdict, reason) in zip(cases, outcomes, strict=True):
        counts[case.name in scope, verdict] += 1
        wanted = known.get(case.name, "passed")
        if verdict != wanted and (verdict != "refused" or case.name in scope):
            print(f"{case.name} {verdict}: {reason}")
            surprises += 1
    for is_in_scope, title in [(True, "in scope"), (False, "others")]:
        parts = [f"{n} {verdict}" for (own, verdict), n in counts.items() if own == is_in_scope]
        print(f"{title}: {', '.join(parts) or 'none'}")
    return 1 if surprises or not cases else 0


if __name__ == "__main__":
    sys.exit(main())
