"""What the benchmarks share: their settings, their tables, and ways to run commands."""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
RELEASE_BUILD = ROOT / "target/release/raddle"

Row = dict[str, Any]


class Failed(Exception):
    """A command failed, or raddle gave a wrong result."""


class Missing(Exception):
    """A table cannot be measured here. The message completes "Not measured, because"."""


@dataclass(eq=False)
class Settings:
    raddle: Path
    corpus: Path
    threads: list[int]
    rounds: int
    seconds: float
    only: list[str]
    peers: list[str] | None
    devito_python: str
    # The version of each peer that has been used.
    versions: dict[str, str] = field(default_factory=dict)

    def has(self, title: str, package: str) -> bool:
        """Whether a peer is installed. If it is, its version is noted."""
        try:
            self.versions[title] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            return False
        return True

    def cases(self, kind: str, names: Iterable[str]) -> tuple[list[Path], list[str]]:
        """The exported folders among these, and a note on the others."""
        wanted = [self.corpus / kind / name for name in names if name in (self.only or [name])]
        found = [folder for folder in wanted if folder.is_dir()]
        if not found:
            raise Missing("none of its cases was exported and chosen")
        absent = [folder.name for folder in wanted if folder not in found]
        return found, [f"Not exported: {', '.join(absent)}."] if absent else []

    def bench(self, *arguments: object, threads: int) -> Row:
        """What `raddle bench --json` prints, and the peak memory of its process."""
        flags = ["--json", f"--threads={threads}", f"--seconds={self.seconds}"]
        printed, peak_mib = watch(self.raddle, "bench", *arguments, *flags)
        return dict(json.loads(printed), peak_rss_mib=peak_mib)


@dataclass
class Table:
    headings: list[str]
    notes: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)
    # One sentence for the README.
    summary: str = ""
    has_failure: bool = False

    def add(self, *cells: str) -> None:
        self.rows.append(list(cells))
        print(" ", *cells, sep="  ", file=sys.stderr, flush=True)

    def __str__(self) -> str:
        lines = [f"| {' | '.join(cells)} |" for cells in [self.headings, *self.rows]]
        lines.insert(1, "|---|" + "--:|" * (len(self.headings) - 1))
        return "\n".join([*lines, "", *dict.fromkeys(self.notes)]).strip()


def threads_text(count: int) -> str:
    return "1 thread" if count == 1 else f"{count} threads"


def digits(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def span(speeds: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{each:.2f}" for each in (min(speeds), max(speeds))))


def output_of(*command: object) -> str:
    return watch(*command, is_polled=False)[0]


def watch(*command: object, is_polled: bool = True) -> tuple[str, float]:
    """What a command prints, and its own peak memory in MiB."""
    words, peak = [str(word) for word in command], 0.0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        with subprocess.Popen(words, stdout=out, stderr=errors) as process:
            while is_polled and process.poll() is None:
                peak = max(peak, peak_rss_mib(process.pid))
                time.sleep(0.05)
        out.seek(0)
        errors.seek(0)
        if process.returncode != 0:
            raise Failed(f"{' '.join(words)} exited {process.returncode}:\n{errors.read()}")
        return out.read(), peak


def peak_rss_mib(pid: int) -> float:
    # The peak that wait4 reports would include this process's, and the C compiler's.
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0) / 1024


def physical_cores() -> list[int]:
    """One CPU from each core that this process may run on."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


@contextmanager
def pinned(threads: int) -> Iterator[None]:
    """Keeps this process and its children, the C compiler too, on one core for each thread."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, physical_cores()[-threads:])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder. While it lasts, raddle also has a cache that starts empty."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        os.environ["RADDLE_CACHE"] = cache
        try:
            yield Path(folder)
        finally:
            del os.environ["RADDLE_CACHE"]
            os.environ.update(before)
