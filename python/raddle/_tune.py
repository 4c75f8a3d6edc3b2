"""`raddle.tune`, which runs the command of that name."""

import contextlib
import json
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raddle import _tools, _trials
from raddle._errors import CompileError, InternalError, MissingToolError, UsageError
from raddle._program import (
    Dims,
    PathLike,
    ProgramLike,
    ScheduleLike,
    program_of,
    ranges_of,
    schedule_of,
)

_FAILURES = {1: CompileError, 2: UsageError, 4: MissingToolError}


@dataclass(frozen=True)
class Tuning:
    """What a search found. Pass `db` to `compile` to use it."""

    db: Path
    # How many new trials passed, were refused, timed out, crashed or were wrong.
    verdicts: dict[str, int]
    # The whole program's time before and after, measured on this machine.
    start_ms: float
    tuned_ms: float


def tune(
    program: ProgramLike,
    *,
    db: PathLike = "raddle.db",
    budget: float | None = None,
    trials: int | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    strategy: str | None = None,
    seed: int = 0,
    dims: Dims | None = None,
    schedule: ScheduleLike | None = None,
    target: str | None = None,
    threads: int | None = None,
    inputs: Mapping[str, Any] | None = None,
    node: str | None = None,
    entry: str | None = None,
    exact: bool = False,
    precision: str = "full",
    compiler: str | None = None,
) -> Tuning:
    """Searches for faster schedules, checks each, and keeps records of them.

    A second call goes on where the first ended. Ctrl-C keeps the winners so far, and then raises.

    Args:
        db: the file for the records.
        budget: the seconds to search for. The default is 60, unless `trials` is given.
        trials: stop once the database holds so many of this program.
        executor: where to compile, check and time the trials. Its machines must be like this one,
            with the same raddle. They need no shared files.
        jobs: how many trials go on at once. The default is one for each processor here, so give
            it the number of an executor's workers.
        strategy: one of XTC's spaces, such as "tile_goto". The default varies the rules' choices.
        seed: that of the search, and of the random inputs.

    The other arguments are those of `compile`. A descriptor may have parameters to search.
    """
    db = Path(db).absolute()
    values = {"db": db, "budget": budget, "trials": trials, "jobs": jobs, "strategy": strategy}
    values |= {"seed": seed, "target": target, "threads": threads, "node": node, "entry": entry}
    values |= {"compiler": compiler}
    flags = [f"--{name}={value}" for name, value in values.items() if value is not None]
    flags += ["--exact"] if exact else []
    flags += [f"--precision={precision}"]
    for name, sizes in ranges_of(dims).items():
        least, most = sizes or (0, 1)
        flags.append(f"--dim={name}={least}" + (f"..{most}" if most != least else ""))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="raddle-")))
        if (steps := schedule_of(schedule)) is not None:
            flags.append(f"--schedule={_as_file(steps, folder / 'schedule')}")
        flags += [
            _input_flag(*each, folder / f"{n}.npy") for n, each in enumerate((inputs or {}).items())
        ]
        if executor is not None:
            stack.enter_context(_trials.carried_by(executor, folder / "socket"))
            flags.append(f"--delegate={folder / 'socket'}")
        given = program_of(program)
        path = _as_file(
            given, folder / ("model.onnx" if isinstance(given, bytes) else "kernel.rad")
        )
        summary = json.loads(
            _run_command(["tune", "--json", "--end-with-caller", *flags, "--", str(path)])
        )
    return Tuning(db, summary["verdicts"], summary["start_ms"], summary["tuned_ms"])


def _as_file(given: Path | bytes | str, spare: Path) -> Path:
    if isinstance(given, Path):
        return given
    spare.write_bytes(given.encode() if isinstance(given, str) else given)
    return spare


def _input_flag(name: str, value: Any, path: Path) -> str:
    import numpy

    from raddle import _arrays

    numpy.save(path, _arrays.dense(name, value))
    # The flag ends a name at its first `=`, but also takes the spelling of its file.
    spelling = re.sub(r"[^A-Za-z0-9_.-]", "_", name) if "=" in name else name
    return f"--input={spelling}={path}"


def _run_command(arguments: list[str]) -> str:
    """Passes on progress and warnings, and raises the command's errors."""
    errors: list[str] = []
    with subprocess.Popen(
        [*_tools.command(keywords=True), *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    ) as process:
        assert process.stdout and process.stderr
        try:
            try:
                for line in process.stderr:
                    if errors or line.startswith("error:"):
                        errors.append(line)
                    else:
                        print(line, end="", file=sys.stderr)
            except KeyboardInterrupt:
                process.send_signal(signal.SIGINT)
                process.stderr.read()
                process.stdout.read()
                raise
            result: str = process.stdout.read()
            status = process.wait()
        finally:
            process.terminate()
    if status != 0:
        message = "".join(errors).split("\nFor more information")[0].strip()
        kind = _FAILURES.get(status, InternalError)
        raise kind(message.removeprefix("error: ") or f"the tuner ended with status {status}")
    return result
