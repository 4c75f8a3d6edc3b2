"""Stencils: beside Devito, on subnormal numbers, under MPI, and tensorized beside xDSL."""

import filecmp
import json
import os
import re
import shutil
import sys
import time
from pathlib import Path

import numpy as np

from corpus.stencils import WEIGHTS, buffers
from suite.harness import (
    ROOT,
    Failed,
    Missing,
    Settings,
    Table,
    digits,
    output_of,
    physical_cores,
    pinned,
    scratch,
    span,
    threads_text,
)

TOLERANCE = 1e-5
RANK_COUNTS = [1, 2, 3]
# The peak that wait4 reports starts from the parent's, so a small process does the waiting.
PRINT_PEAK_KIB = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def has_devito(settings: Settings) -> bool:
    ask = "import importlib.metadata as m; print(m.version('devito'))"
    try:
        settings.versions["Devito"] = output_of(settings.devito_python, "-c", ask).strip()
    except Failed:
        return False
    return True


def rates(settings: Settings, folder: Path, threads: int, has_peer: bool) -> tuple[float, float]:
    """raddle's and Devito's best, in 10^9 points a second. The sums of their fields must agree."""
    case = json.loads((folder / "case.json").read_text())
    name, size, steps = case["kernel"], case["size"], case["steps"]
    program = [folder / "program.mlir", "--inputs", folder / "inputs"]
    peer = [settings.devito_python, Path(__file__).with_name("devito_peer.py"), name, "--json"]
    peer += [f"--size={size}", f"--steps={steps}", f"--threads={threads}"]
    own = theirs = 0.0
    blocks: list[str] = []
    with pinned(threads), scratch() as work:
        output_of(settings.raddle, "run", *program, f"--threads={threads}", "--output", work)
        field = np.load(work / f"arg{steps % buffers(name)}.npy", mmap_mode="r")
        inner = slice((len(field) - size) // 2, (len(field) + size) // 2)
        checksum = field[inner, inner, inner].sum(dtype=np.float64)
        for _ in range(settings.rounds):
            least_ms = settings.bench(*program, threads=threads)["min_ms"]
            own = max(own, size**3 * steps / least_ms / 1e6)
            if has_peer:
                report = json.loads(output_of(*peer, *blocks))
                theirs = max(theirs, report["gpoints_per_s"])
                blocks = ["--blocks", json.dumps(report["blocks"])]
                if not abs(checksum / report["checksum"] - 1) <= TOLERANCE:
                    raise Failed(f"{name}: the sum is {checksum}, not {report['checksum']}")
    return own, theirs


def stencils(settings: Settings) -> Table:
    """three stencils, beside autotuned Devito"""
    folders, notes = settings.cases("stencils", WEIGHTS)
    table, has_peer, speeds = Table(["stencil"], notes), has_devito(settings), []
    for threads in settings.threads:
        table.headings += [threads_text(threads), *["Devito", "speed"] * has_peer]
    for folder in folders:
        cells = [folder.name]
        for threads in settings.threads:
            own, peer = rates(settings, folder, threads, has_peer)
            cells.append(digits(own))
            if has_peer:
                speeds.append(own / peer)
                cells += [digits(peer), f"{own / peer:.2f}"]
        table.add(*cells)
        case = json.loads((folder / "case.json").read_text())
        table.notes.append(f"A run takes {case['steps']} steps on {case['size']}³ points.")
    if has_peer:
        table.summary = f"Stencils run {span(speeds)} times as fast as with autotuned Devito."
    else:
        table.notes.append("Devito is missing: it was not installed.")
    return table


def subnormals(settings: Settings) -> Table:
    """the stencils on subnormal fields, with and without --precision fast"""
    folders, notes = settings.cases("stencils", WEIGHTS)
    table = Table(["stencil", "normal, ms", "subnormal", "normal, fast", "subnormal, fast"], notes)
    for folder in folders:
        with pinned(1), scratch() as faint:
            for own in (folder / "inputs").iterdir():
                is_wave = int(own.stem.removeprefix("arg")) < buffers(folder.name)
                np.save(faint / own.name, np.load(own) * np.float32(1e-39 if is_wave else 1))
            runs = [
                [folder / "program.mlir", "--inputs", inputs, "--precision", precision]
                for precision in ("full", "fast")
                for inputs in (folder / "inputs", faint)
            ]
            rounds = [
                [settings.bench(*own, threads=1)["min_ms"] for own in runs]
                for _ in range(settings.rounds)
            ]
        table.add(folder.name, *map(digits, np.min(rounds, axis=0)))
    return table


def survey_inputs(folder: Path) -> Path:
    random = np.random.default_rng(0)
    folder.mkdir()
    np.save(folder / "speed", random.random((2048, 2048), np.float32))
    np.save(folder / "pulse", random.random((40, 4), np.float32))
    sources = random.integers(0, 2048, (4, 2), np.int32)
    np.save(folder / "sources", sources)
    near = np.repeat(sources, 25, axis=0) + random.integers(-9, 10, (100, 2), np.int32)
    np.save(folder / "receivers", near % 2048)
    return folder


def ranks_and_threads(settings: Settings, program: Path, inputs: Path, work: Path) -> list[str]:
    raddle = settings.raddle
    output_of(raddle, "build", program, "--mpi", "--output", work)
    output_of("make", "-C", work)
    threaded = [program, "--inputs", inputs]
    output_of(raddle, "run", *threaded, "--threads=2", "--output", work / "threads")
    names = os.listdir(work / "threads")
    run, peaks = [work / "run", inputs, work / "ranks"], []
    for count in RANK_COUNTS:
        peak_kib = output_of(sys.executable, "-c", PRINT_PEAK_KIB, "mpirun", "-n", count, *run)
        peaks.append(f"{int(peak_kib) / 1024:.0f}")
        filecmp.clear_cache()
        if filecmp.cmpfiles(work / "threads", work / "ranks", names, False)[0] != names:
            raise Failed(f"{program}: {count} ranks and two threads give different fields")
    threads_ms: list[float] = []
    ranks_ms: list[float] = []
    for _ in range(settings.rounds):
        threads_ms.append(settings.bench(*threaded, threads=2)["min_ms"])
        timed = ["-bind-to", "core", *run, "--seconds", settings.seconds]
        ranks_ms += map(float, re.findall(r"min (\S+) ms", output_of("mpirun", "-n", 2, *timed)))
    threads, ranks = min(threads_ms), min(ranks_ms)
    return [digits(threads), digits(ranks), f"{threads / ranks:.0%}", ", ".join(peaks)]


def mpi(settings: Settings) -> Table:
    """two ranks of MPI, beside two threads"""
    folders, notes = settings.cases("stencils", WEIGHTS)
    if not (shutil.which("mpicc") and shutil.which("mpirun")):
        raise Missing("MPI was not installed")
    if len(physical_cores()) < 2:
        raise Missing("there was only one core")
    headings = ["stencil", "2 threads, ms", "2 ranks, ms", "ranks' speed"]
    table = Table([*headings, "MiB of a rank, of 1, 2 and 3"], notes)
    for folder in folders:
        with pinned(2), scratch() as work:
            program, inputs = folder / "program.mlir", folder / "inputs"
            table.add(folder.name, *ranks_and_threads(settings, program, inputs, work))
    with pinned(2), scratch() as work:
        program, inputs = ROOT / "examples/wave/survey.rad", survey_inputs(work / "inputs")
        table.add("survey", *ranks_and_threads(settings, program, inputs, work))
    return table


def tensorize(settings: Settings) -> Table:
    """the time to tensorize a stencil, beside xdsl-opt"""
    if not settings.has("xDSL", "xdsl"):
        raise Missing("xDSL was not installed")

    def milliseconds(*command: object) -> float:
        start = time.perf_counter()
        if "tensor.extract_slice" not in output_of(*command):
            raise Failed(f"{command[0]} did not tensorize the program")
        return 1e3 * (time.perf_counter() - start)

    program = ROOT / "examples/stencils/star7_large.mlir"
    xdsl_opt = Path(sys.executable).with_name("xdsl-opt")
    rounds = [
        (
            milliseconds(settings.raddle, "show", program, "--stage=tensorized"),
            milliseconds(xdsl_opt, program, "-p", "stencil-tensorize-z-dimension"),
        )
        for _ in range(settings.rounds)
    ]
    table = Table(["program", "raddle, ms", "`xdsl-opt`, ms"])
    table.add(f"`{program.name}`", *map(digits, np.min(rounds, axis=0)))
    return table
