"""Runs Devito's own examples with its Operator and with raddle's, and compares results and times.

    python checks/devito_examples.py [NAME...] [--size 60]

It needs `devito`, `scipy` and raddle's package. The time is that of a second run.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import devito
import numpy as np

import raddle.devito

TOLERANCE = 1e-4
Job = Callable[[], list[Any]]


def solver(family: str, operator: Any, size: int, **more: Any) -> Any:
    vars(importlib.import_module(f"examples.seismic.{family}.operators"))["Operator"] = operator
    module = importlib.import_module(f"examples.seismic.{family}.{family}_example")
    setup = getattr(module, f"{family}_setup")
    return setup(shape=(size,) * 3, spacing=(15.0,) * 3, nbl=10, tn=200.0, space_order=4, **more)


def acoustic(operator: Any, size: int) -> Job:
    own = solver("acoustic", operator, size)
    return lambda: list(own.forward()[:2])


def adjoint(operator: Any, size: int) -> Job:
    """Also the adjoint test: <Fx, Fx> equals <x, F'Fx>."""
    own = solver("acoustic", operator, size, dtype=np.float64)
    traces = own.forward()[0]
    back = np.array(own.adjoint(traces)[0].data)
    sides = np.sum(np.square(traces.data)), np.sum(back * own.geometry.src.data)
    np.testing.assert_allclose(*sides, rtol=1e-11)
    return lambda: list(own.adjoint(traces)[:2])


def gradient(operator: Any, size: int) -> Job:
    own = solver("acoustic", operator, size)
    traces, field, _ = own.forward(save=True)
    return lambda: [own.jacobian_adjoint(traces, field)[0]]


def elastic(operator: Any, size: int) -> Job:
    own = solver("elastic", operator, size)
    return lambda: list(own.forward()[:2])


def tti(operator: Any, size: int) -> Job:
    own = solver("tti", operator, size)
    return lambda: list(own.forward()[:3])


def cavity(operator: Any, _: int) -> Job:
    """The cells of the tutorial that use Devito, without their plots."""
    folder = Path(importlib.import_module("examples").__path__[0], "cfd")
    cells = json.loads((folder / "07_cavity_flow.ipynb").read_text())["cells"]
    texts = ["".join(own["source"]) for own in cells if own["cell_type"] == "code"]
    names: dict[str, Any] = {"np": np, "chosen": operator}
    for own in texts:
        if own.startswith(("nx =", "from devito")):
            exec(own.replace("Operator(", "chosen("), names)
    (loop,) = [own for own in texts if "optime(" in own]

    def run() -> list[Any]:
        exec(loop, names)
        return [names[own] for own in "uvp"]

    return run


JOBS = {own.__name__: own for own in (acoustic, adjoint, gradient, elastic, tti, cavity)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--size", type=int, default=60, help="of the grid, without its borders")
    options = parser.parse_args()
    devito.configuration["log-level"] = "ERROR"
    failures = 0
    for name in options.names:
        results, times = [], []
        for operator in devito.Operator, raddle.devito.Operator:
            run = JOBS[name](operator, options.size)
            run()
            start = time.perf_counter()
            results.append([np.array(own.data) for own in run()])
            times.append(time.perf_counter() - start)
        error = max(np.abs(a - b).max() / np.abs(a).max() for a, b in zip(*results, strict=True))
        failures += not error <= TOLERANCE
        print(
            f"{name}: error {error:.1e}; Devito {times[0]:.2f} s, raddle {times[1]:.2f} s",
            flush=True,
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
