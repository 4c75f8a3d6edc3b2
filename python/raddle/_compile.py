"""`raddle.compile`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from raddle import _native
from raddle._errors import CompileWarning
from raddle._program import (
    Choices,
    Dims,
    PathLike,
    ProgramLike,
    ScheduleLike,
    program_of,
    ranges_of,
    schedule_of,
)


class Declaration(NamedTuple):
    """An input or an output. A size that each run chooses is the name of its dimension."""

    name: str
    dtype: Any
    shape: tuple[int | str, ...]


def compile(
    program: ProgramLike,
    *,
    dims: Dims | None = None,
    schedule: ScheduleLike | None = None,
    target: str | None = None,
    threads: int | None = None,
    db: PathLike | None = None,
    inputs: Mapping[str, Any] | None = None,
    node: str | None = None,
    entry: str | None = None,
    exact: bool = False,
    precision: Literal["full", "fast"] = "full",
    compiler: Literal["builtin", "cc"] | None = None,
    state: Mapping[str, str] | None = None,
    keep_last: Mapping[str, int] | None = None,
) -> _native.Model:
    """Compiles a program to native code.

    Args:
        program: the path of a .onnx, .rad, .mlir or .yaml file; an `onnx.ModelProto` or its
            bytes; or the text of a kernel.
        dims: the size of each named dimension. With `(least, most)`, each run may have any size
            from `least` to `most`, and with None any size at all.
        schedule: a `Schedule`, an XTC descriptor as a dict, or the path or the text of either.
        target: "native", which is the default, or another name that the command takes.
        threads: how many each run uses. The default is one for each processor.
        db: the records of `tune`.
        inputs: the values of a kernel's `const` arguments, and of inputs that shapes are computed
            from. Of other inputs only the shapes count, which bind dimensions.
        node: the node that the schedule is for.
        entry: the function to take from a .mlir file that has several.
        exact: use no algorithm that loses accuracy, such as Winograd's.
        precision: "fast" lets f32 products round their operands to 16 bits.
        compiler: "cc" makes C and compiles that. On x86-64 the default, "builtin", needs no tool.
        state: inputs, each with the output that is its value in the next run of `Model.stream()`.
            A `*` stands for the same text in both. Dimensions not in `dims` then take any size.
        keep_last: outputs, each with an axis of which only the last position is computed.

    Raises:
        CompileError: the program or the schedule was refused.
        MissingToolError: a C compiler is needed, and missing. `pip install 'raddle[cc]'` has one.
    """
    given = {} if inputs is None else inputs
    steps = schedule_of(schedule)
    choices = Choices(
        ranges_of(dims), given, steps, target, threads, db, node, entry, bool(exact), precision
    )
    choices = replace(
        choices, compiler=compiler, state=dict(state or {}), keep_last=dict(keep_last or {})
    )
    return with_warnings(_native.compile(program_of(program), choices))


def with_warnings(model: _native.Model) -> _native.Model:
    for note in model.notes:
        if note.startswith("warning: "):
            warnings.warn(note.removeprefix("warning: "), CompileWarning, stacklevel=3)
    return model
