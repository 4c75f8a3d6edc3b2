"""Compiles an ONNX model for any size, with the first inputs as an example.

What the compiler must assume of the sizes, it assumes as in the example. Inputs that break such a
guard get another version.
"""

import os
import threading
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from raddle import _native
from raddle._errors import CompileError, CompileWarning, InputError
from raddle._program import Choices, Program

_MOST_VARIANTS = 8
# So many compiles show that the model's sizes cannot stay open.
_COMPILES_BEFORE_WARNING = 4

Arrays = Mapping[str, Any]


class Input(NamedTuple):
    # Each axis is a size, or the name of a dimension. None leaves even the rank unknown.
    shape: list[int | str] | None
    has_default: bool
    # A sequence, whose elements are inputs of their own, or an optional.
    may_be_absent: bool

    @property
    def is_optional(self) -> bool:
        return self.has_default or self.may_be_absent


class _Variant(NamedTuple):
    names: frozenset[str]
    model: _native.Model


class Variants:
    def __init__(self, program: Program, inputs: Mapping[str, Input], choices: Choices) -> None:
        self._inputs, self._choices = inputs, choices
        # The most recently needed comes first. It is replaced whole, so runs need no lock.
        self._variants: list[_Variant] = []
        self._compiles = 0
        # A forked process must not wait for a lock that its parent held.
        self._locks: dict[int, threading.RLock] = {}
        # A snapshot is taken for ONNX whatever its file is called.
        is_misnamed = isinstance(program, Path) and program.suffix.lower() != ".onnx"
        if is_misnamed:
            self._program = _native.snapshot(program, choices.db)
        self._compile_if_fixed(self._program if is_misnamed else program)
        # Only otherwise can a run call for a compile.
        self._is_final = any(not own.model._has_sizes for own in self._variants)
        self._is_final &= not any(each.is_optional for each in inputs.values())
        if not (is_misnamed or self._is_final):
            self._program = _native.snapshot(program, choices.db)

    def _compile_if_fixed(self, program: Program | _native.Snapshot) -> None:
        needed = {name: each.shape for name, each in self._inputs.items() if not each.is_optional}
        is_open = any(shape is None or str in map(type, shape) for shape in needed.values())
        if is_open or any(each.may_be_absent for each in self._inputs.values()):
            return
        try:
            self._variants = [_Variant(frozenset(needed), _native.compile(program, self._choices))]
        except CompileError as error:
            # Then a shape depends on the values of an input, which the first run will bring.
            if not error._needs_input:
                raise

    def run(self, arrays: Arrays, **placing: Any) -> dict[str, Any]:
        tried: list[_Variant] = []
        computed: dict[str, int] = {}
        examples: list[dict[str, int]] = []
        while True:
            for variant in self._variants:
                if arrays.keys() != variant.names or variant in tried:
                    continue
                try:
                    results = variant.model.run(arrays, **placing)
                except InputError as error:
                    self._check(arrays)
                    if error._unsuited is None or self._is_final:
                        raise
                    computed.update(error._unsuited)
                    # It was compiled for just these inputs, so no other version would do better.
                    if computed in examples:
                        raise
                    tried.append(variant)
                else:
                    if variant is not self._variants[0]:
                        self._put_first(variant)
                    return results
            self._check(arrays)
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                if all(own in tried for own in self._variants if arrays.keys() == own.names):
                    examples.append(dict(computed))
                    self._compile(arrays, computed)

    def _put_first(self, variant: _Variant) -> None:
        others = (each for each in self._variants if each is not variant)
        self._variants = [variant, *others][:_MOST_VARIANTS]

    def _check(self, arrays: Arrays) -> None:
        """Refuses what the model's own declarations do."""
        needed = [name for name, each in self._inputs.items() if not each.is_optional]
        lists = tuple(f"{name}." for name, each in self._inputs.items() if each.may_be_absent)
        arrays = {name: each for name, each in arrays.items() if not name.startswith(lists)}
        for name in [*arrays, *needed]:
            if name not in self._inputs or name not in arrays:
                fault = "is not an input" if name in arrays else "has no value"
                raise InputError(f"`{name}` {fault}; the model takes `{'`, `'.join(needed)}`")
        for name, array in arrays.items():
            if (shape := self._inputs[name].shape) is None:
                continue
            pairs = zip(shape, array.shape, strict=False)
            if len(shape) != array.ndim or any(isinstance(a, int) and a != b for a, b in pairs):
                raise InputError(
                    f"input `{name}` must have the shape {shape}, not {list(array.shape)}"
                )

    def _compile(self, arrays: Arrays, computed: Mapping[str, int]) -> None:
        # Tuning records are for fixed sizes, so the first inputs then get code of their own.
        is_tuned = self._choices.db is not None and not self._variants
        arrays = {n: own.numpy() if hasattr(own, "numpy") else own for n, own in arrays.items()}
        choices = replace(self._choices, inputs=arrays, example=None if is_tuned else computed)
        self._put_first(_Variant(frozenset(arrays), _native.compile(self._program, choices)))
        self._compiles += 1
        if self._compiles == _COMPILES_BEFORE_WARNING:
            warnings.warn(
                f"this model has been compiled {self._compiles} times, since what it computes "
                f"depends on its sizes or on an input's values, and the last {_MOST_VARIANTS} "
                "versions stay loaded; pad or resize the inputs to a few sizes",
                CompileWarning,
                stacklevel=5,
            )
