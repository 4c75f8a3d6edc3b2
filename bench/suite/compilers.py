"""The built-in compiler's code, beside the C compiler's."""

import statistics
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from corpus.decoders import PRECISIONS
from corpus.stencils import WEIGHTS
from suite import decoders, models, narrow, programs
from suite.harness import Missing, Row, Settings, Table, pinned, threads_text

Case = tuple[str, str, list[object]]


def exported(settings: Settings, kind: str, names: Iterable[str]) -> list[Path]:
    try:
        return settings.cases(kind, names)[0]
    except Missing:
        return []


def cases(settings: Settings, work: Path) -> Iterator[Case]:
    """Each with its group and its name."""
    for kind, names in ("models", models.MODELS), ("quantized", narrow.QUANTIZED):
        for folder in exported(settings, kind, names):
            yield kind, folder.name, models.program(folder)
    for folder in exported(settings, "decoders", ["smollm2_135m"]):
        for precision in PRECISIONS:
            yield "decoder", precision, [folder / precision / "model.onnx", *decoders.FLAGS]
    for folder in exported(settings, "stencils", WEIGHTS):
        yield "stencils", folder.name, [folder / "program.mlir", "--inputs", folder / "inputs"]
    for source in programs.chosen(settings, list(programs.PROGRAMS.glob("*.rad"))):
        programs.write_inputs(source.read_text(), work / source.stem)
        yield "kernels", source.stem, [source, "--inputs", work / source.stem]


def speeds(row: Row) -> dict[str, float]:
    if "tokens_per_s" in row:
        return {", prompt": row["prompt_per_s"], ", generation": row["tokens_per_s"]}
    return {"": 1 / row["min_ms"]}


def compilers(settings: Settings) -> Table:
    """the speed of the built-in compiler's code, as a share of the C compiler's"""
    threads = settings.threads[0]
    table = Table(["programs", "count", "geometric mean", "least", "most"])
    groups: dict[str, dict[str, float]] = {}
    with pinned(threads), tempfile.TemporaryDirectory() as work:
        for group, name, arguments in cases(settings, Path(work)):
            rounds = [
                [
                    speeds(settings.bench(*arguments, f"--compiler={compiler}", threads=threads))
                    for compiler in ("builtin", "cc")
                ]
                for _ in range(settings.rounds)
            ]
            for part in rounds[0][0]:
                own, other = (max(each[side][part] for each in rounds) for side in (0, 1))
                groups.setdefault(group, {})[name + part] = own / other
                print(f"  {name}{part}: {own / other:.3f}", file=sys.stderr, flush=True)
    groups["all"] = {name: ratio for group in groups.values() for name, ratio in group.items()}
    for group, ratios in groups.items():
        ends = [pick(ratios, key=ratios.__getitem__) for pick in (min, max)]
        mean = statistics.geometric_mean(ratios.values())
        cells = [f"{ratios[name]:.2f} ({name})" for name in ends]
        table.add(group, str(len(ratios)), f"{mean:.2f}", *cells)
    table.notes.append(f"On {threads_text(threads)}.")
    return table
