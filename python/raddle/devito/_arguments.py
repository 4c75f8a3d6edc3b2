"""The values that one `apply` works with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import sympy
from devito.symbolics import IntDiv
from numpy.typing import NDArray


@dataclass
class Arguments:
    """As Devito has completed and checked them."""

    values: Mapping[str, Any]
    threads: int | None
    # By name: the functions' data, and the arrays that Devito has made up.
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def shape(self, function: Any) -> tuple[int, ...]:
        if function.is_DiscreteFunction:
            return self.array(function).shape
        return tuple(int(evaluate(own, self.values)) for own in function.symbolic_shape)

    def array(self, function: Any) -> NDArray[Any]:
        if function.name in self.arrays:
            return self.arrays[function.name]
        if function.is_DiscreteFunction:
            found: NDArray[Any] = function._C_as_ndarray(self.values[function.name])
        else:
            found = np.zeros(self.shape(function), function.dtype)
            if function.initvalue is not None:
                found.flat[:] = list(map(float, sympy.flatten(function.initvalue)))
        return self.arrays.setdefault(function.name, found)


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
