"""Runs one phase of an operator on its functions' data.

Steps that have the same statements run as one kernel with a loop. Where a function's times are used
in a way that a loop cannot carry, each step is a run of its own.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import sympy
from devito.symbolics import IntDiv
from numpy.typing import NDArray

import raddle
from raddle.devito._kernel import Kernel, Tensor
from raddle.devito._nest import Phase, Statement, accesses_in, refusal
from raddle.devito._values import Value, type_name, widened


@dataclass
class Arguments:
    """Those of one `apply`, as Devito has completed and checked them."""

    values: Mapping[str, Any]
    threads: int | None
    # The arrays that Devito has made up, by name.
    temporaries: dict[str, NDArray[Any]] = field(default_factory=dict)

    def shape(self, function: Any) -> tuple[int, ...]:
        if function.is_DiscreteFunction:
            return self.array(function).shape
        return tuple(int(evaluate(own, self.values)) for own in function.symbolic_shape)

    def array(self, function: Any) -> NDArray[Any]:
        if function.is_DiscreteFunction:
            found: NDArray[Any] = function._C_as_ndarray(self.values[function.name])
            return found
        if function.name not in self.temporaries:
            self.temporaries[function.name] = np.zeros(self.shape(function), function.dtype)
            if function.initvalue is not None:
                self.temporaries[function.name].flat = list(map(float, sympy.flatten(function.initvalue)))
        return self.temporaries[function.name]


def evaluate(expression: Any, values: Mapping[str, Any]) -> Any:
    """With the symbols that `values` has, and C's division of integers."""
    own = sympy.sympify(expression)
    if own.is_Symbol:
        if getattr(own, "is_Modulo", False):
            return evaluate(own.origin, values) % own.modulo
        value = values.get(own.root.name if getattr(own, "is_Stepping", False) else own.name)
        return sympy.sympify(np.asarray(value).item()) if np.isscalar(value) else own
    if not own.args or own.is_Indexed:
        return own
    parts = [evaluate(each, values) for each in own.args]
    if isinstance(own, IntDiv) and all(each.is_Integer for each in parts):
        return sympy.Integer(int(parts[0] / parts[1]))
    if own.is_Relational:
        return sympy.Rel(*parts, own.rel_op)
    return own.func(*parts)


class _Port(NamedTuple):
    """An array that a kernel takes, and perhaps gives back."""

    function: Any
    # "whole", a "slot" of a buffer, a "window" of saved times, or one "moment".
    kind: str
    # A slot's place after the step's own, a window's least and largest offsets, or a moment's index.
    place: Any
    is_written: bool


class _Program(NamedTuple):
    model: Any
    ports: dict[str, _Port]
    # The name of each output, by that of its port.
    results: dict[str, str]
    scalars: dict[str, Any]


class Runner:
    def __init__(self, phase: Phase, phases: list[Phase]) -> None:
        self.phase, self.time = phase, phase.time and phase.time.dim.root
        others = (own for each in phases if each is not phase for own in each.statements)
        self.shared = {access.function for own in others for access in own.accesses()}
        guards = {guard for own in phase.statements for guard in own.guards}
        self.time_guards = [own for own in guards if self._is_of_time(own)]
        self.programs: dict[Hashable, _Program] = {}
        self.forms: dict[Hashable, tuple[list[Statement], dict[Any, set[Any]], bool]] = {}

    def _is_of_time(self, guard: Any) -> bool:
        """Whether the step decides it, for all points alike."""
        defined = {own.target for own in self.phase.statements}
        is_plain = not any(accesses_in(guard)) and not guard.free_symbols & defined
        dimensions = [own for own in guard.free_symbols if getattr(own, "is_Dimension", False)]
        return is_plain and all(own.root is self.time for own in dimensions)

    def _moves(self, index: Any) -> bool:
        symbols = sympy.sympify(index).free_symbols
        return any(getattr(own, "is_Dimension", False) and own.root is self.time for own in symbols)

    def run(self, arguments: Arguments) -> None:
        times, values = range(1), dict(arguments.values)
        if self.time is not None:
            ends = self.phase.time.symbolic_min, self.phase.time.symbolic_max
            first, last = (int(evaluate(own, values)) for own in ends)
            times = range(first, last + 1)[:: self.phase.direction]

        def at(time: int) -> dict[str, Any]:
            return values if self.time is None else {**values, self.time.name: time}

        def truths(time: int) -> tuple[bool, ...]:
            return tuple(bool(evaluate(own, at(time))) for own in self.time_guards)

        for holding, group in itertools.groupby(times, truths):
            steps, (statements, uses, can_loop) = list(group), self._form(holding)
            for some in [steps] if can_loop else ([own] for own in steps):
                if any(own.target.is_Indexed for own in statements):
                    self._run_steps(holding, some, replace(arguments, values=at(some[0])))

    def _form(self, holding: tuple[bool, ...]) -> tuple[list[Statement], dict[Any, set[Any]], bool]:
        """The statements that run, each array's indices of time, and whether a loop can carry all."""
        if holding not in self.forms:
            truths = dict(zip(self.time_guards, holding, strict=True))
            statements = [
                replace(own, guards=tuple(each for each in own.guards if each not in truths))
                for own in self.phase.statements
                if all(truths.get(each, True) for each in own.guards)
            ]
            accesses = [each for own in statements for each in own.accesses()]
            timed = {own.function for own in accesses if self._moves(own.indices[0])}
            uses: dict[Any, set[Any]] = {own.function: set() for own in accesses}
            for own in accesses:
                uses[own.function].update(own.indices[:1] if own.function in timed else ())
            written = {own.target.function for own in statements}
            can_loop = self.time is not None and all(
                self._kind(indices, function in written) for function, indices in uses.items()
            )
            self.forms[holding] = statements, uses, can_loop
        return self.forms[holding]

    def _offset(self, index: Any) -> Any:
        own = index.origin if getattr(index, "is_Modulo", False) else sympy.sympify(index)
        is_step = [each for each in own.free_symbols if getattr(each, "is_Stepping", False)]
        return own.xreplace(dict.fromkeys(is_step, self.time)) - self.time

    def _kind(self, indices: set[Any], is_written: bool) -> str | None:
        """How a loop carries an array that has these indices of time."""
        if not indices:
            return "whole"
        are_buffered = {getattr(own, "is_Modulo", False) for own in indices}
        if len(are_buffered) > 1 or not all(self._offset(own).is_Integer for own in indices):
            return None
        return "slot" if True in are_buffered else None if is_written and len(indices) > 1 else "window"

    def _run_steps(self, holding: tuple[bool, ...], steps: list[int], arguments: Arguments) -> None:
        _, uses, can_loop = self._form(holding)
        values = arguments.values
        moments = [] if can_loop else [(f, own) for f, all in uses.items() for own in all]
        found = [(f, evaluate(own, values)) for f, own in moments]
        bounds = {name: own for name, own in values.items() if self._is_bound(name, own)}
        shapes = tuple(arguments.shape(f)[bool(indices) and not self._is_buffered(indices) :] for f, indices in uses.items())
        key = (holding, tuple(map(found.index, found)), *bounds.items(), shapes, arguments.threads)
        if key not in self.programs:
            self.programs[key] = _Translation(self, holding, bounds, arguments).program()
        model, ports, results, scalars = self.programs[key]

        def view(port: _Port, time: int) -> NDArray[Any]:
            array = arguments.array(port.function)
            match port.kind:
                case "slot":
                    return array[(time + port.place) % len(array), ...]
                case "window":
                    first, last = min(steps) + port.place[0], max(steps) + port.place[1]
                case "moment":
                    first = last = int(evaluate(port.place, values))
                case _:
                    return array
            if first < 0 or last >= len(array):
                raise raddle.InputError(f"`{port.function.name}` has no times {first} to {last}")
            return array[first : last + 1] if port.kind == "window" else array[first, ...]

        inputs = {name: view(port, steps[0]) for name, port in ports.items()}
        inputs |= {name: np.asarray(values[own.name], own.dtype) for name, own in scalars.items()}
        outputs = model.run(inputs | ({"steps": np.empty((len(steps), 0), "u1")} if can_loop else {}))
        direction = self.phase.direction if can_loop else 1
        for name, result in results.items():
            own = view(ports[name], steps[-1] + direction)
            np.copyto(own[::direction] if ports[name].kind == "window" else own, outputs[result])

    @staticmethod
    def _is_buffered(indices: set[Any]) -> bool:
        return any(getattr(own, "is_Modulo", False) for own in indices)

    def _is_bound(self, name: str, value: Any) -> bool:
        """Whether it is an end or a size of a dimension of space, which is built into the kernel."""
        stem, _, role = name.rpartition("_")
        is_of_time = self.time is not None and stem == self.time.name
        is_end = role in ("m", "M", "size") or role.startswith(("ltkn", "rtkn"))
        return is_end and not is_of_time and isinstance(value, int | np.integer)


class _Translation:
    """The kernel for the steps at which the same guards hold."""

    def __init__(
        self, runner: Runner, holding: tuple[bool, ...], bounds: dict[str, Any], arguments: Arguments
    ) -> None:
        self.runner, self.bounds, self.arguments = runner, bounds, arguments
        self.statements, self.uses, self.has_loop = runner._form(holding)
        self.direction = runner.phase.direction if self.has_loop else 1
        self.ports: dict[str, _Port] = {}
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
        offset, count = int(self.runner._offset(index)), self.arguments.shape(function)[0]
        return offset % count if getattr(index, "is_Modulo", False) else offset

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
        is_counted = self.has_loop and own.name == self.runner.time.name
        return Value(f"({value.text} + i64(t) * ({self.direction}))", "i64") if is_counted else value

    def _port(self, port: _Port, key: Hashable, shape: list[Any]) -> str:
        name = f"{port.function.name}_{len(self.ports)}_given"
        self.ports[name], self.keys[name] = port, key
        self.declared.append(f"{name}: {type_name(port.function.dtype)}[{', '.join(map(str, shape))}]")
        if self.has_loop and (port.kind == "slot" or port.is_written and port.kind == "whole"):
            self.carried[name] = key
            return f"{name}_now"
        return name

    def _tensors(self, function: Any, is_written: bool) -> Iterator[tuple[Hashable, Tensor]]:
        indices, shape = self.uses[function], self.arguments.shape(function)
        blank = Tensor("", type_name(function.dtype), shape[bool(indices) :])
        times = {self._time_of(function, own): own for own in indices}
        kind = self.runner._kind(indices, is_written) if self.has_loop or not indices else "moment"
        is_local = is_written and not function.is_DiscreteFunction and function not in self.runner.shared
        if kind == "whole" and is_local:
            yield (function, None), blank
        elif kind == "window":
            least, most = min(times), max(times)
            port = _Port(function, kind, (least, most), is_written)
            name = self._port(port, (function, least), [f"N + {most - least}", *blank.shape])
            step = "t" if self.direction > 0 else "N - 1 - t"
            for own in times:
                yield (function, own), blank._replace(name=name, time=f"{step} + {own - least}")
        else:
            places = {None: None} if kind == "whole" else times
            for own, place in enumerate(range(shape[0])) if kind == "slot" else places.items():
                name = self._port(_Port(function, str(kind), place, is_written), (function, own), list(blank.shape))
                yield (function, own), blank._replace(name=name)

    def program(self) -> _Program:
        written = {own.target.function for own in self.statements}
        first = dict(each for f in self.uses for each in self._tensors(f, f in written))
        varying = {"t", *(f"{name}_now" for name in self.carried)} if self.has_loop else set()
        kernel = Kernel(first, self._locate, self._symbol, lambda own: evaluate(own, self.bounds), varying)
        kernel.add_all(self.statements)
        last, results = kernel.scope.tensors, {}
        for name, port in self.ports.items():
            key = self.keys[name]
            if port.kind == "slot":
                key = (port.function, (port.place + self.direction) % self.arguments.shape(port.function)[0])
            own = last[key]
            axes = [f"i{axis}" for axis in range(len(own.shape))]
            if name in self.carried:
                kernel.steps.append(f"next {name}_now = {own.name}")
                results |= {name: f"{name}_now"} if port.is_written else {}
            elif own != first[key] and port.kind == "window":
                kernel.steps.append(f"{name}_all[{', '.join(['t', *axes])}] = {own.at(axes)}")
                results[name] = f"{name}_all"
            elif own != first[key]:
                results[name] = own.name
        if not results:
            return _Program(_Nothing(), {}, {}, {})
        lines = kernel.before + kernel.steps
        if self.has_loop:
            starts = [f"{name}_now = {name}" for name in self.carried] or ["unused = 0.0"]
            idle = [] if self.carried else ["next unused = unused"]
            lines = [*kernel.before, f"loop t < N with {', '.join(starts)} {{", *kernel.steps, *idle, "}"]
        heading = f"kernel devito({', '.join(self.declared)}) -> {', '.join(results.values())} {{"
        text, dims = "\n".join([heading, *lines, "}"]), {"N": None} if self.has_loop else None
        model = raddle.compile(text, dims=dims, threads=self.arguments.threads)
        return _Program(model, self.ports, results, self.scalars)


class _Nothing:
    def run(self, _: Any) -> dict[str, Any]:
        return {}
