"""`blur.rad` and `corners.rad` in Halide, whose first index is the innermost."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import halide as hl
import numpy as np

AUTOSCHEDULERS = ["Mullapudi2016", "Adams2019", "Li2018"]
j, i = hl.Var("j"), hl.Var("i")


def stage(value: Any) -> Any:
    function = hl.Func()
    function[j, i] = value
    return function


def blur(x: Any) -> Any:
    across = stage((x[j, i] + x[j + 1, i] + x[j + 2, i]) / 3)
    return stage((across[j, i] + across[j, i + 1] + across[j, i + 2]) / 3)


def corners(x: Any) -> Any:
    def window(a: Any, b: Any) -> Any:
        product = stage(a[j, i] * b[j, i])
        first, *rest = [product[j + s, i + r] for r in range(3) for s in range(3)]
        return stage(sum(rest, first))[j, i]

    gx, gy = stage(x[j + 2, i + 1] - x[j, i + 1]), stage(x[j + 1, i + 2] - x[j + 1, i])
    xx, yy, xy = window(gx, gx), window(gy, gy), window(gx, gy)
    return stage(xx * yy - xy * xy - hl.f32(0.04) * (xx + yy) * (xx + yy))


PIPELINES = {"blur": (blur, hl.UInt(16)), "corners": (corners, hl.Float(32))}


def compiled(name: str, scheduler: str, image: np.ndarray, out: np.ndarray) -> Callable[[], object]:
    """A function that writes the result into `out`, on one thread."""
    os.environ["HL_NUM_THREADS"] = "1"
    plugins = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{scheduler.lower()}.so")
    hl.load_plugin(str(next(plugins)))
    define, element = PIPELINES[name]
    x = hl.ImageParam(element, 2)
    y = define(x)
    x.set_estimates([hl.Range(0, size) for size in reversed(image.shape)])
    y.set_estimates([hl.Range(0, size) for size in reversed(out.shape)])
    pipeline, target = hl.Pipeline(y), hl.get_host_target()
    pipeline.apply_autoscheduler(target, hl.AutoschedulerParams(scheduler, {"parallelism": "1"}))
    return partial(pipeline.compile_to_callable([x], target), hl.Buffer(image), hl.Buffer(out))
