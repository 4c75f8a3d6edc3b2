"""The statements that some steps run, and how those use each array's times."""

from typing import Any

import sympy

from raddle.devito._nest import Phase, Statement


def is_buffered(index: Any) -> bool:
    return bool(getattr(index, "is_Modulo", False))


def dimensions_in(expression: Any) -> list[Any]:
    symbols = sympy.sympify(expression).free_symbols
    return [own for own in symbols if getattr(own, "is_Dimension", False)]


class Form:
    """`shared` has the arrays that other phases use."""

    def __init__(
        self, phase: Phase, statements: list[Statement], shared: set[Any], may_loop: bool = True
    ) -> None:
        self.statements, self.shared = statements, shared
        self.time = phase.time and phase.time.dim.root
        accesses = [each for own in statements for each in own.accesses()]
        timed = {
            own.function
            for own in accesses
            if any(each.root is self.time for each in dimensions_in(own.indices[0]))
        }
        # Each array's indices of time, if any of them moves.
        self.uses: dict[Any, set[Any]] = {own.function: set() for own in accesses}
        for own in accesses:
            self.uses[own.function].update(own.indices[:1] if own.function in timed else ())
        written = {own.target.function for own in statements}
        kinds = [self.kind(indices, own in written) for own, indices in self.uses.items()]
        self.has_loop = may_loop and self.time is not None and all(kinds)
        self.direction = phase.direction if self.has_loop else 1

    def offset(self, index: Any) -> Any:
        own = index.origin if is_buffered(index) else sympy.sympify(index)
        stepping = [each for each in dimensions_in(own) if each.is_Stepping]
        return own.xreplace(dict.fromkeys(stepping, self.time)) - self.time

    def kind(self, indices: set[Any], is_written: bool) -> str | None:
        """How a loop carries an array that has these indices of time, if it can."""
        if not indices:
            return "whole"
        if not all(self.offset(own).is_Integer for own in indices):
            return None
        if any(map(is_buffered, indices)):
            return "slot" if all(map(is_buffered, indices)) else None
        return None if is_written and len(indices) > 1 else "window"
