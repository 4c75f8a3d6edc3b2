"""Threads, forks, signals and exits."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import raddle

PRODUCT = "kernel f(a: f32[N, 200], b: f32[200, 200]) -> y { y[i, j] = sum(k) a[i, k] * b[k, j] }"
START = f"""
import os, signal, sys, threading, time
import numpy as np, raddle
model = raddle.compile({PRODUCT!r}, dims={{"N": 200}}, threads=2)
ones = dict.fromkeys("ab", np.ones((200, 200), np.float32))
is_right = lambda: (model.run(ones)["y"] == 200).all()
"""
# Hours of work, in pieces of milliseconds.
ENDLESS = """
import numpy as np, raddle, threading
model = raddle.compile(
    "kernel f(x: f32[N], w: f32[1000000]) -> y { y[i] = sum(k) tanh(x[i] * w[k]) }",
    dims={"N": (1, 10**7)}, threads=THREADS)
run = lambda n: model.run({"x": np.zeros(n, np.float32), "w": np.ones(10**6, np.float32)})["y"]
"""


@pytest.mark.parametrize("threads", [1, 2])
def test_callers_share_a_model(threads):
    model = raddle.compile(PRODUCT, dims={"N": (1, 50)}, threads=threads)
    b = np.random.default_rng(0).integers(-9, 9, (200, 200)).astype(np.float32)

    def is_right(n):
        a = b[n % 99 :][: 1 + n % 50]
        return np.array_equal(model.run({"a": a, "b": b})["y"], a @ b)

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(is_right, range(3000)))


def test_callers_compile_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RADDLE_CACHE", str(tmp_path))

    def add(n):
        model = raddle.compile(f"kernel f(x: i64[]) -> y {{ y[] = x[] + {n % 2} }}")
        return int(model.run({"x": 1})["y"])

    with ThreadPoolExecutor(6) as callers:
        assert list(callers.map(add, range(6))) == [1, 2] * 3


def test_a_fork_amid_runs_and_compiles_can_do_both(printed):
    code = f"""
again = lambda: raddle.compile({PRODUCT!r}, dims={{"N": 200}}, threads=2)
def repeat(work):
    while True:
        work()
for work in is_right, is_right, again:
    threading.Thread(target=repeat, args=(work,), daemon=True).start()
statuses = set()
for _ in range(40):
    if (child := os.fork()) == 0:
        signal.alarm(120)
        was_right = is_right()
        model = again()
        os._exit(0 if was_right and is_right() else 1)
    statuses.add(os.waitpid(child, 0)[1])
print(statuses, is_right())
"""
    assert printed(START + code) == "{0} True"


def test_a_fork_may_end_without_using_the_model(printed):
    code = "is_right()\nif os.fork(): print(os.wait()[1], is_right())"
    assert printed(START + code) == "0 True"


def test_a_caller_with_a_small_stack_can_compile_and_run(printed):
    code = f"""
def work():
    global model
    model = raddle.compile({PRODUCT!r}, dims={{"N": (1, 200)}})
    print(is_right())
threading.stack_size(128 * 1024)
threading.Thread(target=work).start()
"""
    assert printed(START + code) == "True"


def test_python_goes_on_during_a_run_and_may_exit(printed):
    code = """
import time
threading.Thread(target=run, args=(10**7,), daemon=True).start()
start = time.process_time()
while time.process_time() < start + 0.5:
    time.sleep(0.01)
print("here")
"""
    assert printed(ENDLESS.replace("THREADS", "2") + code) == "here"


@pytest.mark.parametrize("threads", ["1", "2"])
def test_ctrl_c_ends_a_run_and_leaves_the_model_usable(script, threads):
    code = """
try:
    print(flush=True)
    run(10**7)
except KeyboardInterrupt:
    print(run(2))
"""
    process = script(ENDLESS.replace("THREADS", threads) + code)
    process.stdout.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=120) == ("[0. 0.]\n", "")


def test_ctrl_c_ends_a_compile(script, tmp_path):
    (tmp_path / "cc").write_text("touch started; sleep 600")
    environment = {**os.environ, "CC": "sh cc", "RADDLE_CACHE": str(tmp_path / "cache")}
    environment["RADDLE_COMPILER"] = "cc"
    process = script(START, env=environment, start_new_session=True)
    while not (tmp_path / "started").exists():
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=120)[1]
    os.killpg(process.pid, signal.SIGKILL)


def test_a_dropped_model_leaves_no_thread_file_or_mapping(printed):
    code = f"""
def held():
    mapped = [line for line in open("/proc/self/maps") if line.split()[1] == "r-xp"]
    return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), len(mapped)
def settled(wanted=None):
    # A thread that has been joined may still be listed for a moment.
    for _ in range(20 if wanted is None else 2000):
        time.sleep(0.01)
        if held() == wanted:
            break
    return held()
is_right()
del model
before = settled()
for n in range(20):
    model = raddle.compile({PRODUCT!r}, dims={{"N": (1, 200 + n % 2)}}, threads=2)
    assert is_right() and held() != before
    del model
print(settled(before) == before)
"""
    assert printed(START + code) == "True"
