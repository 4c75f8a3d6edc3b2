"""Writes statements as a kernel. Each update of an array gives it a new name."""

import itertools
import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import sympy

from raddle.devito._nest import Statement, refusal
from raddle.devito._values import Value, Writer, cast, type_name, widened

_REDUCERS = {"+": "sum", "min": "minimum", "max": "maximum"}
# Of one receiver. Keeping more for every step would take too much memory.
_MAX_DEFERRED_SAMPLES = 8


class Tensor(NamedTuple):
    """An array, or one time of it, as some statement has left it."""

    name: str
    type: str
    shape: tuple[int, ...]
    # The subscript of its time, in a tensor that holds all times.
    time: str | None = None

    def at(self, subscripts: list[str]) -> str:
        if not self.name:
            return f"{self.type}(0)"
        return f"{self.name}[{', '.join([self.time, *subscripts] if self.time else subscripts)}]"


@dataclass(frozen=True)
class _Scope:
    """What the symbols and the arrays stand for, at one place among the statements."""

    tensors: Mapping[Hashable, Tensor]
    # A scalar is written out at each use, with the arrays as they were at its definition.
    scalars: Mapping[str, tuple[Statement, "_Scope"]] = field(default_factory=dict)
    # The loops whose iterations each have their own sum or temporary, and are its first axes.
    private: Mapping[Hashable, tuple[Any, ...]] = field(default_factory=dict)


class FeedsBack(Exception):
    """What was left until after the loop is needed within it."""


class Kernel:
    """`locate` gives an access's array and its subscripts within that, `symbol` writes one that no
    loop or statement defines, and `number` evaluates a bound.

    Time tiles need a loop of nothing but sweeps, scatters and samples. So what sources add is
    worked out before it and, if it `defers`, what receivers make of their samples after it."""

    def __init__(
        self,
        tensors: Mapping[Hashable, Tensor],
        locate: Callable[[Any], tuple[Hashable, tuple[Any, ...]]],
        symbol: Callable[[Any], Value],
        number: Callable[[Any], Any],
        carried: set[str],
        defers: bool,
    ) -> None:
        self.scope, self.locate, self.symbol, self.number = _Scope(tensors), locate, symbol, number
        self.defers = defers
        # The names that exist only within the loop, and only after it.
        self.inner, self.late = carried, set[str]()
        self.before: list[str] = []
        self.steps: list[str] = []
        self.after: list[str] = []
        self.checks: list[str] = []
        self.count = itertools.count()

    def add_all(self, statements: list[Statement]) -> None:
        summed = {own.target.name for own in statements if own.operation and own.target.is_Symbol}
        for own in statements:
            scope, target = self.scope, own.target
            if target.is_Symbol and target.name not in summed:
                self.scope = replace(scope, scalars={**scope.scalars, target.name: (own, scope)})
                continue
            key, at = self._own_place(target)
            old = scope.tensors.get(key, Tensor("", type_name(target.dtype), ()))
            if key not in scope.private and not old.name or target.is_Symbol and not own.operation:
                used = {each.name for index in at for each in sympy.sympify(index).free_symbols}
                loops = (
                    () if own.operation else tuple(e for e in own.loops if e.dim.name not in used)
                )
                shape = (*(len(self._range(e)) for e in loops), *(old.shape if at else ()))
                self.scope = replace(
                    scope,
                    tensors={**scope.tensors, key: Tensor("", old.type, shape)},
                    private={**scope.private, key: loops},
                )
            self._update(own, *self._place(self.scope, target))

    def _own_place(self, own: Any) -> tuple[Hashable, tuple[Any, ...]]:
        return self.locate(own) if own.is_Indexed else (own.name, ())

    def _place(self, scope: _Scope, own: Any) -> tuple[Hashable, tuple[Any, ...]]:
        key, at = self._own_place(own)
        return key, (
            *(loop.dim - self._range(loop).start for loop in scope.private.get(key, ())),
            *at,
        )

    def _range(self, loop: Any) -> range:
        ends = [self.number(own) for own in (loop.symbolic_min, loop.symbolic_max)]
        if not all(own.is_Integer for own in ends):
            raise refusal(f"bounds of `{loop.dim}` that depend on data or on another dimension")
        return range(int(ends[0]), int(ends[1]) + 1)

    def _define(self, stem: str, axes: list[str], body: str, is_sparse: bool = False) -> Tensor:
        """Before, in or after the loop, as its body allows. The result has no type or shape."""
        name, used = f"{stem}_{next(self.count)}", set(re.findall(r"\w+", body))
        is_inner, is_late, is_timed = used & self.inner, used & self.late, "t" in used
        if is_inner and is_late:
            raise FeedsBack
        if is_inner or (is_timed and not is_late and not is_sparse):
            self.inner.add(name)
            self.steps.append(f"{name}[{', '.join(axes)}] = {body}")
            return Tensor(name, "", ())
        self.late.update([name] if is_late else [])
        lines = self.after if is_late else self.before
        lines.append(f"{name}[{', '.join(['t < N'] * is_timed + axes)}] = {body}")
        return Tensor(name, "", (), "t" if is_timed else None)

    def _sampled(self, tensor: Tensor, subscripts: list[str], axes: list[str]) -> str:
        """A read at positions from data, which the loop collects at each point of `axes`."""
        at = [own.split()[0] for own in axes]
        places = []
        for text, size in zip(subscripts, tensor.shape, strict=True):
            # With only the axes that it uses, one test rules out all the samples that share it.
            used = [own for own in axes if re.search(rf"\b{own.split()[0]}\b", text)]
            place = self._define("place", used, f"min(max({text}, 0), {size - 1})")
            places.append(place.at([own.split()[0] for own in used]))
        if any(own.partition("[")[0] in self.late for own in places):
            raise FeedsBack
        name = f"sample_{next(self.count)}"
        self.steps.append(f"{name}[{', '.join(['t', *axes])}] = {tensor.at(places)}")
        self.late.add(name)
        return Tensor(name, "", (), "t").at(at)

    def _writer(
        self,
        scope: _Scope,
        indices: Mapping[str, str],
        real: str,
        guard: str = "",
        samples: Sequence[str] = (),
    ) -> Writer:
        """Where `guard` fails, a position from data may be out of range, and is not used. `samples`
        are the axes of any reads to defer."""

        def subscript(own: Any) -> str:
            text, kind = writer.write(own)
            if kind != "i64":
                raise refusal(f"the index `{own}`, which is no integer")
            return text

        def guarded(text: str) -> str:
            is_looked_up = "[" in text or "i64" in text
            return f"if {guard} then {text} else 0" if guard and is_looked_up else text

        def leaf(own: Any) -> Value:
            if own.is_Indexed or own.name in scope.private:
                key, at = self._place(scope, own)
                tensor = scope.tensors[key]
                texts = list(map(subscript, at))
                is_sample = samples and guard and any("[" in each for each in texts)
                if is_sample and tensor.name in self.inner:
                    # Samples are clamped, so the guard looks up the true positions to check them.
                    for text, size in zip(texts, tensor.shape, strict=True):
                        exists = self._define("exists", [f"i < {size}"], "true")
                        self.checks.append(exists.at([guarded(text)]))
                    return widened(self._sampled(tensor, texts, list(samples)), tensor.type)
                return widened(tensor.at(list(map(guarded, texts))), tensor.type)
            if own.name in indices:
                return Value(indices[own.name], "i64")
            if own.name in scope.scalars:
                statement, then = scope.scalars[own.name]
                stored = type_name(statement.target.dtype)
                value = self._writer(then, indices, real, guard, samples).write(statement.value)
                if stored.startswith("f") or value.type != "i64":
                    value = widened(
                        value.text if value.type == stored else f"{stored}({value.text})", stored
                    )
                return value
            return self.symbol(own)

        writer = Writer(leaf, real)
        return writer

    def _guarded(
        self, own: Statement, indices: Mapping[str, str], stored: str, samples: Sequence[str] = ()
    ) -> tuple[str, Writer]:
        real = stored if stored.startswith("f") else "f32"
        guard = " and ".join(map(self._writer(self.scope, indices, real).truth, own.guards))
        return guard, self._writer(self.scope, indices, real, guard, samples)

    def _is_steady(self, text: str) -> bool:
        return not set(re.findall(r"\w+", text)) & {"t", *self.inner, *self.late}

    def _weighted(self, value: Any, writer: Writer, guard: str, axes: list[str]) -> Value:
        """At sparse points. The factors that no step changes are multiplied once."""
        value = sympy.sympify(value)
        if value.is_Symbol and value.name in self.scope.scalars:
            statement, then = self.scope.scalars[value.name]
            if then.tensors == self.scope.tensors and type_name(value.dtype) == writer.real:
                value = sympy.sympify(statement.value)
        factors = [(own, writer.write(own)) for own in sympy.Mul.make_args(value)]
        steady = [own for own, written in factors if self._is_steady(written.text)]
        parts = [written for own, written in factors if own not in steady]
        if steady:
            weight = writer.product(steady)
            if parts and self._is_steady(guard) and weight.type.startswith("f"):
                stored = self._define("weight", axes, f"if {guard} then {weight.text} else 0")
                weight = Value(stored.at([own.split()[0] for own in axes]), weight.type)
            parts.insert(0, weight)
        return writer.joined(" * ", parts)

    def _stored_guard(self, guard: str, axes: list[str]) -> str:
        guard, self.checks = " and ".join([guard, *self.checks]), []
        if not self._is_steady(guard):
            return guard
        return self._define("inside", axes, guard).at([own.split()[0] for own in axes])

    def _update(self, own: Statement, key: Hashable, subscripts: tuple[Any, ...]) -> None:
        old, ranges = (
            self.scope.tensors[key],
            {loop.dim.name: self._range(loop) for loop in own.loops},
        )
        if not all(ranges.values()):
            return
        names = [f"i{axis}" for axis in range(len(old.shape))]
        axes = [f"{name} < {size}" for name, size in zip(names, old.shape, strict=True)]
        box = self._box(ranges, subscripts, old.shape)
        if box is None:
            body = self._scattered(own, ranges, subscripts, old, names)
        else:
            body = self._within(own, ranges, *box, old.at(names), old.type, axes)
        new = self._define("updated", axes, body)._replace(type=old.type, shape=old.shape)
        self.scope = replace(self.scope, tensors={**self.scope.tensors, key: new})

    def _box(
        self, ranges: Mapping[str, range], subscripts: tuple[Any, ...], shape: tuple[int, ...]
    ) -> tuple[dict[str, str], list[str]] | None:
        """If each subscript is a number or a shifted dimension: each such dimension in terms of the
        array's axes, and the conditions for being written."""
        indices, inside = {}, []
        for axis, (subscript, size) in enumerate(zip(subscripts, shape, strict=True)):
            shift, rest = self.number(subscript).as_coeff_Add()
            if rest.is_Symbol and rest.name in ranges and rest.name not in indices:
                indices[rest.name], own = f"(i{axis} - ({shift}))", ranges[rest.name]
            elif rest == 0:
                own = range(1)
            else:
                return None
            first, end = own.start + int(shift), own.stop + int(shift)
            if first < 0 or end > size:
                raise refusal(f"writing `{subscript}` outside an axis of {size} points")
            inside += [f"i{axis} >= {first}"] * (first > 0) + [f"i{axis} < {end}"] * (end < size)
        return indices, inside

    def _within(
        self,
        own: Statement,
        ranges: Mapping[str, range],
        indices: dict[str, str],
        inside: list[str],
        old: str,
        stored: str,
        axes: list[str],
    ) -> str:
        others = {name: each for name, each in ranges.items() if name not in indices}
        reduced = [f"r{n} < {len(each)}" for n, each in enumerate(others.values())]
        if not own.operation and any(len(each) > 1 for each in others.values()):
            raise refusal(f"writing `{own.target}` for each `{next(iter(others))}`")
        for n, (name, each) in enumerate(others.items()):
            indices[name] = f"(r{n} + ({each.start}))" if own.operation else f"({each.start})"
        is_few = own.operation and math.prod(map(len, others.values())) <= _MAX_DEFERRED_SAMPLES
        samples = axes + reduced if self.defers and others and is_few and not inside else []
        guard, writer = self._guarded(own, indices, stored, samples)
        if guard and own.operation and others and not inside:
            value = self._weighted(own.value, writer, guard, axes + reduced)
            guard = self._stored_guard(guard, axes + reduced)
        else:
            value = writer.write(own.value)
        new = f"{stored}({cast(value, stored)})"
        if own.operation and others:
            where = f" where {guard}" if guard else ""
            new, guard = f"({_REDUCERS[own.operation]}({', '.join(reduced)}{where}) {new})", ""
        new = _combined(own.operation, old, new) if own.operation else new
        for condition in filter(None, (guard, " and ".join(inside))):
            new = f"if {condition} then ({new}) else {old}"
        return new

    def _scattered(
        self,
        own: Statement,
        ranges: Mapping[str, range],
        subscripts: tuple[Any, ...],
        old: Tensor,
        names: list[str],
    ) -> str:
        """The points of the loops are numbered, and each has a place and a value."""
        if not own.operation and not all(loop.is_Parallel for loop in own.loops):
            raise refusal(f"writing `{own.target}` at points that may coincide")
        count = stride = math.prod(map(len, ranges.values()))
        indices, points = {}, [f"s < {count}"]
        for name, each in ranges.items():
            stride //= len(each)
            indices[name] = f"(s / {stride} % {len(each)} + ({each.start}))"
        guard, writer = self._guarded(own, indices, old.type)
        guard = guard or "true"
        places = [
            self._define(
                "place", points, f"if {guard} then {cast(writer.write(at), 'i64')} else -1"
            )
            for at in map(sympy.sympify, subscripts)
        ]
        value = cast(self._weighted(own.value, writer, guard, points), old.type)
        body = f"if {self._stored_guard(guard, points)} then {old.type}({value}) else 0"
        values = self._define("value", points, body, True)
        hits = " and ".join(
            f"{name} == {at.at(['s'])}" for name, at in zip(names, places, strict=True)
        )
        axes = [f"{name} < {size}" for name, size in zip(names, old.shape, strict=True)]

        def gathered(reducer: str, term: str) -> str:
            body = f"{reducer}(s < {count} where {hits}) {term}"
            return self._define("scattered", axes, body).at(names)

        found = gathered(_REDUCERS[own.operation or "+"], values.at(["s"]))
        if own.operation:
            return _combined(own.operation, old.at(names), found)
        return f"if {gathered('sum', 'i32(1)')} > 0 then {found} else {old.at(names)}"


def _combined(operation: str, old: str, new: str) -> str:
    return f"{old} + {new}" if operation == "+" else f"{operation}({old}, {new})"
