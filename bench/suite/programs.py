"""Kernels of many kinds, beside plain C, Halide and their own respellings."""

import ctypes
import re
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from suite.harness import (
    ROOT,
    Failed,
    Missing,
    Settings,
    Table,
    digits,
    output_of,
    pinned,
    scratch,
    threads_text,
)

PROGRAMS = ROOT / "bench/programs"
RESPELLINGS = ROOT / "bench/respellings"
TOLERANCE = 1e-4
CLIFF = 1.5
KINDS = {"f": "float", "i": "int", "u": "uint"}
C_FLAGS = ["-O3", "-march=native", "-fno-math-errno", "-shared", "-fPIC"]
C_HEADERS = [f"-include{name}.h" for name in ["math", "stdint", "stdlib", "string"]]
# Arguments that cannot take any value of their type.
POSITIONS: dict[str, Callable[[np.random.Generator], np.ndarray]] = {
    "start": lambda rng: np.r_[0, np.sort(rng.integers(0, 400000, 19999)), 400000],
    "column": lambda rng: rng.integers(0, 20000, 400000),
    "sources": lambda rng: rng.integers(-8, 8, (4, 2)) % 2048,
    "receivers": lambda rng: rng.integers(-16, 16, (100, 2)) % 2048,
    "steps": lambda _: np.array(40),
}


def write_inputs(kernel: str, folder: Path) -> list[np.ndarray]:
    rng, arrays = np.random.default_rng(0), []
    signature = kernel[kernel.index("kernel ") : kernel.index("->")]
    folder.mkdir()
    for name, kind, bits, shape in re.findall(r"(\w+): ([fiu])(\d+)(?:\[(.*?)\])?", signature):
        array = np.zeros([int(n) for n in shape.split(",") if n], KINDS[kind] + bits)
        if name in POSITIONS:
            array[...] = POSITIONS[name](rng)
        elif kind == "f":
            array[...] = rng.uniform(-1, 1, array.shape)
        else:
            limits = np.iinfo(array.dtype)
            array[...] = rng.integers(limits.min, limits.max, array.shape, endpoint=True)
        np.save(folder / f"{name}.npy", array)
        arrays.append(array)
    return arrays


def least_ms(run: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times) * 1e3


class Program:
    """A kernel with random inputs, and raddle's results for them."""

    def __init__(self, settings: Settings, name: str, work: Path) -> None:
        self.settings, self.name = settings, name
        source, inputs, output = PROGRAMS / f"{name}.rad", work / name, work / f"{name}-results"
        text = source.read_text()
        self.inputs, self.arguments = write_inputs(text, inputs), [source, "--inputs", inputs]
        output_of(settings.raddle, "run", *self.arguments, "--output", output)
        names = re.findall(r"\w+", text[text.index("->") : text.index("{")])
        self.results = [np.load(output / f"{each}.npy") for each in names]

    def ms(self, threads: int) -> float:
        with pinned(threads):
            return float(self.settings.bench(*self.arguments, threads=threads)["min_ms"])

    def check(self, peer: str, results: list[np.ndarray]) -> None:
        for own, other in zip(self.results, results, strict=True):
            allowed = TOLERANCE * np.abs(other).max() if other.dtype.kind == "f" else 0
            if not np.abs(own.astype(float) - other).max() <= allowed:
                raise Failed(f"{self.name}: raddle's result is not that of {peer}")


def chosen(settings: Settings, paths: list[Path]) -> list[Path]:
    return sorted(path for path in paths if path.stem in (settings.only or [path.stem]))


def programs(settings: Settings) -> Table:
    """14 kernels, beside plain loops in C"""
    more = [count for count in settings.threads if count > 1]
    table = Table(["kernel", "ms", "C", *(f"gain on {threads_text(count)}" for count in more)])
    speeds = []
    with scratch() as work:
        for source in chosen(settings, list(PROGRAMS.glob("*.c"))):
            program, library = Program(settings, source.stem, work), work / f"{source.stem}.so"
            output_of("cc", *C_FLAGS, *C_HEADERS, source, "-o", library, "-lm")
            results = [np.zeros_like(each) for each in program.results]
            pointers = [ctypes.c_void_p(each.ctypes.data) for each in program.inputs + results]
            twin, rounds = partial(ctypes.CDLL(str(library)).run, *pointers), []
            for _ in range(settings.rounds):
                with pinned(1):
                    in_c = least_ms(twin, settings.seconds)
                rounds.append([in_c, *map(program.ms, [1, *more])])
            program.check("C", results)
            in_c, alone, *shared = np.min(rounds, axis=0)
            speeds.append(in_c / alone)
            gains = [f"{alone / each:.2f}" for each in shared]
            table.add(source.stem, digits(alone), f"{speeds[-1]:.2f}", *gains)
    table.add("geometric mean", "", f"{np.exp(np.log(speeds).mean()):.2f}", *[""] * len(more))
    return table


def halide(settings: Settings) -> Table:
    """two image pipelines, beside Halide with each of its autoschedulers"""
    if not settings.has("Halide", "halide"):
        raise Missing("Halide is not installed")
    from suite import halide_peer

    table = Table(["kernel", "ms", *halide_peer.AUTOSCHEDULERS])
    with scratch() as work, pinned(1):
        for name in halide_peer.PIPELINES:
            program = Program(settings, name, work)
            result = np.zeros_like(program.results[0])
            runs = [
                halide_peer.compiled(name, each, program.inputs[0], result)
                for each in halide_peer.AUTOSCHEDULERS
            ]
            for run in runs:
                result.fill(0)
                run()
                program.check("Halide", [result])
            rounds = [
                [program.ms(1), *(least_ms(run, settings.seconds) for run in runs)]
                for _ in range(settings.rounds)
            ]
            own, *others = np.min(rounds, axis=0)
            table.add(name, digits(own), *(f"{each / own:.2f}" for each in others))
    return table


def cliffs(settings: Settings) -> Table:
    """the same work in many spellings; the slowest beside the fastest"""
    table = Table(["work", "spellings", "least ms", "slowest", "times as long"])
    for path in chosen(settings, list(RESPELLINGS.glob("*.txt"))):
        with scratch() as work, pinned(1):
            forms = {}
            for kernel in re.split(r"(?m)^(?=kernel )", path.read_text())[1:]:
                name = kernel[len("kernel ") : kernel.index("(")]
                (work / f"{name}.rad").write_text(kernel)
                write_inputs(kernel, work / name)
                forms[name] = [work / f"{name}.rad", "--inputs", work / name]
                output_of(settings.raddle, "run", *forms[name], "--check")
            rounds = [
                [settings.bench(*form, threads=1)["min_ms"] for form in forms.values()]
                for _ in range(settings.rounds)
            ]
        times = dict(zip(forms, np.min(rounds, axis=0), strict=True))
        least, slowest = min(times.values()), max(times, key=times.__getitem__)
        print(
            *(f"{name} {ms / least:.2f}" for name, ms in times.items()), sep=", ", file=sys.stderr
        )
        ratio = f"{times[slowest] / least:.2f}"
        table.add(path.stem, str(len(forms)), digits(least), f"`{slowest}`", ratio)
        if slow := [f"`{name}`" for name, ms in times.items() if ms > CLIFF * least]:
            table.notes.append(
                f"- More than {CLIFF} times as long in {path.stem}: {', '.join(slow)}."
            )
    return table
