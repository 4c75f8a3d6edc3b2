"""Runs one phase of an operator on its functions' data.

Steps that have the same statements run as one kernel with a loop. Where a function's times are used
in a way that a loop cannot carry, each step is a run of its own.
"""

import itertools
import sys
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy
from numpy.typing import NDArray

from raddle import _native
from raddle._errors import InputError
from raddle._program import Choices, program_of
from raddle.devito._arguments import Arguments, evaluate
from raddle.devito._form import Form, dimensions_in, is_buffered
from raddle.devito._kernel import FeedsBack
from raddle.devito._nest import Phase, Statement, accesses_in
from raddle.devito._translation import Port, Program, Translation

# Of one run. With more, a table of all sources in all steps could pass the limit on a stage's size.
_MAX_STEPS = 1 << 16


class Runner:
    def __init__(self, phase: Phase, phases: list[Phase]) -> None:
        self.phase, self.time = phase, phase.time and phase.time.dim.root
        others = (own for each in phases if each is not phase for own in each.statements)
        self.shared = {access.function for own in others for access in own.accesses()}
        guards = {guard for own in phase.statements for guard in own.guards}
        self.time_guards = [own for own in guards if self._is_of_time(own)]
        self.forms: dict[Hashable, Form] = {}
        self.programs: dict[Hashable, Program | None] = {}
        self.models: dict[tuple[str, int | None], _native.Model] = {}

    def _is_of_time(self, guard: Any) -> bool:
        """Whether the step decides it, for all points alike."""
        defined = {own.target for own in self.phase.statements}
        is_plain = not any(accesses_in(guard)) and not guard.free_symbols & defined
        return is_plain and all(own.root is self.time for own in dimensions_in(guard))

    def run(self, arguments: Arguments) -> None:
        for launch in self.launches(arguments, _MAX_STEPS):
            key = launch.program.text, arguments.threads
            if key not in self.models:
                dims = {"N": (1, _MAX_STEPS)} if launch.form.has_loop else {}
                choices = Choices(dims, threads=arguments.threads, flushes=True)
                self.models[key] = _native.compile(program_of(key[0]), choices)
            places = launch.outputs()
            dense = {name: own for name, own in places.items() if own.flags.c_contiguous}
            outputs = self.models[key].run(launch.inputs(), out=dense)
            for name in places.keys() - dense.keys():
                np.copyto(places[name], outputs[name])

    def launches(self, arguments: Arguments, most_steps: int = sys.maxsize) -> Iterator["Launch"]:
        times, values = range(1), dict(arguments.values)
        if self.time is not None:
            ends = self.phase.time.symbolic_min, self.phase.time.symbolic_max
            first, last = (int(evaluate(own, values)) for own in ends)
            times = range(first, last + 1)[:: self.phase.direction]

        def at(time: int) -> dict[str, Any]:
            return values if self.time is None else {**values, self.time.name: time}

        def truths(time: int) -> tuple[bool, ...]:
            return tuple(bool(evaluate(own, at(time))) for own in self.time_guards)

        def runs(form: Form, group: list[int]) -> Iterator[Launch]:
            length = most_steps if form.has_loop else 1
            for steps in (group[first : first + length] for first in range(0, len(group), length)):
                now = replace(arguments, values=at(steps[0]))
                if program := self._program(form, now):
                    yield Launch(program, form, steps, now)

        if not times or not self._can_wait(at(times[0])):
            for holding, group in itertools.groupby(times, truths):
                yield from runs(self._form(holding), list(group))
            return
        # A snapshot is taken after its step, so that only it, and no step, is a run of its own.
        steps = []
        for time in times:
            steps.append(time)
            holding = truths(time)
            if any(holding) or time == times[-1]:
                yield from runs(self._form((False,) * len(holding)), steps)
                yield from runs(self._form(holding, only_guarded=True), [time])
                steps = []

    def _is_guarded(self, statement: Statement) -> bool:
        return any(own in self.time_guards for own in statement.guards)

    def _can_wait(self, values: dict[str, Any]) -> bool:
        """Whether what only some steps do gives the same results after the rest of the step."""

        def cells(access: Any) -> tuple[Any, Any]:
            first = access.indices[0]
            return access.function, evaluate(first, values) if is_buffered(first) else None

        all_of_them = self.phase.statements
        guarded = [own for own in all_of_them if self._is_guarded(own)]
        others = [own for own in all_of_them if not self._is_guarded(own) and not _is_scalar(own)]
        if not guarded:
            return False
        used = {each.function for own in others for each in own.accesses()}
        defined = {own.target for own in others}
        for own in guarded:
            later = (
                each.target for each in all_of_them[all_of_them.index(own) :] if each in others
            )
            written = [cells(each) for each in later if each.is_Indexed]
            for function, slot in map(cells, own.accesses()):
                if any(
                    each[0] is function and (each[1] == slot or None in (each[1], slot))
                    for each in written
                ):
                    return False
            symbols = set().union(
                *(sympy.sympify(each).free_symbols for each in (own.target, own.value, *own.guards))
            )
            if own.target.function in used or symbols & defined:
                return False
        return True

    def _form(self, holding: tuple[bool, ...], only_guarded: bool = False) -> Form:
        if (holding, only_guarded) not in self.forms:
            truths = dict(zip(self.time_guards, holding, strict=True))
            statements = [
                replace(own, guards=tuple(each for each in own.guards if each not in truths))
                for own in self.phase.statements
                if all(truths.get(each, True) for each in own.guards)
                and (not only_guarded or self._is_guarded(own) or _is_scalar(own))
            ]
            form = Form(self.phase, statements, self.shared, may_loop=not only_guarded)
            self.forms[holding, only_guarded] = form
        return self.forms[holding, only_guarded]

    def _program(self, form: Form, arguments: Arguments) -> Program | None:
        """There is one for each set of shapes and bounds, and each way that moments coincide."""
        values, shapes, moments = arguments.values, [], []
        for function, indices in form.uses.items():
            is_saved = bool(indices) and not any(map(is_buffered, indices))
            shapes.append(arguments.shape(function)[is_saved:])
            moments += [(function, evaluate(own, values)) for own in indices if not form.has_loop]
        bounds = {name: own for name, own in values.items() if self._is_bound(name, own)}
        key = (form, *map(moments.index, moments), *bounds.items(), *shapes)
        if key not in self.programs:
            try:
                self.programs[key] = Translation(form, bounds, arguments).program(defers=True)
            except FeedsBack:
                self.programs[key] = Translation(form, bounds, arguments).program(defers=False)
        return self.programs[key]

    def _is_bound(self, name: str, value: Any) -> bool:
        """Whether it is an end or a size of a dimension of space, which a kernel has built in."""
        stem, _, role = name.rpartition("_")
        is_of_time = self.time is not None and stem == self.time.name
        is_end = role in ("m", "M", "size") or role.startswith(("ltkn", "rtkn"))
        return is_end and not is_of_time and isinstance(value, int | np.integer)


def _is_scalar(statement: Statement) -> bool:
    """Whether it defines a number that no array goes into."""
    return not statement.loops and not any(statement.accesses())


class Launch(NamedTuple):
    """One run of a kernel, and the parts of the functions' data that it reads and writes."""

    program: Program
    form: Form
    steps: list[int]
    arguments: Arguments

    def inputs(self) -> dict[str, NDArray[Any]]:
        found = {name: self._view(own, self.steps[0]) for name, own in self.program.ports.items()}
        for name, own in self.program.scalars.items():
            found[name] = np.asarray(self.arguments.values[own.name], own.dtype)
        if self.form.has_loop:
            found["steps"] = np.empty((len(self.steps), 0), "u1")
        return found

    def outputs(self) -> dict[str, NDArray[Any]]:
        found, direction = {}, self.form.direction
        for name, result in self.program.results.items():
            port = self.program.ports[name]
            place = self._view(port, self.steps[-1] + direction)
            found[result] = place[::direction] if port.kind == "window" else place
        return found

    def _view(self, port: Port, time: int) -> NDArray[Any]:
        array = self.arguments.array(port.function)
        match port.kind:
            case "slot":
                return array[(time + port.place) % len(array), ...]
            case "window":
                first, last = min(self.steps) + port.place[0], max(self.steps) + port.place[1]
            case "moment":
                first = last = int(evaluate(port.place, self.arguments.values))
            case _:
                return array
        if first < 0 or last >= len(array):
            raise InputError(f"`{port.function.name}` has no times {first} to {last}")
        return array[first : last + 1] if port.kind == "window" else array[first, ...]
