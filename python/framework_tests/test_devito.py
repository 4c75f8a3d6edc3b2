"""`raddle.devito.Operator` against Devito's own."""

import subprocess
import sys

import devito as dv
import numpy as np
import pytest
from devito.symbolics import INT

import raddle
from raddle import _native
from raddle.devito import Operator

dv.configuration["log-level"] = "ERROR"
JOBS = []


def job(function):
    JOBS.append(function)
    return function


def filled(*functions):
    """Halos too, so that reading or writing the wrong cell shows."""
    for seed, own in enumerate(functions):
        data = own.data_with_halo if hasattr(own, "space_order") else own.data
        data[:] = np.random.default_rng(seed).uniform(1, 2, data.shape)
    return functions


def grid(*shape, **more):
    return dv.Grid(shape, extent=tuple(own - 1.0 for own in shape), **more)


def points(name, on, count, times):
    own = dv.SparseTimeFunction(name=name, grid=on, npoint=count, nt=times)
    # Some lie outside the grid, and two coincide.
    own.coordinates.data[:] = np.random.default_rng(count).uniform(-2, 11, (count, on.dim))
    own.coordinates.data[:2] = 4.3
    return filled(own)[0]


def wave(on, **more):
    (u,) = filled(dv.TimeFunction(name="u", grid=on, time_order=2, space_order=4, **more))
    return u, u.dt2 - u.laplace + 0.1 * u.dt


@job
def shot():
    on = grid(11, 12, 13)
    (u, pde), source, probes = wave(on), points("s", on, 5, 9), points("r", on, 20, 9)
    (m,) = filled(dv.Function(name="m", grid=on))
    update = dv.Eq(u.forward, dv.solve(pde, u.forward) / m)
    return [update, source.inject(u.forward, source / m), probes.interpolate(u)], [u, probes], {}


@job
def many_points():
    on = grid(40, 42, 44)
    (u, pde), source, probes = wave(on), points("s", on, 90, 9), points("r", on, 300, 9)
    update = dv.Eq(u.forward, dv.solve(pde, u.forward))
    return [update, source.inject(u.forward, source), probes.interpolate(u)], [u, probes], {}


@job
def free_surface():
    on = grid(12, 14)
    (u, _), (x, y), t = wave(on), on.dimensions, on.stepping_dim
    top = dv.SubDimension.left("top", y, 4)
    mirrored = u[t, x, INT(abs(top - 2))] + u[t, x, INT(abs(top - 3))]
    return [dv.Eq(u.forward, u.laplace), dv.Eq(u[t + 1, x, top], mirrored)], [u], {"time_M": 3}


@job
def backwards():
    on = grid(12, 14)
    (u, pde), source, probes = wave(on), points("s", on, 3, 9), points("r", on, 4, 9)
    saved = dv.TimeFunction(name="saved", grid=on, save=9, time_order=2)
    saved, total = filled(saved, dv.Function(name="total", grid=on))
    equations = [dv.Eq(u.backward, dv.solve(pde, u.backward)), source.inject(u.backward, source)]
    equations += [dv.Inc(total, saved.dt2 * u), probes.interpolate(u, increment=True)]
    return equations, [u, total, probes], {"time_m": 2}


@job
def feedback():
    on = grid(12, 14)
    (u, pde), probes = wave(on), points("r", on, 4, 9)
    equations = [dv.Eq(u.forward, dv.solve(pde, u.forward)), probes.interpolate(u)]
    return [*equations, probes.inject(u.forward, 0.1 * probes)], [u, probes], {}


@job
def saved():
    u, pde = wave(grid(9, 10), save=7)
    return [dv.Eq(u.forward, dv.solve(pde, u.forward))], [u], {}


@job
def snapshots():
    on = grid(9, 10)
    u, pde = wave(on)
    rare = dv.ConditionalDimension("rare", parent=on.time_dim, factor=3)
    (kept,) = filled(dv.TimeFunction(name="kept", grid=on, time_dim=rare, save=4))
    return [dv.Eq(u.forward, dv.solve(pde, u.forward)), dv.Eq(kept, u)], [u, kept], {"time_M": 10}


@job
def snapshots_of_what_the_step_overwrites():
    on = grid(9, 10)
    u, f = filled(dv.TimeFunction(name="u", grid=on), dv.Function(name="f", grid=on))
    rare = dv.ConditionalDimension("rare", parent=on.time_dim, factor=2)
    (kept,) = filled(dv.TimeFunction(name="kept", grid=on, time_dim=rare, save=4))
    equations = [dv.Eq(u.forward, u + f), dv.Eq(kept, f + u.forward), dv.Eq(f, 0.5 * u)]
    return equations, [u, f, kept], {"time_M": 6}


@job
def sum_over_some_steps():
    on = grid(9, 10)
    (u, pde), (total,) = wave(on), filled(dv.Function(name="total", grid=on))
    rare = dv.ConditionalDimension("rare", parent=on.time_dim, factor=3)
    added = dv.Inc(total, u.forward * u, implicit_dims=rare)
    return [dv.Eq(u.forward, dv.solve(pde, u.forward)), added], [u, total], {"time_M": 10}


@job
def condition_on_data():
    on = grid(9, 10)
    u, f = filled(dv.TimeFunction(name="u", grid=on), dv.Function(name="f", grid=on))
    high = dv.ConditionalDimension("high", parent=on.dimensions[-1], condition=dv.Gt(f, 1.5))
    return [dv.Eq(u.forward, u + on.time_dim, implicit_dims=high)], [u], {"time_M": 4}


@job
def coarser_grid():
    on = grid(12, 12)
    coarse = [dv.ConditionalDimension(f"c{own}", parent=own, factor=2) for own in on.dimensions]
    f = dv.Function(name="f", grid=on)
    f, g = filled(f, dv.Function(name="g", grid=dv.Grid((6, 6), dimensions=tuple(coarse))))
    return [dv.Eq(g, f)], [g], {}


@job
def borders():
    on = grid(10, 11, dtype=np.float64)
    (u,), (x, y), t = (
        filled(dv.TimeFunction(name="u", grid=on, space_order=2)),
        on.dimensions,
        on.stepping_dim,
    )
    nu = dv.Constant(name="nu", value=0.5, dtype=np.float64)
    inner = dv.Eq(u.forward, dv.solve(u.dt + u * u.dxl - nu * u.laplace, u.forward), on.interior)
    edges = [dv.Eq(u[t + 1, x, 0], u[t + 1, x, 1]), dv.Eq(u[t + 1, x.symbolic_max, y], 1.0)]
    return [inner, *edges], [u], {"time_M": 4, "nu": 0.25}


@job
def staggered():
    on = grid(10, 11)
    v = dv.VectorTimeFunction(name="v", grid=on, space_order=4)
    tau = dv.TensorTimeFunction(name="tau", grid=on, space_order=4)
    fields = filled(*v, *tau.values())
    strain = dv.grad(v.forward) + dv.grad(v.forward).transpose(inner=False)
    equations = [dv.Eq(v.forward, v + 0.1 * dv.div(tau)), dv.Eq(tau.forward, tau + 0.1 * strain)]
    return equations, fields, {"time_M": 3}


@job
def nested_derivatives():
    on = grid(12, 13)
    u = dv.TimeFunction(name="u", grid=on, space_order=4)
    u, angle = filled(u, dv.Function(name="angle", grid=on, space_order=4))
    turned = dv.cos(angle) * u.dx + dv.sin(angle) * dv.sqrt(angle) * u.dy
    return [dv.Eq(u.forward, u + 0.01 * (turned.dx + turned.dy))], [u], {"time_M": 3}


@job
def no_time():
    on = grid(9, 10)
    f, g = filled(dv.Function(name="f", grid=on), dv.Function(name="g", grid=on))
    total = dv.Function(name="total", shape=(1,), dimensions=(dv.Dimension("i"),), space_order=0)
    return [dv.Eq(g, dv.Max(abs(f - 1.5), 0.2) ** 1.5), dv.Inc(total[0], g)], [g, total], {"x_m": 2}


@pytest.mark.parametrize("make", JOBS)
def test_results_are_devitos(make):
    results = []
    for kind in dv.Operator, Operator:
        equations, functions, arguments = make()
        operator = kind(equations)
        has_step = "dt" in [own.name for own in dv.Operator(equations, opt="noop").parameters]
        for step in 0.2, 0.1:
            operator.apply(**arguments, **({"dt": step} if has_step else {}))
        results.append([np.array(own._data) for own in functions])
    for wanted, found in zip(*results, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


def test_other_arguments_need_no_compile(monkeypatch):
    texts, original = [], _native.compile
    monkeypatch.setattr(_native, "compile", lambda *own: texts.append(own) or original(*own))
    on = grid(6, 7)
    u, other, gain = (
        dv.TimeFunction(name="u", grid=on),
        dv.TimeFunction(name="v", grid=on),
        dv.Constant(name="c"),
    )
    operator = Operator(dv.Eq(u.forward, u + gain * on.time_dim.spacing))
    operator.apply(time_M=2, dt=1.0, c=2.0)
    operator.apply(time_m=1, time_M=5, dt=0.5, c=4.0, u=other)
    assert (u.data[1] == 6).all() and (other.data[0] == 10).all() and len(texts) == 1


def test_very_many_steps_all_count():
    on = grid(2, 2)
    u = dv.TimeFunction(name="u", grid=on, dtype=np.float64)
    Operator(dv.Eq(u.forward, u + on.time_dim)).apply(time_M=70_000)
    assert (u.data[1] == sum(range(70_001))).all()


def test_subnormal_numbers_are_flushed_as_by_devito():
    for kind in dv.Operator, Operator:
        u = dv.TimeFunction(name="u", grid=grid(6, 7))
        u.data[:] = 2.0**-120
        kind(dv.Eq(u.forward, 0.25 * u)).apply(time_M=3)
        assert not u.data[0].view(np.int32).any() and (u.data[1] == 2.0**-126).all()


@pytest.mark.parametrize("make", [shot, many_points, backwards])
def test_an_export_runs_on_ranks_and_comes_back(make, tmp_path):
    equations, wanted, arguments = make()
    Operator(equations).apply(dt=0.2, **arguments)
    equations, found, arguments = make()
    export = Operator(equations).export(tmp_path, dt=0.2, **arguments)
    for line in [
        f"{sys.executable} -m raddle build program.rad --inputs inputs --mpi --output .",
        "make",
        "mpirun -n 3 ./run inputs outputs",
    ]:
        subprocess.run(line.split(), cwd=tmp_path, check=True)
    export.load(tmp_path / "outputs")
    for a, b in zip(found, wanted, strict=True):
        np.testing.assert_allclose(a._data, b._data, rtol=0, atol=1e-6 * np.abs(b._data).max())


def test_an_export_of_several_runs_is_refused(tmp_path):
    equations, _, arguments = snapshots()
    with pytest.raises(raddle.CompileError, match="takes 7 runs"):
        Operator(equations).export(tmp_path, dt=0.2, **arguments)
    assert not any(tmp_path.iterdir())


def test_what_is_not_supported_is_refused_by_name():
    on = grid(6, 7)
    (x, y), f, g = on.dimensions, dv.Function(name="f", grid=on), dv.Function(name="g", grid=on)
    with pytest.raises(raddle.CompileError, match="along `x` depend on each other"):
        Operator(dv.Eq(f, f[x - 1, y] + 1))
    with pytest.raises(raddle.InputError, match="share data"):
        Operator(dv.Eq(f, g.dx))(g=f)
