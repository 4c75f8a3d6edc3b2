"""Runs Devito's own examples with its Operator and with raddle's, and compares results and times.

    python checks/devito_examples.py [NAME...] [--size 60]

`shot`, `snapshots` and `burgers` are larger jobs of its own. It needs `devito`, `scipy` and
raddle's package, and uses the processors that it is given. After a first run, the two take turns.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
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


def shot(operator: Any, _: int, every: int = 0) -> Job:
    """60 steps of an 8th order wave on 192^3 points, with a sponge, a source and 200 receivers."""
    size, steps, random = 192, 60, np.random.default_rng(0)
    grid = devito.Grid((size,) * 3, extent=(10.0 * (size - 1),) * 3)
    u = devito.TimeFunction(name="u", grid=grid, time_order=2, space_order=8)
    m, sponge = (devito.Function(name=own, grid=grid) for own in ("m", "sponge"))
    source, heard = (
        devito.SparseTimeFunction(name=name, grid=grid, npoint=count, nt=steps + 1)
        for name, count in [("source", 1), ("heard", 200)]
    )
    for own, most in (u, 1e-6), (sponge, 0.01), (m, 0.4), (source, 1.0):
        own.data[:] = random.uniform(most / 2, most, own.shape)
    for own in source, heard:
        own.coordinates.data[:] = random.uniform(0, 10 * (size - 1), own.coordinates.shape)
    wave = m * u.dt2 + sponge * u.dt - u.laplace
    equations = [devito.Eq(u.forward, devito.solve(wave, u.forward))]
    equations += [source.inject(u.forward, source / m), heard.interpolate(u)]
    if every:
        rare = devito.ConditionalDimension("rare", parent=grid.time_dim, factor=every)
        kept = devito.TimeFunction(name="kept", grid=grid, time_dim=rare, save=steps // every)
        equations.append(devito.Eq(kept, u))
    return applied(operator(equations), [u, heard], time_M=steps - 1, dt=1.0)


def snapshots(operator: Any, size: int) -> Job:
    return shot(operator, size, every=10)


def burgers(operator: Any, _: int) -> Job:
    """50 steps of two fields on 2000^2 points, with equations for their borders."""
    grid = devito.Grid((2000, 2000), extent=(1999.0, 1999.0))
    (x, y), t, equations = grid.dimensions, grid.stepping_dim, []
    u, v = (devito.TimeFunction(name=own, grid=grid, space_order=2) for own in "uv")
    for seed, own in enumerate([u, v]):
        own.data[:] = np.random.default_rng(seed).uniform(1, 2, grid.shape)
        flow = own.dt + u * own.dxl(fd_order=1) + v * own.dyl(fd_order=1) - 0.5 * own.laplace
        equations.append(devito.Eq(own.forward, devito.solve(flow, own.forward), grid.interior))
    for own in u, v:
        walls = own[t + 1, 0, y], own[t + 1, 1999, y], own[t + 1, x, 1999]
        equations += [devito.Eq(each, 1.0) for each in walls]
        equations.append(devito.Eq(own[t + 1, x, 0], own[t + 1, x, 1]))
    return applied(operator(equations), [u, v], time_M=49, dt=0.1)


def applied(operator: Any, results: list[Any], **arguments: Any) -> Job:
    def run() -> list[Any]:
        operator.apply(**arguments)
        return results

    return run


EXAMPLES = [acoustic, adjoint, gradient, elastic, tti, cavity]
JOBS: dict[str, Callable[[Any, int], Job]] = {
    own.__name__: own for own in (*EXAMPLES, shot, snapshots, burgers)
}


def timed(run: Job) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", default=list(JOBS))
    parser.add_argument("--size", type=int, default=60, help="of the grid, without its borders")
    options = parser.parse_args()
    devito.configuration["log-level"] = "ERROR"
    devito.configuration["language"] = "openmp"
    os.environ["OMP_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
    failures = 0
    for name in options.names:
        runs, results = [], []
        for operator in devito.Operator, raddle.devito.Operator:
            # A solver makes its operator when it first runs, of the class that was set last.
            runs.append(JOBS[name](operator, options.size))
            results.append([np.array(own.data) for own in runs[-1]()])
        error = max(np.abs(a - b).max() / np.abs(a).max() for a, b in zip(*results, strict=True))
        failures += not error <= TOLERANCE
        theirs, ours = np.min([[timed(run) for run in runs] for _ in range(3)], axis=0)
        times = f"Devito {theirs:.3f} s, raddle {ours:.3f} s, speed {theirs / ours:.2f}"
        print(f"{name}: error {error:.1e}; {times}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
