"""Checks and times a prebuilt raddle on a Hopper GPU. The machine needs no Rust.

    python bench/gpu.py --raddle BINARY [--fuzzer BINARY] [--models DIR] [check] [time]

`check` compares every GPU case and example with the interpreter. `time` times the models, BERT in
f16 beside PyTorch if it is among them, and then kernels beside PyTorch. A failure is reported
and sets the exit status, and the rest goes on.
"""

import argparse
import functools
import importlib.util
import json
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples" / "gpu"
CONVNET = ROOT / "examples" / "convnet.onnx"
CASES = ROOT / "crates" / "raddle" / "tests" / "gpu" / "cases"
ROWS = [(14, 185), (32768, 128), (8192, 768), (16384, 1024), (4096, 4096), (1024, 30522)]


def dimensions(**sizes: int) -> list[str]:
    return [f"--dim={name}={size}" for name, size in sizes.items()]


def model_paths(models: Path | None) -> list[Path]:
    return sorted(models.glob("*/model.onnx")) if models else []


def on_gpu(raddle: str, *arguments: str) -> tuple[bool, str]:
    """Whether a command succeeded, and its last line or its complaint."""
    command = [raddle, *arguments, "--target=cuda"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    except subprocess.TimeoutExpired as error:
        return False, str(error)
    return (False, done.stderr) if done.returncode else (True, done.stdout.splitlines()[-1])


def median_ms(raddle: str, program: Path, inputs: Path, seconds: float, *more: str) -> float:
    """NaN, once a failure is reported."""
    flags = ["--json", f"--inputs={inputs}", f"--seconds={seconds}", *more]
    has_run, said = on_gpu(raddle, "bench", str(program), *flags)
    if not has_run:
        print(said, flush=True)
    return float(json.loads(said)["median_ms"]) if has_run else math.nan


def programs(models: Path | None) -> Iterator[list[str]]:
    """The arguments of each check."""
    fixed = [EXAMPLES / "avgpool_cross_thread.rad", EXAMPLES / "tma_2x256.rad"]
    for path in [*fixed, *sorted(CASES.glob("*.rad")), CONVNET]:
        yield [str(path), "--check=full"]
    for name in ["softmax", "layer_norm"]:
        for m, n in ROWS:
            yield [str(EXAMPLES / f"{name}.rad"), "--check", *dimensions(M=m, N=n)]
    yield [str(EXAMPLES / "tma_copy.rad"), "--check=full", *dimensions(M=1000, N=1000)]
    matmul = str(EXAMPLES / "matmul_wgmma.rad")
    yield [matmul, "--check=full", *dimensions(M=300, N=520, K=344)]
    yield [matmul, "--check", *dimensions(M=4096, N=4096, K=4096)]
    attention = str(EXAMPLES / "attention.rad")
    for b, m, n in [(2, 136, 264), (1, 17, 16), (24, 1024, 1024)]:
        yield [attention, "--check", *dimensions(B=b, M=m, N=n)]
    yield [attention, "--check=full", "--dim=B=1..3", "--dim=M=1..200", "--dim=N=1..300"]
    yield [str(EXAMPLES / "softmax.rad"), "--check", *dimensions(M=3, N=300001)]
    yield [str(CONVNET), "--check=full", "--precision=fast"]
    for path in model_paths(models):
        for flags in [["--check=full"], ["--check", "--precision=fast"]]:
            yield [str(path), *flags, f"--inputs={path.parent / 'inputs'}"]


def export_is_right(
    raddle: str, program: Path, shapes: dict[str, tuple[int, ...]], dtype: str
) -> bool:
    """Whether the exported program, built by nvcc, gives what `raddle run` gives."""
    import numpy

    with tempfile.TemporaryDirectory() as folder:
        random = numpy.random.default_rng(0)
        for name, shape in shapes.items():
            numpy.save(Path(folder) / name, random.uniform(-2, 2, shape).astype(dtype))
        shared = [str(program), "--target=cuda", "--inputs=."]
        for command in [
            [raddle, "run", *shared, "--output=expected"],
            [raddle, "build", *shared, "--output=source"],
            ["make", "--silent", "-j4", "-C", "source"],
            ["source/run", ".", "found"],
        ]:
            if subprocess.run(
                command, cwd=folder, stdout=subprocess.DEVNULL, check=False
            ).returncode:
                return False
        outputs = list(Path(folder, "expected").iterdir())
        found = (numpy.load(Path(folder, "found", path.name)) for path in outputs)
        pairs = zip(found, map(numpy.load, outputs), strict=True)
        is_right = all(numpy.allclose(a, b, rtol=1e-3, atol=1e-5) for a, b in pairs)
    print(f"{program.name}, exported -", "right" if is_right else "WRONG", flush=True)
    return is_right and bool(outputs)


def check(raddle: str, fuzzer: str | None, models: Path | None) -> bool:
    def passes(arguments: list[str]) -> bool:
        has_passed, said = on_gpu(raddle, "run", *arguments)
        said = said.split(" (")[0] if has_passed else said
        name = "/".join(Path(arguments[0]).parts[-2:])
        shown = (each for each in arguments if each.startswith(("--dim", "--precision")))
        print(name, *shown, "-", said, flush=True)
        return has_passed

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(passes, programs(models)))
    if shutil.which("nvcc"):
        matrices: dict[str, tuple[int, ...]] = {"a": (300, 344), "b": (344, 520)}
        results.append(export_is_right(raddle, EXAMPLES / "matmul_wgmma.rad", matrices, "f2"))
        heads: dict[str, tuple[int, ...]] = dict.fromkeys("qkv", (300, 70, 64))
        results.append(export_is_right(raddle, EXAMPLES / "attention.rad", heads, "f2"))
        results.append(export_is_right(raddle, CASES / "in_order.rad", {"x": (37, 70)}, "i4"))
        results.append(export_is_right(raddle, CONVNET, {"image": (1, 3, 32, 32)}, "f4"))
    else:
        print("there is no nvcc, so `raddle build` is not checked")
    if fuzzer:
        command = [fuzzer, "--ignored", "on_a_gpu"]
        results.append(subprocess.run(command, check=False).returncode == 0)
    if importlib.util.find_spec("raddle"):
        command = [sys.executable, "-m", "pytest", "-q", str(ROOT / "python" / "gpu_tests")]
        results.append(subprocess.run(command, check=False).returncode == 0)
    else:
        print("the Python package is not installed, so it is not checked")
    print(f"{sum(results)} of {len(results)} checks passed")
    return all(results)


@dataclass
class Job:
    name: str
    text: str
    inputs: dict[str, Any]
    peer: Callable[..., Any]
    # Whether it reads and writes its first input once, as a copy does.
    is_like_a_copy: bool = False
    precision: str = "full"


def jobs(torch: Any) -> Iterator[Job]:
    def normal(*shape: int, dtype: Any = torch.float32) -> Any:
        return torch.randn(shape, dtype=dtype, device="cuda")

    def example(name: str) -> str:
        return (EXAMPLES / f"{name}.rad").read_text()

    def layer_norm(x: Any, gain: Any, bias: Any) -> Any:
        return torch.nn.functional.layer_norm(x, gain.shape, gain, bias)

    for m, n in ROWS:
        inputs = {"x": normal(m, n)}
        yield Job(f"softmax {m}x{n}", example("softmax"), inputs, lambda x: x.softmax(-1), True)
    for m, n in ROWS:
        inputs = {"x": normal(m, n), "gain": normal(n), "bias": normal(n)}
        yield Job(f"layer norm {m}x{n}", example("layer_norm"), inputs, layer_norm, True)
    yield Job("TMA copy 8192x8192", example("tma_copy"), {"x": normal(8192, 8192)}, torch.clone)
    inputs = {name: normal(4096, 4096, dtype=torch.float16) for name in "ab"}
    matmul = example("matmul_wgmma")
    yield Job("f16 matmul 4096^3", matmul, inputs, torch.matmul)
    matmul = matmul.split("schedule")[0]
    for n in [4096, 1024]:
        inputs = {name: normal(n, n, dtype=torch.float16) for name in "ab"}
        yield Job(f"f16 {n}^3 by the rules", matmul, inputs, torch.matmul)
    torch.backends.cuda.matmul.allow_tf32 = True
    inputs = {name: normal(4096, 4096) for name in "ab"}
    yield Job("TF32 4096^3", matmul.replace("f16", "f32"), inputs, torch.matmul, precision="fast")

    def attention(*all: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(*(each[None] for each in all))

    for heads, n in [(96, 512), (32, 4096)]:
        inputs = {name: normal(heads, n, 64, dtype=torch.float16) for name in "qkv"}
        yield Job(f"attention {heads}x{n}x64", example("attention"), inputs, attention)


def time_peer(torch: Any, work: Callable[[], Any], seconds: float, is_eager: bool = False) -> float:
    """The median in ms, by raddle's method: two events around each launch of a CUDA graph."""
    work()
    if not is_eager:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay
    before, after = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    times, start = [], time.perf_counter()
    while time.perf_counter() - start < seconds:
        # A second launch is queued first, so that the events do not wait for Python.
        work()
        before.record()
        work()
        after.record()
        after.synchronize()
        times.append(float(before.elapsed_time(after)))
    return statistics.median(times)


def time_bert(folder: Path, seconds: float) -> str:
    """The same architecture and sizes in PyTorch: eager, and replayed as a CUDA graph."""
    import numpy
    import torch
    import transformers

    model = transformers.BertModel(transformers.BertConfig()).half().cuda().eval()
    ids = torch.from_numpy(numpy.load(folder / "inputs" / "input_ids.npy")).cuda()
    with torch.inference_mode():
        eager, graph = (time_peer(torch, lambda: model(ids), seconds, own) for own in (True, False))
    return f"  PyTorch: eager {eager:.3f}, as a CUDA graph {graph:.3f}"


def time_models(raddle: str, models: Path | None, only: str, rounds: int, seconds: float) -> bool:
    times = []
    print(f"{'median ms':24} {'full':>9} {'fast':>9}")
    for path in (each for each in model_paths(models) if only in each.parent.name):
        folder, medians = path.parent, []
        for flag in ["--precision=full", "--precision=fast"]:
            own = [median_ms(raddle, path, folder / "inputs", seconds, flag) for _ in range(rounds)]
            medians.append(f"{statistics.median(own):9.3f}")
            times += own
        peer = time_bert(folder, seconds) if folder.name == "bert_f16" else ""
        print(f"{folder.name:24}", *medians, peer, flush=True)
    return all(map(math.isfinite, times))


def time_kernels(raddle: str, only: str, rounds: int, seconds: float) -> bool:
    import numpy
    import torch

    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}; median microseconds")
    print(f"{'':24} {'raddle':>9} {'PyTorch':>9} {'speed':>6} {'of a copy':>10}")
    have_run = True
    for job in (each for each in jobs(torch) if only in each.name):
        with tempfile.TemporaryDirectory() as folder:
            program = Path(folder) / "program.rad"
            program.write_text(job.text)
            for name, value in job.inputs.items():
                numpy.save(Path(folder) / name, value.cpu().numpy())
            peer = functools.partial(job.peer, *job.inputs.values())
            flag, copy = f"--precision={job.precision}", next(iter(job.inputs.values())).clone
            times = [
                [
                    median_ms(raddle, program, Path(folder), seconds, flag),
                    *(time_peer(torch, work, seconds) for work in (peer, copy)),
                ]
                for _ in range(rounds)
            ]
        have_run &= all(math.isfinite(each[0]) for each in times)
        own, other, copied = (1e3 * statistics.median(each) for each in zip(*times, strict=True))
        share = f"{copied / own:10.2f}" if job.is_like_a_copy else ""
        print(f"{job.name:24} {own:9.1f} {other:9.1f} {other / own:6.2f} {share}", flush=True)
    return have_run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="`check`, `time` or, by default, both")
    parser.add_argument("--raddle", default="raddle", help="the command")
    parser.add_argument("--fuzzer", help="the `schedules` test binary, to fuzz on the GPU too")
    parser.add_argument("--models", type=Path, help="a folder from `run.py export models`")
    parser.add_argument("--only", default="", help="time only the jobs with this in their name")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.2)
    options = parser.parse_args()
    parts = options.parts or ["check", "time"]
    if unknown := set(parts) - {"check", "time"}:
        parser.error(f"there is no part called {unknown.pop()}")
    raddle = os.path.abspath(shutil.which(options.raddle) or options.raddle)
    with tempfile.TemporaryDirectory() as cache:
        os.environ.setdefault("RADDLE_CACHE", cache)
        results = [check(raddle, options.fuzzer, options.models)] if "check" in parts else []
        if "time" in parts:
            timing = options.only, options.rounds, options.seconds
            results.append(time_models(raddle, options.models, *timing))
            results.append(time_kernels(raddle, *timing))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
