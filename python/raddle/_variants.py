"""Compiles an ONNX model for the shapes that it meets, as few times as it can.

The first shapes get code of their own, which is the fastest. A dimension that is then seen to vary
gets a range, far wider than the sizes so far.
"""

import os
import threading
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from raddle import _native
from raddle._errors import CompileError, CompileWarning, InputError
from raddle._program import Choices, Program

_MOST_VARIANTS = 8
_MOST_REMEMBERED_SHAPES = 4096
# Where ranges end at first: for a leading axis, which is usually a batch, and for the others.
_FIRST_BATCH, _FIRST_LENGTH = 32, 512
_GROWTH = 4

Ranges = dict[str, tuple[int, int]]


class Input(NamedTuple):
    # Each axis is a size, or the name of a dimension. None leaves even the rank unknown.
    shape: list[int | str] | None
    is_optional: bool


@dataclass
class _Variant:
    ranges: Ranges
    # Whatever else it was compiled for.
    rest: Hashable
    model: _native.Model

    def covers(self, ranges: Ranges, rest: Hashable) -> bool:
        return rest == self.rest and all(
            self.ranges[name][0] <= least and most <= self.ranges[name][1]
            for name, (least, most) in ranges.items()
        )


class Variants:
    def __init__(self, program: Program, inputs: Mapping[str, Input], choices: Choices) -> None:
        self._inputs, self._choices = inputs, choices
        self._batches = {each.shape[0] for each in inputs.values() if each.shape}
        # The least recently needed comes first.
        self._variants: list[_Variant] = []
        self._by_shapes: dict[Hashable, _native.Model] = {}
        self._seen: dict[str, tuple[int, int]] = {}
        self._shaping: set[str] = set()
        self._has_warned = False
        # A forked process must not wait for a lock that its parent held.
        self._locks: dict[int, threading.RLock] = {}
        # A snapshot is taken for ONNX whatever its file is called.
        is_misnamed = isinstance(program, Path) and program.suffix.lower() != ".onnx"
        if is_misnamed:
            self._program = _native.snapshot(program, choices.db)
        is_fixed = self._compile_if_fixed(self._program if is_misnamed else program)
        # Only otherwise can a run call for a compile.
        is_final = is_fixed and not any(each.is_optional for each in inputs.values())
        if not (is_misnamed or is_final):
            self._program = _native.snapshot(program, choices.db)

    def _compile_if_fixed(self, program: Program | _native.Snapshot) -> bool:
        needed = {name: each.shape for name, each in self._inputs.items() if not each.is_optional}
        if any(shape is None or str in map(type, shape) for shape in needed.values()):
            return False
        try:
            model = _native.compile(program, self._choices)
        except CompileError as error:
            # Then a shape depends on the values of an input, which the first run will bring.
            if not error._needs_input:
                raise
            return False
        self._variants.append(_Variant({}, frozenset((name, None) for name in needed), model))
        return True

    def model_for(self, arrays: Mapping[str, Any]) -> _native.Model:
        shapes = (*arrays, *[each.shape for each in arrays.values()])
        model = self._by_shapes.get(shapes)
        if model is None:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                model = self._find_or_compile(arrays)
                if len(self._by_shapes) >= _MOST_REMEMBERED_SHAPES:
                    self._by_shapes.clear()
                if not self._shaping:
                    self._by_shapes[shapes] = model
        return model

    def _find_or_compile(self, arrays: Mapping[str, Any]) -> _native.Model:
        sizes = self._sizes(arrays)
        rest = self._rest(arrays, sizes)
        variant = next((each for each in self._variants if each.covers(sizes, rest)), None)
        if variant is None:
            variant = self._compile(sizes, arrays)
            self._by_shapes.clear()
        kept = [each for each in self._variants if not variant.covers(each.ranges, each.rest)]
        self._variants = [*kept, variant][-_MOST_VARIANTS:]
        return variant.model

    def _sizes(self, arrays: Mapping[str, Any]) -> Ranges:
        """The dimensions' sizes in these inputs. A name that has two is left out."""
        needed = [name for name, each in self._inputs.items() if not each.is_optional]
        for name in [*arrays, *needed]:
            if name not in self._inputs or name not in arrays:
                fault = "is not an input" if name in arrays else "has no value"
                raise InputError(f"`{name}` {fault}; the model takes `{'`, `'.join(needed)}`")
        sizes: Ranges = {}
        loose = set()
        for name, array in arrays.items():
            if (shape := self._inputs[name].shape) is None:
                continue
            pairs = list(zip(shape, array.shape, strict=False))
            if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
                raise InputError(
                    f"input `{name}` must have the shape {shape}, not {list(array.shape)}"
                )
            for axis, size in pairs:
                if isinstance(axis, str) and sizes.setdefault(axis, (size, size))[0] != size:
                    loose.add(axis)
        return {name: own for name, own in sizes.items() if name not in loose}

    def _rest(self, arrays: Mapping[str, Any], sizes: Ranges) -> Hashable:
        def particulars(name: str, array: Any) -> Hashable:
            if name in self._shaping:
                return array.shape, array.tobytes()
            if (shape := self._inputs[name].shape) is None:
                return array.shape
            pairs = enumerate(zip(shape, array.shape, strict=True))
            return (
                tuple((n, b) for n, (a, b) in pairs if isinstance(a, str) and a not in sizes)
                or None
            )

        return frozenset((name, particulars(name, array)) for name, array in arrays.items())

    def _compile(self, sizes: Ranges, arrays: Mapping[str, Any]) -> _Variant:
        fixed = replace(self._choices, dims=sizes, inputs=arrays)
        self._shaping.update(_native.shaping_inputs(self._program, fixed))
        ranges, varied = dict(sizes), []
        for name, (size, _) in sizes.items():
            least, most = self._seen.get(name, (size, size))
            self._seen[name] = min(least, size), max(most, size)
            if size > 0 and (least, most) != (size, size):
                varied.append(name)
                ranges[name] = self._widest(name, replace(fixed, dims=ranges))
        try:
            model = _native.compile(self._program, replace(fixed, dims=ranges))
        except CompileError:
            if ranges == sizes:
                raise
            ranges, model = sizes, _native.compile(self._program, fixed)
        stuck = [name for name in varied if ranges[name] == sizes[name]]
        self._warn(stuck or (sorted(self._shaping) if self._variants else []))
        return _Variant(ranges, self._rest(arrays, sizes), model)

    def _widest(self, name: str, choices: Choices) -> tuple[int, int]:
        """The widest range, around a dimension's present size, that the model has a meaning for."""

        def allows(least: int, most: int) -> bool:
            try:
                dims = {**choices.dims, name: (least, most)}
                _native.shaping_inputs(self._program, replace(choices, dims=dims))
            except CompileError:
                return False
            return True

        def furthest(allowed: int, wanted: int, other_end: int) -> int:
            if allows(*sorted((wanted, other_end))):
                return wanted
            # Most dimensions that are refused at all are refused any range.
            middle = allowed + (1 if wanted > allowed else -1)
            while abs(wanted - allowed) > 1:
                is_allowed = allows(*sorted((middle, other_end)))
                allowed, wanted = (middle, wanted) if is_allowed else (allowed, middle)
                middle = (allowed + wanted) // 2
            return allowed

        size, most = choices.dims[name][0], _FIRST_BATCH if name in self._batches else _FIRST_LENGTH
        while most < self._seen[name][1]:
            most *= _GROWTH
        if allows(1, most):
            return 1, most
        most = furthest(size, most, other_end=size)
        return furthest(size, 1, other_end=most), most

    def _warn(self, names: list[str]) -> None:
        if names and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"this model is compiled anew for each value of `{'`, `'.join(names)}`, and the "
                f"last {_MOST_VARIANTS} stay loaded; pad or resize the inputs to a few sizes",
                CompileWarning,
                stacklevel=6,
            )
