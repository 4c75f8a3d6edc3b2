"""Schedules, built step by step. The compiler checks the steps, as it does those of a file."""

from __future__ import annotations

import operator
import re

from raddle._errors import UsageError

_NAME = re.compile(r"[A-Za-z_]\w*(\.\w+)*", re.ASCII)
_DIMENSION = re.compile(r"\w+( *[/%] *\d+)*", re.ASCII)


class Schedule:
    """Steps for any of a program's stages. A stage with none keeps the default rules.

    >>> schedule = Schedule()
    >>> c = schedule["c"]
    >>> jo, ji = c.split("j", 16)
    >>> _ = c.reorder("i", jo, "k", ji).vectorize(ji)
    >>> print(schedule)
    schedule {
      c.split(j, 16) -> jo, ji
      c.reorder(i, jo, k, ji)
      c.vectorize(ji)
    }
    """

    def __init__(self) -> None:
        self._steps: list[str] = []
        self._made: set[str] = set()

    def __getitem__(self, stage: str) -> Stage:
        """The stage of this name. `raddle show --stage graph` lists them."""
        return Stage(self, _word(stage))

    def __str__(self) -> str:
        """The text of a schedule file."""
        return "schedule {\n" + "".join(f"  {step}\n" for step in self._steps) + "}"

    __repr__ = __str__


def _word(given: object) -> str:
    """One argument of a step. It can never be more than that."""
    if isinstance(given, Stage):
        return given.name
    if isinstance(given, str) and _NAME.fullmatch(given):
        return given
    if hasattr(given, "__index__"):
        return str(operator.index(given))
    raise UsageError(f"{given!r} is neither a name, such as 'i' or 'first.k', nor a whole number")


def _own(loop: str) -> str:
    return _word(loop).rpartition(".")[2]


class Stage:
    """Adds steps for one stage to a schedule. Loops are given by name.

    A step that makes loops returns their names, and one that makes a stage returns that. The
    others return this stage, so that they can be chained.
    """

    def __init__(self, schedule: Schedule, name: str) -> None:
        self._schedule = schedule
        self.name = name

    def __repr__(self) -> str:
        return f"<raddle.Stage {self.name}>"

    def _add(self, step: str, *arguments: object, names: tuple[str, ...] = ()) -> Stage:
        words = (_word(each) for each in arguments if each is not None)
        results = " -> " + ", ".join(map(_word, names)) if names else ""
        self._schedule._steps.append(f"{self.name}.{step}({', '.join(words)}){results}")
        return self

    def _loops(self, step: str, loop: str, *rest: object, names: tuple[str, ...]) -> list[str]:
        self._add(step, loop, *rest, names=names)
        segment = loop.removesuffix(_own(loop))
        return [name if "." in name else segment + name for name in names]

    def _stage(self, step: str, *arguments: object, name: str | None, default: str) -> Stage:
        if name is None:
            name = default
            while name in self._schedule._made:
                name += "_"
        self._add(step, *arguments, names=(name,))
        self._schedule._made.add(name)
        return self._schedule[name]

    def split(
        self, loop: str, factor: int, *, names: tuple[str, str] | None = None
    ) -> tuple[str, str]:
        """An outer loop, and an inner one of `factor` iterations. That need not divide."""
        names = names or (_own(loop) + "o", _own(loop) + "i")
        outer, inner = self._loops("split", loop, factor, names=names)
        return outer, inner

    def fuse(self, first: str, *others: str, name: str | None = None) -> str:
        """One loop for directly nested ones."""
        name = name or "".join(map(_own, (first, *others)))
        return self._loops("fuse", first, *others, names=(name,))[0]

    def cut(
        self, loop: str, at: int, *, names: tuple[str, str] = ("first", "second")
    ) -> tuple[str, str]:
        """A loop of `at` iterations, and one of the rest. A loop `k` inside becomes `first.k`."""
        first, second = self._loops("cut", loop, at, names=names)
        return first, second

    def reorder(self, *loops: str) -> Stage:
        """Puts these loops in this order, outermost first, in the places that they hold."""
        return self._add("reorder", *loops)

    def vectorize(self, loop: str) -> Stage:
        """Runs the loop in vector lanes."""
        return self._add("vectorize", loop)

    def unroll(self, loop: str, factor: int | None = None) -> Stage:
        """Unrolls all iterations, or `factor` at a time."""
        return self._add("unroll", loop, factor)

    def parallel(self, loop: str) -> Stage:
        """Shares a spatial loop between threads."""
        return self._add("parallel", loop)

    def compute_at(self, host: Stage | str, loop: str) -> Stage:
        """Computes this stage inside a loop of one that it reads, or that reads it."""
        return self._add("compute_at", host, loop)

    def store_at(self, host: Stage | str, loop: str) -> Stage:
        """Stores it further out than it is computed, so that no element is computed twice."""
        return self._add("store_at", host, loop)

    def fold(self, axis: str, length: int) -> Stage:
        """Keeps only so many positions of an axis at a time."""
        return self._add("fold", axis, length)

    def precompute(self) -> Stage:
        """Gives the parts of a reduction's term that many points share stages of their own."""
        return self._add("precompute")

    def factor(self) -> Stage:
        """Makes a product of dequantised tensors one of integers, with the scales outside."""
        return self._add("factor")

    def narrow(self, instruction: str, axis: str | None = None) -> Stage:
        """Gives an integer product's operands the types that a dot product takes."""
        return self._add("narrow", instruction, *([] if axis is None else [axis]))

    def round_up(self, *units: int) -> Stage:
        """Makes each axis of a product a multiple of its unit."""
        return self._add("round_up", *units)

    def stream(self, block: int) -> Stage:
        """Takes a sum that a softmax weights so many terms at a time."""
        return self._add("stream", block)

    def quantize(self) -> Stage:
        """Rounds an f32 product's operands to 16 bits, which needs `precision="fast"`."""
        return self._add("quantize")

    def inline(self) -> Stage:
        """Puts this stage's expression into its readers."""
        return self._add("inline")

    def accumulate(self, loop: str) -> Stage:
        """Keeps the results of one iteration in a dense buffer."""
        return self._add("accumulate", loop)

    def pack(
        self, tensor: Stage | str, loop: str | None = None, *, name: str | None = None
    ) -> Stage:
        """A copy of what one iteration reads of the tensor or, with no loop, of all of it."""
        return self._stage("pack", tensor, loop, name=name, default=f"{_word(tensor)}_packed")

    def rfactor(self, loop: str, *, name: str | None = None) -> Stage:
        """A stage of partial results, in which this reduction loop is spatial."""
        return self._stage("rfactor", loop, name=name, default=f"{self.name}_partial")

    def merge(self, *others: Stage | str, name: str | None = None) -> Stage:
        """One product for several that share an operand."""
        return self._stage("merge", *others, name=name, default=f"{self.name}_merged")

    def layout(self, *dimensions: str) -> Stage:
        """The dimensions of the stage's storage, such as `"j / 16", "i", "j % 16"`."""
        for each in dimensions:
            if not isinstance(each, str) or not _DIMENSION.fullmatch(each):
                raise UsageError(f"{each!r} is no dimension, such as 'i', 'j / 16' or 'j % 16'")
        self._schedule._steps.append(f"{self.name}.layout({', '.join(dimensions)})")
        return self

    def pad(self, axis: str, before: int, after: int) -> Stage:
        """Puts unused elements around each run of the axis."""
        return self._add("pad", axis, before, after)

    def prefetch(self, tensor: Stage | str, loop: str, ahead: int) -> Stage:
        """Fetches what a later iteration will use of the tensor."""
        return self._add("prefetch", tensor, loop, ahead)

    def winograd(self, tile: int) -> Stage:
        """Rewrites a 3x3 convolution with Winograd's algorithm, for a tile of 2, 4 or 6."""
        return self._add("winograd", tile)

    def time_tile(self, depth: int, front: int, *tiles: int) -> Stage:
        """Takes `depth` steps of a stencil's time loop at a time."""
        return self._add("time_tile", depth, front, *tiles)

    def bind(self, loop: str, index: str) -> Stage:
        """On a GPU, runs the loop on an index such as "block.x" or "thread.y"."""
        return self._add("bind", loop, index)

    def store_in(self, space: str) -> Stage:
        """On a GPU, keeps the stage in "shared" or "local" memory."""
        return self._add("store_in", space)

    def swizzle(self, span: int) -> Stage:
        """On a GPU, keeps the stage in shared memory, swizzled over 32, 64 or 128 bytes."""
        return self._add("swizzle", span)

    def tma(self) -> Stage:
        """On a GPU, has the copy engine run this stage."""
        return self._add("tma")

    def pipeline(self, loop: str, buffers: int) -> Stage:
        """On a GPU, fills the loop's shared tiles ahead."""
        return self._add("pipeline", loop, buffers)

    def specialize(self) -> Stage:
        """On a GPU, gives the kernel's bulk loads a warp of their own."""
        return self._add("specialize")

    def persist(self, blocks: int) -> Stage:
        """On a GPU, has so many blocks on each multiprocessor take all the tiles in turn."""
        return self._add("persist", blocks)

    def tensorize(self, loop: str, instruction: str) -> Stage:
        """Makes the loop one instruction, such as "dot_i16", or "wgmma" on a GPU."""
        return self._add("tensorize", loop, instruction)
