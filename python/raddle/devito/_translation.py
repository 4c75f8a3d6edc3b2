"""The kernel for some steps of a phase: what it takes, carries and gives."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from raddle.devito._arguments import Arguments, evaluate
from raddle.devito._form import Form, is_buffered
from raddle.devito._kernel import FeedsBack, Kernel, Tensor
from raddle.devito._nest import refusal
from raddle.devito._values import Value, type_name, widened


class Port(NamedTuple):
    """An array that a kernel takes, and perhaps gives back."""

    function: Any
    # "whole", a "slot" of a buffer, a "window" of saved times, or one "moment".
    kind: str
    # A slot's place after the step's, a window's least and largest offsets, or a moment's index.
    place: Any
    is_written: bool


class Program(NamedTuple):
    text: str
    ports: dict[str, Port]
    # The name of each output, by that of its port.
    results: dict[str, str]
    scalars: dict[str, Any]


class Translation:
    """The kernel for the steps at which the same guards hold."""

    def __init__(self, form: Form, bounds: dict[str, Any], arguments: Arguments) -> None:
        self.form, self.bounds, self.arguments = form, bounds, arguments
        self.uses, self.has_loop, self.direction = form.uses, form.has_loop, form.direction
        self.ports: dict[str, Port] = {}
        self.declared = ["steps: u8[N, 0]"] * self.has_loop
        self.scalars: dict[str, Any] = {}
        self.carried: dict[str, Hashable] = {}
        self.keys: dict[str, Hashable] = {}

    def _locate(self, access: Any) -> tuple[Hashable, tuple[Any, ...]]:
        function, indices = access.function, tuple(access.indices)
        if not self.uses[function]:
            return (function, None), indices
        return (function, self._time_of(function, indices[0])), indices[1:]

    def _time_of(self, function: Any, index: Any) -> int:
        if not self.has_loop:
            return int(evaluate(index, self.arguments.values))
        offset, count = int(self.form.offset(index)), self.arguments.shape(function)[0]
        return offset % count if is_buffered(index) else offset

    def _symbol(self, own: Any) -> Value:
        if own.name in self.bounds:
            return Value(f"({self.bounds[own.name]})", "i64")
        if not np.isscalar(self.arguments.values.get(own.name)):
            raise refusal(f"`{own}` as a value")
        name, stored = f"scalar_{own.name}", type_name(own.dtype)
        if name not in self.scalars:
            self.scalars[name] = own
            self.declared.append(f"{name}: {stored}")
        value = widened(f"{name}[]", stored)
        is_counted = self.has_loop and own.name == self.form.time.name
        return (
            Value(f"({value.text} + i64(t) * ({self.direction}))", "i64") if is_counted else value
        )

    def _port(self, port: Port, key: Hashable, shape: list[Any]) -> str:
        name = f"{port.function.name}_{len(self.ports)}_given"
        self.ports[name], self.keys[name] = port, key
        self.declared.append(
            f"{name}: {type_name(port.function.dtype)}[{', '.join(map(str, shape))}]"
        )
        if self.has_loop and (port.kind == "slot" or port.is_written and port.kind == "whole"):
            self.carried[name] = key
            return f"{name}_now"
        return name

    def _tensors(self, function: Any, is_written: bool) -> Iterator[tuple[Hashable, Tensor]]:
        indices, shape = self.uses[function], self.arguments.shape(function)
        blank = Tensor("", type_name(function.dtype), shape[bool(indices) :])
        times = {self._time_of(function, own): own for own in indices}
        kind = self.form.kind(indices, is_written) if self.has_loop or not indices else "moment"
        is_local = (
            is_written and not function.is_DiscreteFunction and function not in self.form.shared
        )
        if kind == "whole" and is_local:
            yield (function, None), blank
        elif kind == "window":
            least, most = min(times), max(times)
            port = Port(function, kind, (least, most), is_written)
            name = self._port(port, (function, least), [f"N + {most - least}", *blank.shape])
            step = "t" if self.direction > 0 else "N - 1 - t"
            for own in times:
                yield (function, own), blank._replace(name=name, time=f"{step} + {own - least}")
        else:
            slots = {own: own for own in range(shape[0])} if kind == "slot" else times
            places: dict[Any, Any] = slots or {None: None}
            for own, place in places.items():
                name = self._port(
                    Port(function, str(kind), place, is_written),
                    (function, own),
                    list(blank.shape),
                )
                yield (function, own), blank._replace(name=name)

    def program(self, defers: bool) -> Program | None:
        """None if it would change nothing."""
        written = {own.target.function for own in self.form.statements}
        first = dict(each for f in self.uses for each in self._tensors(f, f in written))
        carried = {f"{name}_now" for name in self.carried}
        kernel = Kernel(
            first,
            self._locate,
            self._symbol,
            lambda own: evaluate(own, self.bounds),
            carried,
            defers,
        )
        kernel.add_all(self.form.statements)
        last, results = kernel.scope.tensors, {}
        for name, port in self.ports.items():
            key = self.keys[name]
            if port.kind == "slot":
                key = (
                    port.function,
                    (port.place + self.direction) % self.arguments.shape(port.function)[0],
                )
            own = last[key]
            axes = [f"i{axis}" for axis in range(len(own.shape))]
            if own.name in kernel.late:
                if port.kind != "window":
                    raise FeedsBack
                results[name] = own.name
            elif name in self.carried:
                kernel.steps.append(f"next {name}_now = {own.name}")
                results |= {name: f"{name}_now"} if port.is_written else {}
            elif own != first[key] and port.kind == "window":
                kernel.steps.append(f"{name}_all[{', '.join(['t', *axes])}] = {own.at(axes)}")
                results[name] = f"{name}_all"
            elif own != first[key]:
                results[name] = own.name
        if not results:
            return None
        lines = kernel.before + kernel.steps
        if self.has_loop:
            starts = [f"{name}_now = {name}" for name in self.carried] or ["unused = 0.0"]
            idle = [] if self.carried else ["next unused = unused"]
            lines = [
                *kernel.before,
                f"loop t < N with {', '.join(starts)} {{",
                *kernel.steps,
                *idle,
                "}",
                *kernel.after,
            ]
        heading = f"kernel devito({', '.join(self.declared)}) -> {', '.join(results.values())} {{"
        return Program("\n".join([heading, *lines, "}"]), self.ports, results, self.scalars)
