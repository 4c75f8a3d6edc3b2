"""Prints the coefficients in crates/raddle-codegen/src/lower/expand/functions.rs. Needs mpmath.

Each is a weighted least-squares fit at Chebyshev's points. The coefficients are rounded one at a
time, and the rest are fitted again to make up for each rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mpmath import mp

Function = Callable[[Any], Any]
mp.dps = 100
SHARES = [mp.sin(mp.pi * (n + 0.5) / 300) ** 2 for n in range(150)]


def solve(name: str, columns: list[list[Any]], rest: list[Any], kind: Any) -> list[Any]:
    """The multiples of `columns` whose sum is nearest to `rest`. With a name, it prints them."""
    gram, found = mp.matrix([[mp.fdot(a, b) for a in columns] for b in columns]), []
    for n, column in enumerate(columns):
        best = mp.lu_solve(gram[n:, n:], [mp.fdot(each, rest) for each in columns[n:]])[0]
        found.append(kind(best))
        rest = [r - float(found[-1]) * c for r, c in zip(rest, column, strict=True)]
    if name:
        error = float(max(map(abs, rest))) / (np.finfo(kind).eps / 2)
        print(f"{name}, {error:.2f} roundings: &[{', '.join(map(str, found))}]")
    return found


def fit(name: str, f: Function, weight: Function, low: float, high: float, *counts: int) -> None:
    """`weight` turns an error of `f` into one of the result. `counts` are for f64, then f32."""
    points = [low + (high - low) * share for share in SHARES]
    for count, kind in zip(counts, [np.float64, np.float32], strict=True):
        columns = [[weight(x) * x**power for x in points] for power in range(count)]
        solve(name, columns, [weight(x) * f(x) for x in points], kind)


def fit_erf(p_count: int, q_count: int) -> None:
    """Prints `p`, and `q` without its 1. Each round weighs by the hypotenuse of the last."""
    points = [6 * share**0.75 for share in SHARES]
    p, q = [1.0], [1.0]
    for name in [""] * 7 + ["ERF"]:
        rows = []
        for x in points:
            sine, z = mp.erf(x), x * x
            cosine = mp.sqrt(1 - sine**2)
            weight = cosine / sine / mp.hypot(x * mp.polyval(p[::-1], z), mp.polyval(q[::-1], z))
            rows.append(
                [weight * cosine * x * z**power for power in range(p_count)]
                + [-weight * sine * z**power for power in range(1, q_count)]
                + [weight * sine]
            )
        *columns, rest = map(list, zip(*rows, strict=True))
        found = list(map(float, solve(name, columns, rest, np.float64)))
        p, q = found[:p_count], [1.0, *found[p_count:]]


def of_root(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def log_rest(s: Any) -> Any:
    return (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5


if __name__ == "__main__":
    fit("EXP", lambda r: (mp.expm1(r) - r) / r**2, lambda r: r, -0.347, 0.347, 10, 5)
    fit("LOG", of_root(log_rest), lambda z: z**2 / 2, 0, 0.02944, 7, 2)
    fit("SIN", of_root(lambda r: (mp.sin(r) - r) / r**3), lambda z: z, 0, 0.617, 6, 3)
    fit("COS", of_root(lambda r: (mp.cos(r) - 1) / r**2), lambda z: z, 0, 0.617, 7, 4)
    fit("ATAN", of_root(lambda t: (mp.atan(t) - t) / t**3), lambda z: z, 0, 0.25, 12, 5)
    fit_erf(13, 10)
