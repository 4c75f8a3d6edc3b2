"""Written schedules, as shares of the processor's peak."""

import re
import statistics

from suite.harness import ROOT, Settings, Table, digits, pinned, scratch

XTC = ROOT / "examples/xtc"


def schedules(settings: Settings) -> Table:
    """the tutorial's schedules and two examples, as shares of the peak"""
    tutorial = (ROOT / "docs/tutorial.md").read_text()
    kernel, *steps = re.findall(r"```rad\n(.*?)```", tutorial, re.DOTALL)
    table = Table(["schedule", "ms", "share of the peak"])
    with pinned(1), scratch() as work:
        cases: dict[str, list[object]] = {}
        for (number, title), text in zip(
            re.findall(r"^## (\d+)\. (.*)", tutorial, re.MULTILINE), steps, strict=True
        ):
            (work / f"{number}.rad").write_text(kernel + text)
            cases[f"Tutorial, {number}: {title}"] = [work / f"{number}.rad", "--dim=N=126"]
        cases["`dense.rad`, `N=126`"] = [ROOT / "examples/kernels/dense.rad", "--dim=N=126"]
        goto = f"--schedule={XTC}/descriptors/matmul_goto.yaml"
        cases["`matmul_goto.yaml`"] = [XTC / "graphs/matmul.graph.yaml", goto]
        for title, case in cases.items():
            runs = [
                settings.bench(*case, "--per-kernel", threads=1) for _ in range(settings.rounds)
            ]
            share = statistics.median(
                max(each["share_of_peak"] or 0 for each in run["per_kernel"]) for run in runs
            )
            table.add(title, digits(min(run["min_ms"] for run in runs)), f"{share:.0%}")
    return table
