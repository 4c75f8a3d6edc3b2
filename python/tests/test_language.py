"""Loops, recurrences and domains, against NumPy."""

import numpy as np
import pytest

import raddle

RANDOM = np.random.default_rng(0)


def uniform(*shape, dtype=np.float32):
    return RANDOM.uniform(-1, 1, shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return RANDOM.integers(low, high, shape).astype(dtype)


def run(kernel, threads=3, **inputs):
    results = raddle.compile(kernel, inputs=inputs, threads=threads).run(inputs)
    return results["y"] if len(results) == 1 else results


def test_a_scan_is_a_running_sum_along_either_axis():
    x = uniform(37, 205)
    along = "y[i, j] = if j == 0 then x[i, j] else y[i, j - 1] + x[i, j]"
    upwards = "y[i, j] = if i == M - 1 then x[i, j] else y[i + 1, j] + x[i, j]"
    kernel = "kernel f(x: f32[M, N]) -> y {{ {} }}".format
    assert (run(kernel(along), x=x) == np.cumsum(x, 1)).all()
    assert (run(kernel(upwards), x=x) == np.cumsum(x[::-1], 0)[::-1]).all()


def test_halves_are_carried_in_f32():
    x = np.ones(5000, np.float16)
    scan = "kernel f(x: f16[N]) -> y { y[i] = if i == 0 then x[i] else y[i - 1] + x[i] }"
    loop = "kernel f(x: f16[N]) -> y { loop t < 4999 with y = x { next y[i] = y[i] + x[i] } }"
    assert run(scan, x=x)[-1] == run(loop, x=x)[0] == 5000


def test_a_scatter_adds_rows_and_leaves_out_those_with_no_cell():
    rows, x = integers(-1, 12, 3000), integers(-9, 9, 3000, 70)
    kernel = """kernel f(rows: i32[P], x: i32[P, N]) -> y {
      y[r < 11, j] = sum(p where r == i64(rows[p])) x[p, j]
    }"""
    expected, inside = np.zeros((11, 70), np.int32), (rows >= 0) & (rows < 11)
    np.add.at(expected, rows[inside], x[inside])
    assert (run(kernel, rows=rows, x=x) == expected).all()


def test_a_scatter_gives_the_same_bits_on_any_number_of_threads():
    bins, x = integers(0, 50, 200_000), uniform(200_000)
    kernel = "kernel f(b: i32[P], x: f32[P]) -> y { y[r < 50] = sum(p where r == i64(b[p])) x[p] }"
    one, *others = (run(kernel, threads, b=bins, x=x) for threads in (1, 2, 5))
    assert all((one == other).all() for other in others)
    np.testing.assert_allclose(one, np.bincount(bins, x), atol=1e-3)


RAGGED = """kernel f(cuts: i32[5], x: i64[9]) -> y {
  y[n < 4] = sum(p in cuts[n]..cuts[n + 1]) x[p]
}"""


def test_a_range_may_be_empty_or_backwards():
    cuts = np.array([0, 4, 4, 9, 2], np.int32)
    assert run(RAGGED, cuts=cuts, x=np.arange(9)).tolist() == [6, 0, 30, 0]


@pytest.mark.parametrize("end", [-1, 10, 2**31 - 1])
def test_a_range_outside_its_tensor_ends_the_run(end):
    with pytest.raises(raddle.Error, match=str(end)):
        run(RAGGED, cuts=np.array([0, 1, end, 3, 4], np.int32), x=np.arange(9))


def test_the_first_best_position_is_found():
    x = integers(-3, 3, 40, 77).astype(np.float32)
    x[5, 30] = np.nan
    kernel = """kernel f(x: f32[M, N]) -> low, high {
      low[i] = argmin(j) x[i, j]
      high[j] = argmax(i) x[i, j]
    }"""
    found = run(kernel, x=x)
    assert (found["low"] == x.argmin(1)).all()
    assert (found["high"] == x.argmax(0)).all()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
def test_small_integers_give_exact_products_and_distances(dtype):
    limits, name = np.iinfo(dtype), np.dtype(dtype).kind + str(np.iinfo(dtype).bits)
    a, b = (integers(limits.min, limits.max + 1, n, 45, dtype=dtype) for n in (50, 33))
    a[0], b[0] = limits.min, limits.min
    kernel = f"""kernel f(a: {name}[M, K], b: {name}[N, K]) -> product, distance {{
      product[i, j] = sum(k) i32(a[i, k]) * i32(b[j, k])
      gap[i, j, k] = i32(a[i, k]) - i32(b[j, k])
      distance[i, j] = sum(k) gap[i, j, k] * gap[i, j, k]
    }}"""
    found, (a, b) = run(kernel, a=a, b=b), (each.astype(np.int64) for each in (a, b))
    assert (found["product"] == (a @ b.T).astype(np.int32)).all()
    assert (found["distance"] == ((a[:, None] - b) ** 2).sum(2).astype(np.int32)).all()


def test_nothing_outside_a_triangle_reaches_its_product():
    lower, b = np.tril(integers(-4, 4, 70, 70)).astype(np.float32), integers(-4, 4, 70, 50)
    kernel = """kernel f(l: f32[N, N], b: f32[N, M]) -> y, z {
      y[i, j] = sum(k where k <= i) l[i, k] * b[k, j]
      z[j, i] = sum(k where k <= i) b[k, j] * l[i, k]
    }"""
    poisoned = np.where(np.tri(70, dtype=bool), lower, np.nan)
    found = run(kernel, l=poisoned, b=b.astype(np.float32))
    assert (found["y"] == lower @ b).all()
    assert (found["z"] == (lower @ b).T).all()


@pytest.mark.parametrize(
    ("mode", "before", "after"),
    [("wrap", "(@ - 1) % N", "(@ + 1) % N"), ("edge", "max(@ - 1, 0)", "min(@ + 1, N - 1)")],
)
def test_time_tiles_keep_borders_sources_and_receivers(mode, before, after):
    x0, x1, y0, y1 = (each.replace("@", axis) for axis in "xy" for each in (before, after))
    kernel = f"""kernel f(start: i32[N, N], pulse: i32[T, 3], at: i32[3, 2]) -> u, trace {{
      loop t < T with u = start, old = start {{
        kick[x < N, y < N] = sum(s where x == i64(at[s, 0]) and y == i64(at[s, 1])) pulse[t, s]
        next u[x, y] = u[{x0}, y] + u[{x1}, y] + u[x, {y0}] - u[x, {y1}] - old[x, y] + kick[x, y]
        next old = u
        trace[t, r] = u[at[r, 0], at[r, 1]]
      }}
    }}"""
    start, pulse = integers(-9, 9, 300, 300), integers(-9, 9, 11, 3)
    at = np.array([[0, 299], [299, 5], [150, 0]], np.int32)
    u, old, trace = start, start, []
    for kicks in pulse:
        trace.append(u[tuple(at.T)])
        p = np.pad(u, 1, mode)
        u, old = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] - p[1:-1, 2:] - old, u
        np.add.at(u, tuple(at.T), kicks)
    inputs = {"start": start, "pulse": pulse, "at": at}
    for schedule in (None, "schedule { u_next.time_tile(4, 2, 40) }"):
        found = raddle.compile(kernel, inputs=inputs, schedule=schedule, threads=3).run(inputs)
        assert (found["u"] == u).all()
        assert (found["trace"] == trace).all()


def test_a_loop_stops_at_its_count_or_its_condition():
    model = raddle.compile("""kernel f(x: f64[3], most: i32) -> u, steps {
      loop t < most with u = x, steps = 0 while (maximum(i) u[i]) > 1.0 {
        next u[i] = u[i] / 2.0
        next steps = steps + 1
      }
    }""")
    for most, steps in [(-2, 0), (0, 0), (3, 3), (4, 4), (100, 7)]:
        found = model.run({"x": [1.0, 100.0, 3.0], "most": most})
        assert (found["steps"], found["u"][1]) == (steps, 100 / 2**steps)


def test_an_image_pipeline_matches_its_stages_in_turn():
    x = integers(0, 65536, 203, 411, dtype=np.uint16)
    kernel = """kernel f(x: u16[M, N]) -> y {
      a[i, j < N - 6] = (sum(s < 7) x[i, j + s]) / 7
      b[i < M - 6, j] = (sum(r < 7) a[i + r, j]) / 7
      y[i < M - 8, j < N - 8] = maximum(r < 3, s < 3) b[i + r, j + s]
    }"""
    windows = np.lib.stride_tricks.sliding_window_view
    a = windows(x, 7, 1).sum(2, np.uint16) // 7
    b = windows(a, 7, 0).sum(2, np.uint16) // 7
    assert (run(kernel, x=x) == windows(b, (3, 3)).max((2, 3))).all()
