"""Writes tables into a page, each between `<!-- begin NAME -->` and `<!-- end NAME -->`."""

import re
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from suite.harness import Settings, output_of, physical_cores

WIDTH = 120


class Page:
    def __init__(self, path: Path) -> None:
        self.path, self.text = path, path.read_text()

    def find(self, name: str) -> re.Match[str]:
        pattern = rf"(?s)<!-- begin {name} -->\n(.*?)<!-- end {name} -->"
        return re.search(pattern, self.text) or sys.exit(f"{self.path} has no markers for {name}")

    def get(self, name: str) -> str:
        return self.find(name)[1].strip()

    def set(self, name: str, text: str) -> None:
        start, end = self.find(name).span(1)
        self.text = f"{self.text[:start]}\n{text}\n\n{self.text[end:]}"

    def save(self) -> None:
        self.path.write_text(self.text)


def not_measured(name: str) -> str:
    return f"Not measured. `python bench/run.py report {name}` writes this table."


def setup(settings: Settings) -> str:
    """All that the tables of one page must have in common."""
    doctor = output_of(settings.raddle, "doctor")
    facts = dict(re.findall(r"(?m)^(raddle|processor|C compiler) +(.*)", doctor))
    cpu = dict(re.findall(r"(?m)^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text()))
    processor = cpu.get("model name", "unnamed")
    if "cpu family" in cpu:
        processor += f" (family {cpu['cpu family']}, model {cpu['model']})"
    if "hypervisor" in cpu.get("flags", ""):
        processor += ", in a virtual machine"
    rows = {
        "processor": processor,
        "physical cores": len(physical_cores()),
        "as raddle sees it": facts["processor"],
        "raddle": facts["raddle"],
        "C compiler": facts["C compiler"].split(": ", 1)[-1],
        "rounds": f"{settings.rounds}, each of at least {settings.seconds:g} s for each runtime",
    }
    return "\n".join(["| | |", "|---|---|", *(f"| {key} | {row} |" for key, row in rows.items())])


def begin(page: Page, settings: Settings, tables: Iterable[str]) -> None:
    """Empties the tables of another setup, so that the page never mixes two."""
    now = setup(settings)
    before, _, peers = page.get("setup").partition("\n| peers | ")
    if before == now:
        settings.versions |= dict(re.findall(r"(\w[\w ]*) ([\w.+]+)[,\s]", peers))
        return
    print(f"{page.path.name} has another setup, so all its tables start empty", file=sys.stderr)
    page.set("setup", now)
    for name in tables:
        page.set(name, not_measured(name))


def write(page: Page, settings: Settings, name: str, text: str) -> None:
    peers = ", ".join(f"{title} {version}" for title, version in sorted(settings.versions.items()))
    fixed = page.get("setup").partition("\n| peers | ")[0]
    page.set("setup", f"{fixed}\n| peers | {peers or 'none'} |")
    page.set(name, text)
    page.save()


def write_summary(path: Path, name: str, summary: str) -> None:
    page = Page(path)
    if f"<!-- begin {name} -->" in page.text:
        page.set(name, textwrap.fill(summary, WIDTH))
        page.save()
