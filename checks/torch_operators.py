"""Holds `torch.compile(backend="raddle")` against eager mode, on PyTorch's own OpInfo samples.

    python checks/torch_operators.py [NAME...] [--samples 2] [--share 0.1] [--dynamic]

Each operator is tried in f32 and i64, with the tolerances of PyTorch's own tests. A sample that
is random, or that raddle lowers no part of, is not judged. It needs raddle's package and
`expecttest`.
"""

from __future__ import annotations

import argparse
import random
import sys
import warnings
from collections import Counter
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

from raddle._program import Choices
from raddle._torch.decompositions import decompositions
from raddle._torch.part import Settings
from raddle._torch.partition import partition

# Their results are arbitrary.
UNSPECIFIED = ("empty", "new_empty", "resize_", "resize_as_")


def traced(op: Any, sample: Any, is_dynamic: bool) -> tuple[Any, list[torch.Tensor], Any]:
    """The graph that the back end would be given, its inputs, and the sample as a function.
    Tracing directly is a hundred times quicker than going through Dynamo."""
    leaves, tree = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
    places = [n for n, own in enumerate(leaves) if isinstance(own, torch.Tensor)]

    def function(*tensors: torch.Tensor) -> list[torch.Tensor]:
        given = dict(zip(places, tensors, strict=True))
        first, more, named = tree.unflatten([given.get(n, own) for n, own in enumerate(leaves)])
        results = pytree.tree_leaves(op.op(first, *more, **named))
        return [own for own in results if isinstance(own, torch.Tensor)]

    tensors, mode = [leaves[n] for n in places], "symbolic" if is_dynamic else "fake"
    with torch._dispatch.python.enable_python_dispatcher():
        graph = make_fx(function, tracing_mode=mode)(*tensors)
        graph = make_fx(torch.func.functionalize(graph), decompositions(), mode)(*tensors)
    return graph, tensors, function


def agree(op: Any, dtype: torch.dtype, found: Any, wanted: Any) -> None:
    if op.name in ("topk", "sort"):
        # Which of equal elements comes first is not specified.
        found, wanted = found[:1], wanted[:1]
    if op.name != "argsort":
        is_float = dtype.is_floating_point or any(own.is_floating_point() for own in wanted)
        # Those of PyTorch's tests of Inductor on a processor.
        margins = {"rtol": 1.3e-5, "atol": 1.5e-5} if is_float else {}
        torch.testing.assert_close(list(found), list(wanted), equal_nan=True, **margins)


def error_of(found: Any, exact: Any) -> float:
    pairs = [(a.double(), b) for a, b in zip(found, exact, strict=True) if a.numel()]
    return max(float((a - b).abs().nan_to_num().max()) for a, b in pairs)


def judge(op: Any, dtype: torch.dtype, sample: Any, is_dynamic: bool, lowered: set[str]) -> str:
    try:
        graph, tensors, function = traced(op, sample, is_dynamic)
        wanted = function(*(own.clone() for own in tensors))
    except Exception:
        return "not traced"
    tags = [getattr(own.target, "tags", ()) for own in graph.graph.nodes]
    if (
        any(torch.Tag.nondeterministic_seeded in own for own in tags)
        and "_flash_" not in graph.code
    ):
        return "random"
    runner: Any = partition(graph, set(), Settings(Choices(), None, False))
    calls = [own.target for own in runner.__self__.graph.nodes if own.op == "call_function"]
    parts = [own.__self__ for own in calls if getattr(own, "__name__", "") == "run"]
    if not parts:
        return "not lowered"
    found = runner(*tensors)
    lowered.update(str(node.target) for part in parts for node in part.nodes)
    try:
        agree(op, dtype, found, wanted)
        return "right"
    except AssertionError:
        # Where a sum cancels, eager's own rounding is past the tolerance.
        exact = function(*(own.double() if own.is_floating_point() else own for own in tensors))
        is_alike = all(
            a.shape == b.shape and a.dtype == b.dtype and a.isnan().equal(b.isnan())
            for a, b in zip(found, wanted, strict=True)
        )
        if is_alike and error_of(found, exact) <= 4 * error_of(wanted, exact):
            return "within four times eager's error"
        raise


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--samples", type=int, default=sys.maxsize, help="of each operator and type"
    )
    parser.add_argument("--share", type=float, default=1.0, help="of the operators")
    parser.add_argument("--dynamic", action="store_true", help="make every size a symbol")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--types", default="float32,int64")
    options = parser.parse_args()
    types = [getattr(torch, name) for name in options.types.split(",")]
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    choose, verdicts, lowered = random.Random(options.seed), Counter[str](), set[str]()
    for op in op_db:
        is_chosen = op.name in options.names if options.names else choose.random() < options.share
        if not is_chosen or op.name.startswith(UNSPECIFIED):
            continue
        for dtype in (own for own in types if own in op.supported_dtypes("cpu")):
            samples = list(enumerate(op.sample_inputs("cpu", dtype)))
            random.Random(options.seed).shuffle(samples)
            for number, sample in samples[: options.samples]:
                try:
                    verdict = judge(op, dtype, sample, options.dynamic, lowered)
                except Exception as cause:
                    verdict = "WRONG"
                    print(" ".join(str(cause).split())[:300])
                if verdict not in ("right", "not lowered", "not traced", "random"):
                    print(f"{op.full_name}, {dtype}, sample {number}: {verdict}", flush=True)
                verdicts[verdict] += 1
    print(f"{len(lowered)} operators were lowered; samples: {dict(verdicts)}")
    return int(verdicts["WRONG"] > 0 or not verdicts["right"])


if __name__ == "__main__":
    sys.exit(main())
