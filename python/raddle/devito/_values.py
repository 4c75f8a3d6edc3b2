"""Writes Devito's expressions in the kernel language, with the types that C would give them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from devito.symbolics import Cast, IntDiv
from sympy.logic.boolalg import BooleanAtom

from raddle.devito._nest import refusal

_FUNCTIONS = {name: name for name in "exp log erf floor atan2 sqrt".split()}
_FUNCTIONS |= {
    a + name + h: a + name + h
    for name in ("sin", "cos", "tan")
    for a in ("", "a")
    for h in ("", "h")
}
_FUNCTIONS |= {"ceiling": "ceil"}
_CONNECTIVES = {sympy.And: " and ", sympy.Or: " or "}
_MAX_EXPANDED_POWER = 8


class Value(NamedTuple):
    text: str
    # Every integer is an "i64". A "real" is a number that takes the type of its neighbours.
    type: str


def type_name(dtype: Any) -> str:
    own = np.dtype(dtype)
    if own.kind not in "fiu":
        raise refusal(f"the type {own}")
    return f"{own.kind}{8 * own.itemsize}"


def widened(text: str, stored: str) -> Value:
    if stored.startswith("f"):
        return Value(text, stored)
    return Value(text if stored == "i64" else f"i64({text})", "i64")


def cast(value: Value, wanted: str) -> str:
    if value.type == "real" and wanted.startswith("f") or value.type == wanted:
        return value.text
    return f"{wanted}({value.text})"


class Writer:
    """`leaf` writes symbols and accesses. `real` is the type of numbers that meet no other."""

    def __init__(self, leaf: Callable[[Any], Value], real: str) -> None:
        self.leaf, self.real = leaf, real

    def truth(self, own: Any) -> str:
        value = self.write(own)
        return value.text if value.type == "bool" else f"({value.text} != 0)"

    def write(self, own: Any) -> Value:
        if isinstance(own, BooleanAtom):
            return Value(str(own).lower(), "bool")
        own = sympy.sympify(own)
        if own.is_Integer:
            return Value(f"({own})" if own < 0 else str(own), "i64")
        if own.is_number and own.is_Atom and own.is_extended_real:
            return Value(f"({float(own)!r})", "real")
        if isinstance(own, Cast):
            stored = type_name(np.int32 if own.dtype is int else own.dtype)
            value = self.write(own.base)
            is_index = all(each.is_Dimension for each in sympy.sympify(own.base).free_symbols)
            # A mirrored index, as at a free surface, stays one that the compiler can follow.
            if is_index and value.type == "i64" and stored == "i32" and "[" not in value.text:
                return value
            return widened(f"{stored}({self._typed(value)})", stored)
        if own.is_Symbol or own.is_Indexed:
            return self.leaf(own)
        return self._compound(own)

    def _compound(self, own: Any) -> Value:
        name = type(own).__name__
        if own.is_Add:
            return self._sum(own)
        if own.is_Mul or own.is_Pow:
            return self.product(sympy.Mul.make_args(own))
        if own.is_Relational:
            return Value(self.joined(f" {own.rel_op} ", self._all(own.args)).text, "bool")
        if type(own) in _CONNECTIVES:
            return Value(f"({_CONNECTIVES[type(own)].join(map(self.truth, own.args))})", "bool")
        if isinstance(own, sympy.Not):
            return Value(f"(not {self.truth(own.args[0])})", "bool")
        if isinstance(own, IntDiv | sympy.Mod):
            return self.joined(" / " if isinstance(own, IntDiv) else " % ", self._all(own.args))
        if name in ("Min", "Max", "Abs"):
            texts, common = self._promoted(self._all(own.args))
            call = functools.reduce(lambda a, b: f"{name.lower()}({a}, {b})", texts)
            if name == "Abs":
                call = f"max({call}, -{call})" if common == "i64" else f"abs({call})"
            return Value(call, common)
        if name == "sign":
            (x,), common = self._promoted(self._all(own.args))
            return Value(f"({common}({x} > 0) - {common}({x} < 0))", common)
        if name == "SafeInv":
            (x, base), common = self._promoted(self._all(own.args), is_float=True)
            least = float(np.finfo(f"float{common[1:]}").resolution) ** 2
            return Value(
                f"(if {x} < {least!r} or {base} < {least!r} then 0.0 else 1.0 / {x})", common
            )
        if name in _FUNCTIONS:
            return self._call(_FUNCTIONS[name], own.args)
        raise refusal(f"`{name}`, in `{own}`")

    def _all(self, parts: Sequence[Any]) -> list[Value]:
        return [self.write(own) for own in parts]

    def _typed(self, value: Value) -> str:
        return f"{self.real}({value.text})" if value.type == "real" else value.text

    def _promoted(self, values: list[Value], is_float: bool = False) -> tuple[list[str], str]:
        types = {own.type for own in values}
        floats = [own for own in ("f64", "f32") if own in types]
        if floats:
            return [cast(own, floats[0]) for own in values], floats[0]
        common = self.real if is_float or "real" in types else "i64"
        return [
            own.text if own.type == common else f"{common}({own.text})" for own in values
        ], common

    def joined(self, sign: str, values: list[Value], is_float: bool = False) -> Value:
        if len(values) == 1 and not is_float:
            return values[0]
        texts, common = self._promoted(values, is_float)
        return Value(f"({sign.join(texts)})", common)

    def _call(self, name: str, arguments: Sequence[Any]) -> Value:
        texts, common = self._promoted(self._all(arguments), is_float=True)
        return Value(f"{name}({', '.join(texts)})", common)

    def _sum(self, own: Any) -> Value:
        is_negative = [term.is_Mul and term.args[0] == -1 for term in own.args]
        parts = [
            self.product(term.args[1:]) if negative else self.write(term)
            for term, negative in zip(own.args, is_negative, strict=True)
        ]
        texts, common = self._promoted(parts)
        signed = sorted(zip(is_negative, texts, strict=True), key=lambda each: each[0])
        text = "".join(f" {'-' if negative else '+'} {term}" for negative, term in signed)
        return Value(f"({text.removeprefix(' +').strip()})", common)

    def product(self, factors: Sequence[Any]) -> Value:
        """What is the same at every point comes first, and so is multiplied once."""
        above: list[Value] = []
        below: list[Value] = []
        for own in sorted(factors, key=lambda each: each.has(sympy.Indexed)):
            base, power = (own.base, own.exp) if own.is_Pow else (own, sympy.S.One)
            side, size = (below, -power) if power.is_Number and power < 0 else (above, power)
            if size.is_Number and size <= _MAX_EXPANDED_POWER and float(size).is_integer():
                side += [self.write(base)] * int(size)
            elif size.is_Number and float(size) == 0.5:
                side.append(self._call("sqrt", [base]))
            else:
                side.append(self._call("pow", [base, size]))
        top = self.joined(" * ", above or [Value("1", "i64")])
        return self.joined(" / ", [top, self.joined(" * ", below)], True) if below else top
