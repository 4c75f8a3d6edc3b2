"""Describes the nodes of a graph to the compiler."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.utils._sympy import functions

from raddle import _native

TYPES = {
    torch.bool: "bool",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "u8",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
_FORMULAS = [
    (sympy.Add, "+"),
    (sympy.Mul, "*"),
    (functions.FloorDiv, "//"),
    ((functions.Max, sympy.Max), "max"),
    ((functions.Min, sympy.Min), "min"),
]


class Unsupported(Exception):
    """Fixing `symbols`, if there are any, may mend it."""

    def __init__(self, cause: str, symbols: Iterable[str] = ()) -> None:
        super().__init__(cause)
        self.symbols = set(symbols)


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def value_at(size: Any, sizes: Mapping[str, int]) -> Any:
    """A number, or else its expression in the symbols that `sizes` lacks."""
    if not isinstance(size, _SYMBOLIC):
        return size
    formula = size.node.expr
    known = {
        own: sympy.Integer(sizes[own.name]) for own in formula.free_symbols if own.name in sizes
    }
    formula = formula.xreplace(known)
    if formula.free_symbols:
        return formula
    return float(formula) if isinstance(size, torch.SymFloat) else int(formula)


class Encoder:
    """`sizes` has the value of each symbol in the first run. Those in `fixed` keep it."""

    def __init__(
        self, sizes: Mapping[str, int], fixed: Iterable[str], device: torch.device
    ) -> None:
        self.sizes, self.device = sizes, device
        self.fixed = {name: sizes[name] for name in fixed}
        self.varying: dict[str, int] = {}

    def graph(self, inputs: list[Any], nodes: list[Any], outputs: list[str]) -> _native.TorchGraph:
        """Each size that varies is given as the length of an input that has no elements."""
        carriers = [(f"size {name}", ("u8", [("symbol", name), 0])) for name in self.varying]
        return _native.TorchGraph(list(self.varying.items()), carriers + inputs, nodes, outputs)

    def type(self, value: Any, order: Sequence[int] | None = None) -> tuple[str, list[Any]]:
        is_plain = isinstance(value, torch._subclasses.FakeTensor) or type(value) is torch.Tensor
        if not is_plain or value.layout != torch.strided or value.is_nested:
            raise Unsupported("it takes or gives what is no dense tensor")
        if value.device != self.device:
            raise Unsupported(f"a tensor is on {value.device}, and the parts run on {self.device}")
        if value.dtype not in TYPES:
            raise Unsupported(f"{value.dtype} is not supported")
        axes = range(value.dim()) if order is None else order
        return TYPES[value.dtype], [self.argument(value.shape[axis]) for axis in axes]

    def node(self, node: Node) -> tuple[str, str, list[tuple[str, Any]], list[Any]]:
        if node.target is operator.getitem:
            name, given = "getitem", {"self": node.args[0], "index": node.args[1]}
        elif node.target is torch.ops.prims.convert_element_type.default:
            name, given = "_to_copy", {"self": node.args[0]}
        elif isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten":
            name, given = node.target.overloadpacket.__name__, _by_schema(node)
        else:
            raise Unsupported("it is no ATen operator")
        for source in filter(is_tensor, node.all_input_nodes):
            self.type(source.meta["val"])
        if name in _COMPARISONS:
            common = torch.result_type(*(_example(given[own]) for own in ("self", "other")))
            given["common_type"] = TYPES.get(common)
        values = node.meta.get("val")
        if isinstance(values, tuple | list):
            used = {user.args[1] for user in node.users if user.target is operator.getitem}
            results = [self.type(own) if n in used else None for n, own in enumerate(values)]
        else:
            results = [self.type(values)]
        return node.name, name, [(key, self.argument(own)) for key, own in given.items()], results

    def argument(self, value: Any) -> Any:
        if isinstance(value, Node):
            own = value.meta.get("val")
            is_number = isinstance(own, (*_SYMBOLIC, int, float))
            return self.argument(own) if is_number else ("tensor", value.name)
        if isinstance(value, _SYMBOLIC):
            symbols = {own.name for own in value.node.expr.free_symbols}
            if not symbols <= self.sizes.keys() or isinstance(value, torch.SymBool):
                raise Unsupported("a size or a number depends on data")
            own = value_at(value, self.fixed)
            return self._formula(own) if isinstance(own, sympy.Expr) else own
        if isinstance(value, list | tuple):
            return [self.argument(own) for own in value]
        if isinstance(value, torch.dtype | torch.layout | torch.device | torch.memory_format):
            return None
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise Unsupported("a number has more than 64 bits")
        if value is None or isinstance(value, int | float | str):
            return value
        raise Unsupported(f"it takes a {type(value).__name__}")

    def _formula(self, own: Any) -> Any:
        if own.is_Integer:
            return int(own)
        if own.is_Symbol:
            self.varying[own.name] = self.sizes[own.name]
            return ("symbol", own.name)
        if own.is_Pow and own.exp.is_Integer and own.exp > 0:
            return ("*", [self._formula(own.base)] * int(own.exp))
        if isinstance(own, functions.Mod | functions.PythonMod):
            whole, part = map(self._formula, own.args)
            return ("+", [whole, ("*", [-1, ("//", [whole, part]), part])])
        for kind, sign in _FORMULAS:
            if isinstance(own, kind) and own.is_integer:
                return (sign, [self._formula(each) for each in own.args])
        raise Unsupported(f"`{own}` is no size", (each.name for each in own.free_symbols))


def _by_schema(node: Any) -> dict[str, Any]:
    given = {}
    for position, own in enumerate(node.target._schema.arguments):
        is_positional = position < len(node.args)
        given[own.name] = (
            node.args[position] if is_positional else node.kwargs.get(own.name, own.default_value)
        )
    return given


def _example(operand: Any) -> Any:
    """Something that type promotion treats alike."""
    value = operand.meta["val"] if isinstance(operand, Node) else operand
    if isinstance(value, torch.Tensor):
        return torch.empty([1][: value.dim()], dtype=value.dtype, device="meta")
    return {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}.get(type(value), value)
