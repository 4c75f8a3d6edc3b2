"""The list of tables, and the command line that measures them."""

import argparse
import os
import shutil
import sys
import time
from pathlib import Path

from suite import (
    compilers,
    decoders,
    kernels,
    models,
    narrow,
    package,
    programs,
    pytorch,
    report,
    stencils,
    tuner,
)
from suite.harness import RELEASE_BUILD, ROOT, Failed, Missing, Settings, Table, physical_cores
from suite.peers import NO_TELEMETRY, PEERS

USUAL = [
    models.models,
    models.startup,
    compilers.compilers,
    models.ranges,
    narrow.quantized,
    narrow.fast,
    decoders.decoders,
    models.operators,
    programs.programs,
    programs.halide,
    kernels.schedules,
    stencils.stencils,
    stencils.subnormals,
    stencils.mpi,
    stencils.tensorize,
    package.calls,
    package.embeddings,
    tuner.tuning,
]
SLOW = [programs.cliffs, pytorch.pytorch, models.architectures, tuner.search, tuner.gains]
TABLES = {each.__name__: each for each in USUAL + SLOW}
PAGE = ROOT / "docs/performance.md"


def command_line(description: str) -> argparse.ArgumentParser:
    def names(text: str) -> list[str]:
        return text.split(",")

    def counts(text: str) -> list[int]:
        return sorted(set(map(int, names(text))))

    listed = [
        "\n".join([title, *(f"  {each.__name__:15}{each.__doc__}" for each in tables)])
        for title, tables in [("tables:", USUAL), ("and, in a report only if named:", SLOW)]
    ]
    parser = argparse.ArgumentParser(
        usage="%(prog)s WHAT... [options]",
        description=description,
        epilog="\n".join(listed),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("what", nargs="+", help=argparse.SUPPRESS)
    add("--raddle", default=RELEASE_BUILD, help="default: the release build")
    add("--corpus", type=Path, default=ROOT / "target/corpus", help="default: target/corpus")
    add("--threads", type=counts, help="such as 1,4; default: 1, and one for each physical core")
    add("--rounds", type=int, default=2, help="default: %(default)s")
    add("--seconds", type=float, default=0.5, help="of each runtime in a round; default: 0.5")
    add("--only", type=names, default=[], help="only these cases, such as resnet18,heat7")
    add("--peers", type=names, help=f"in place of a table's own; from {','.join(PEERS)}")
    add("--devito-python", default=sys.executable, help="a Python that has Devito")
    add("--page", type=Path, default=PAGE, help="what `report` writes, in place of the manual")
    return parser


def settings_of(parser: argparse.ArgumentParser, options: argparse.Namespace) -> Settings:
    cores = len(physical_cores())
    threads = options.threads or sorted({1, cores})
    if not (raddle := shutil.which(options.raddle)):
        parser.error(f"{options.raddle} is missing; run `cargo build --release`, or give --raddle")
    if not shutil.which(options.devito_python):
        parser.error(f"{options.devito_python} is missing")
    if not 1 <= threads[0] <= threads[-1] <= cores:
        parser.error(f"--threads must be from 1 to {cores}, the physical cores available")
    if options.rounds < 1 or not options.seconds >= 0:
        parser.error("--rounds must be 1 or more, and --seconds 0 or more")
    if unknown := set(options.peers or []) - set(PEERS):
        parser.error(f"unknown peer {unknown.pop()}; choose from {', '.join(PEERS)}")
    return Settings(
        raddle=Path(raddle).absolute(),
        corpus=options.corpus.resolve(),
        threads=threads,
        rounds=options.rounds,
        seconds=options.seconds,
        only=options.only,
        peers=options.peers,
        devito_python=options.devito_python,
    )


def measure(name: str, settings: Settings) -> tuple[str, Table]:
    """The text for the page, and the table, which has no rows if it could not be measured."""
    start = time.monotonic()
    print(f"measuring {name}", file=sys.stderr)
    try:
        table = TABLES[name](settings)
    except Missing as reason:
        return f"Not measured, because {reason}.", Table([])
    except Failed as failure:
        print(failure, file=sys.stderr)
        return "Not measured, because the benchmark failed.", Table([], has_failure=True)
    print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return str(table), table


def main(description: str) -> int:
    parser = command_line(description)
    options = parser.parse_intermixed_args()
    settings, (first, *rest) = settings_of(parser, options), options.what
    os.environ.update(NO_TELEMETRY)
    if first == "compare":
        folders = [Path(each).resolve() for each in rest]
        if not folders or not all((folder / "model.onnx").is_file() for folder in folders):
            parser.error("`compare` takes folders, each with a model.onnx")
        print(table := models.compare(settings, folders))
        return int(table.has_failure)

    names = (rest or [each.__name__ for each in USUAL]) if first == "report" else options.what
    if unknown := [name for name in names if name not in TABLES]:
        parser.error(f"there is no table {unknown[0]}; choose from {', '.join(TABLES)}")
    page = report.Page(options.page) if first == "report" else None
    if page:
        report.begin(page, settings, TABLES)
    has_failure = False
    for name in names:
        text, table = measure(name, settings)
        print(f"\n{name}\n\n{text}\n", flush=True)
        has_failure |= table.has_failure
        # What is missing here may have been measured from another Python environment.
        if page and (table.rows or table.has_failure or page.get(name).startswith("Not measured")):
            report.write(page, settings, name, text)
            if table.summary and options.page == PAGE:
                report.write_summary(ROOT / "README.md", name, table.summary)
    return int(has_failure)
