"""Reads the loops that Devito has lowered as statements, each of which updates a whole array."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from devito.ir import iet
from devito.ir.support import Backward

from raddle._errors import CompileError

_WRAPPERS = (iet.List, iet.HaloSpot)


def refusal(what: str) -> CompileError:
    return CompileError(f"raddle.devito does not support {what}; use devito.Operator for it")


@dataclass(frozen=True, eq=False)
class Statement:
    target: Any
    value: Any
    # "+", "min" or "max", if it combines the value with what is there.
    operation: str | None
    loops: tuple[Any, ...]
    guards: tuple[Any, ...]

    def accesses(self) -> Iterator[Any]:
        for own in (self.target, self.value, *self.guards):
            yield from accesses_in(own)


@dataclass
class Phase:
    """A loop over time, or what lies between such loops."""

    time: Any = None
    statements: list[Statement] = field(default_factory=list)

    @property
    def direction(self) -> int:
        return -1 if self.time.direction is Backward else 1


def accesses_in(expression: Any) -> Iterator[Any]:
    if getattr(expression, "is_Indexed", False):
        yield expression
    for own in getattr(expression, "args", ()):
        yield from accesses_in(own)


def phases_of(operator: Any) -> list[Phase]:
    phases = [Phase()]

    def visit(node: Any, loops: tuple[Any, ...], guards: tuple[Any, ...]) -> None:
        if isinstance(node, tuple | list):
            for own in node:
                visit(own, loops, guards)
        elif isinstance(node, iet.Expression):
            operation = node.operation and node.operation.name
            statement = Statement(node.expr.lhs, node.expr.rhs, operation, loops, guards)
            phases[-1].statements.append(statement)
        elif isinstance(node, iet.Conditional) and not node.else_body:
            visit(node.then_body, loops, (*guards, node.condition))
        elif isinstance(node, iet.Iteration) and node.step == 1 and node.is_ParallelRelaxed:
            visit(node.nodes, (*loops, node), guards)
        elif isinstance(node, iet.Iteration):
            if not node.dim.is_Time or loops or phases[-1].time is not None or node.step != 1:
                raise refusal(f"an equation whose points along `{node.dim}` depend on each other")
            phases.append(Phase(node))
            visit(node.nodes, loops, guards)
            phases.append(Phase())
        elif isinstance(node, _WRAPPERS):
            visit(node.children, loops, guards)
        else:
            raise refusal(f"the {type(node).__name__} `{str(node).strip().splitlines()[0]}`")

    visit(operator.body.body, (), ())
    # The scalars that Devito computes outside all loops hold in the later phases too.
    shared: list[Statement] = []
    for phase in phases:
        own, phase.statements = phase.statements, shared + phase.statements
        if phase.time is None:
            shared = shared + [each for each in own if not each.loops and not any(each.accesses())]
    return [own for own in phases if any(each.target.is_Indexed for each in own.statements)]
