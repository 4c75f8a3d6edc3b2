"""A program and the choices for compiling it, checked and in the forms that the compiler takes."""

import json
import operator
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from raddle._errors import UsageError
from raddle._schedule import Schedule


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


PathLike: TypeAlias = str | os.PathLike[str]
ProgramLike: TypeAlias = PathLike | bytes | ModelProto
ScheduleLike: TypeAlias = PathLike | Schedule | Mapping[str, Any]
Dims: TypeAlias = Mapping[str, int | tuple[int, int] | range | None]
# A file, the bytes of an ONNX model, or the text of a kernel.
Program: TypeAlias = Path | bytes | str

_MAX_NUMBER = 2**40


def program_of(given: ProgramLike) -> Program:
    if isinstance(given, str) and _is_text(given, "kernel"):
        return given
    if isinstance(given, str | os.PathLike):
        return Path(given)
    if isinstance(given, bytes | bytearray | memoryview):
        return bytes(given)
    if hasattr(given, "SerializeToString"):
        return given.SerializeToString()
    raise TypeError(
        "a program is a path, an onnx.ModelProto, the bytes of one, or the text of a kernel, "
        f"not {type(given).__name__}"
    )


def _is_text(given: str, keyword: str) -> bool:
    """Whether a string is the contents of a file, and not its name."""
    is_named = re.search(r"\.(onnx|rad|mlir|ya?ml)$", given, re.IGNORECASE)
    has_block = given.lstrip().startswith("{") or (keyword in given and "{" in given)
    return len(given.strip().splitlines()) != 1 or (has_block and not is_named)


def schedule_of(given: ScheduleLike | None) -> Path | str | None:
    """A file, or the contents of one."""
    if given is None or (isinstance(given, str) and _is_text(given, "schedule")):
        return given
    if isinstance(given, Schedule):
        return str(given)
    if isinstance(given, Mapping):
        return json.dumps(dict(given), indent=2, ensure_ascii=False)
    if isinstance(given, str | os.PathLike):
        return Path(given)
    raise TypeError(
        "a schedule is a raddle.Schedule, an XTC descriptor dict, a path or text, "
        f"not {type(given).__name__}"
    )


def count(what: str, given: Any, least: int = 0) -> int:
    if not hasattr(given, "__index__") or not least <= operator.index(given) <= _MAX_NUMBER:
        raise UsageError(f"{what} must be a whole number from {least} to 2**40, not {given!r}")
    return operator.index(given)


def ranges_of(dims: Dims | None) -> dict[str, tuple[int, int] | None]:
    """The least and the largest size of each dimension, or None for any."""
    ranges: dict[str, tuple[int, int] | None] = dict.fromkeys(dims or {})
    for name, sizes in dict(dims or {}).items():
        if sizes is None:
            continue
        if isinstance(sizes, range) and sizes:
            sizes = (sizes[0], sizes[-1])
        is_pair = isinstance(sizes, tuple | list) and len(sizes) == 2
        ends: Any = sizes if is_pair else (sizes, sizes)
        least, most = (count(f"the size of `{name}`", each) for each in ends)
        ranges[name] = (least, most)
    return ranges


@dataclass(frozen=True)
class Choices:
    dims: Mapping[str, tuple[int, int] | None] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    schedule: Path | str | None = None
    target: str | None = None
    threads: int | None = None
    db: PathLike | None = None
    node: str | None = None
    entry: str | None = None
    exact: bool = False
    precision: str = "full"
    compiler: str | None = None
    state: Mapping[str, str] = field(default_factory=dict)
    keep_last: Mapping[str, int] = field(default_factory=dict)
    # Makes `inputs` an example of those to come. It has what runs found for sizes from data.
    example: Mapping[str, int] | None = None
    # An output that is an input with new rows comes as those, and their positions.
    gives_new_rows: bool = False
    # Subnormal numbers become zero, whatever the precision.
    flushes: bool = False

    def __post_init__(self) -> None:
        if self.precision not in ("full", "fast"):
            raise UsageError(f'precision is {self.precision!r}; use "full" or "fast"')
        if self.compiler not in (None, "builtin", "cc"):
            raise UsageError(f'compiler is {self.compiler!r}; use "builtin" or "cc"')
        if self.threads is not None:
            count("threads", self.threads, least=1)
