"""Tuning, here and through executors."""

import contextlib
import multiprocessing
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import distributed
import numpy as np
import pytest

import raddle
from raddle import _tools

KERNEL = "kernel f(a: f32[N, 64], const b: f32[64, 64]) -> c { c[i, j] = sum(k) a[i, k] * b[k, j] }"
A = np.random.default_rng(0).integers(-9, 9, (64, 64)).astype(np.float32)
OPTIONS = {"inputs": {"a": A, "b": A}, "threads": 1}


def assert_tuned(db):
    model = raddle.compile(KERNEL, db=db, **OPTIONS)
    assert any("matched 1 of 1" in note for note in model.notes)
    np.testing.assert_array_equal(model.run({"a": A})["c"], A @ A)


def test_a_second_call_goes_on(tmp_path):
    first = raddle.tune(KERNEL, db=tmp_path / "a.db", trials=3, **OPTIONS)
    assert 0 < first.tuned_ms <= first.start_ms
    assert_tuned(first.db)
    second = raddle.tune(KERNEL, db=first.db, trials=5, **OPTIONS)
    assert [sum(each.verdicts.values()) for each in (first, second)] == [3, 2]


def test_a_descriptor_has_parameters(tmp_path):
    space = {"i": None, "j": None, "k": None, "i#rows": "unroll", "j#16": "vectorize"}
    found = raddle.tune(KERNEL, db=tmp_path / "a.db", trials=3, schedule=space, **OPTIONS)
    assert found.verdicts["passed"] == 3


def test_a_dask_cluster_runs_every_trial(tmp_path):
    with contextlib.ExitStack() as stack:
        cluster = distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        )
        client = stack.enter_context(distributed.Client(stack.enter_context(cluster)))
        executor = client.get_executor()
        found = raddle.tune(
            KERNEL, db=tmp_path / "a.db", trials=12, executor=executor, jobs=2, **OPTIONS
        )
        counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert found.verdicts["passed"] + found.verdicts["refused"] == 12
    assert min(counts.values()) > 0 and sum(counts.values()) >= found.verdicts["passed"] > 0
    assert_tuned(found.db)
    subprocess.run([*_tools.command(), "records", "validate", f"--db={found.db}"], check=True)


@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_the_standard_executors_run_trials(tmp_path, method):
    context = multiprocessing.get_context(method)
    with ProcessPoolExecutor(2, context) if method else ThreadPoolExecutor(2) as executor:
        found = raddle.tune(KERNEL, db=tmp_path / "a.db", trials=4, executor=executor, **OPTIONS)
    assert sum(found.verdicts.values()) == 4
    assert_tuned(found.db)


def test_an_executors_failure_is_raised(tmp_path):
    executor = ThreadPoolExecutor()
    executor.shutdown()
    with pytest.raises(RuntimeError, match="after shutdown"):
        raddle.tune(KERNEL, db=tmp_path / "a.db", trials=2, executor=executor, **OPTIONS)


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, raddle.CompileError, r'dims=\{"N"'),
        ({"dims": {"N": (1, 9)}}, raddle.UsageError, "no range"),
        ({"dims": {"N": 9}, "budget": -1}, raddle.UsageError, "budget"),
        ({"dims": {"N": 9}, "jobs": 0}, raddle.UsageError, "jobs="),
        ({"dims": {"N": 9}, "node": "--db"}, raddle.CompileError, "no node named `--db`"),
        ({"dims": {"N": 9}, "strategy": "best"}, raddle.Error, "best"),
    ],
)
def test_a_bad_option_is_named(tmp_path, options, kind, message):
    with pytest.raises(kind, match=message):
        raddle.tune(KERNEL, db=tmp_path / "a.db", **options)


def test_ctrl_c_keeps_the_winners(script, tmp_path):
    call = (
        f"raddle.tune({KERNEL!r}, dims={{'N': 64}}, threads=1, budget=3600, strategy='tile_goto')"
    )
    process = script(f"import raddle; {call}")
    export = [*_tools.command(), "records", "export"]
    while subprocess.run(export, cwd=tmp_path, capture_output=True).stdout.count(b"\n") < 3:
        assert process.poll() is None
        time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
    assert_tuned(tmp_path / "raddle.db")
