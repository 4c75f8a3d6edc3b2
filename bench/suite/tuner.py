"""The tuner, on programs for one thread. Each search starts from an empty database and cache."""

import csv
import json
import statistics
import tempfile
from pathlib import Path

from suite.harness import ROOT, Failed, Row, Settings, Table, digits, output_of, scratch
from suite.models import MODELS, program

MATMUL = "xtc:matmul:512x512x512"
CONVOLUTION = ROOT / "examples/xtc/graphs/resnet18_02.graph.yaml"
SEEDS, TRIALS = 5, 60


def tune(settings: Settings, *flags: object) -> Row:
    """What `tune --json` prints."""
    with scratch() as work:
        command = [settings.raddle, "tune", "--threads=1", "--json", "--db", work / "db", *flags]
        return dict(json.loads(output_of(*command)))


def goto_trials(settings: Settings, *flags: object) -> list[dict[str, str]]:
    with tempfile.TemporaryDirectory() as work:
        path = Path(work, "trials.csv")
        tune(settings, MATMUL, "--strategy=tile_goto", "--csv", path, *flags)
        trials = list(csv.DictReader(path.read_text().splitlines()))
    if not trials:
        raise Failed("no trial passed within the budget")
    return trials


def tuning(settings: Settings) -> Table:
    """the tuner's trials a second, and how near the peak it gets"""
    table, budget = Table(["search", "seconds", "result"]), max(20 * settings.seconds, 3)
    cases: dict[str, list[object]] = {
        "matmul 512³": [MATMUL],
        "`resnet18_02 --node conv`": [CONVOLUTION, "--node=conv"],
    }
    for title, case in cases.items():
        passed = tune(settings, *case, f"--budget={budget}s")["verdicts"]["passed"]
        table.add(title, f"{budget:g}", f"{passed} checked trials")
    shares = [float(each["peak"]) for each in goto_trials(settings, f"--budget={3 * budget}s")]
    result = f"{max(shares):.0%} of the peak, after {len(shares)} trials"
    table.add("matmul 512³, `--strategy tile_goto`", f"{3 * budget:g}", result)
    return table


def search(settings: Settings) -> Table:
    """the guided search beside the random one"""
    table, results = Table(["seed", "guided, ms", "random, ms"]), []

    def best_ms(method: str, seed: int) -> float:
        flags = ["--search", method, "--seed", seed, "--trials", TRIALS, "--seconds=10ms"]
        return 1e3 * min(float(each["time"]) for each in goto_trials(settings, *flags))

    for seed in range(SEEDS):
        results.append([best_ms(method, seed) for method in ("guided", "random")])
        table.add(str(seed), *map(digits, results[-1]))
    means = map(statistics.geometric_mean, zip(*results, strict=True))
    table.add("geometric mean", *map(digits, means))
    return table


def gains(settings: Settings) -> Table:
    """what tuning gains over the rules, on ResNet50 and MiniLM"""
    folders, notes = settings.cases("models", settings.only or ["resnet50", "minilm"])
    table = Table(["model", "seconds of search", "rules, ms", "tuned, ms"], notes)
    budget = max(600 * settings.seconds, 3)
    for folder in folders:
        found = tune(settings, *program(folder), f"--budget={budget}s")
        times = (digits(found[key]) for key in ("start_ms", "tuned_ms"))
        table.add(MODELS.get(folder.name, folder.name), f"{budget:g}", *times)
    return table
