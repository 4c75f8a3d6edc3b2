"""Cuts a graph into compiled parts, and the operators that PyTorch runs between them.

A view is never a part's output. Each part that needs it computes it again, and PyTorch takes it of
the real tensor, so that it shares memory with what it would in eager mode.
"""

import operator
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols

from raddle._errors import CompileError, CompileWarning
from raddle._torch.encode import Encoder, Unsupported, is_tensor
from raddle._torch.part import Part, Settings
from raddle._torch.tensors import GPU, dense_order


def partition(module: GraphModule, parameters: set[int], settings: Settings) -> Callable[..., Any]:
    """`parameters` has the positions of the inputs that seldom change."""
    module.graph.eliminate_dead_code()
    nodes = list(module.graph.nodes)
    placeholders = module.graph.find_nodes(op="placeholder")
    sources, examples = _symbols(placeholders)
    devices = {own.meta["val"].device for own in nodes if is_tensor(own)}
    device = GPU if GPU in devices else torch.device("cpu")
    refused, fixed = _try_lowering(nodes, examples, device)
    _warn(refused)
    lowered = {own for own in nodes if _computes(own) and own not in refused}
    steady = {placeholders[n] for n in parameters} | {own for own in nodes if own.op == "get_attr"}

    graph, copies = Graph(), {}

    def copy(node: Node) -> Node:
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
        return copies[node]

    def size(name: str) -> Node:
        node, axis = sources[name]
        return copy(node) if axis is None else graph.call_method("size", (copy(node), axis))

    for node in placeholders:
        copy(node)
    for before, computed in _rounds(nodes, lowered):
        for node in before:
            copy(node)
        if not computed:
            continue
        members, own_nodes = _with_views(computed, lowered), set(computed)
        read = {own for node in members for own in node.all_input_nodes if is_tensor(own)}
        inputs = [own for own in nodes if own in read and own not in members]
        outputs = [own for own in computed if is_tensor(own) and _escapes(own, own_nodes, lowered)]
        ordered = [own for own in nodes if own in members]
        is_steady = [own in steady and not free_symbols(own.meta["val"]) for own in inputs]
        part = Part(ordered, inputs, outputs, is_steady, (list(sources), fixed), device, settings)
        results = graph.call_function(
            part.run, (tuple(map(size, sources)), tuple(map(copy, inputs)))
        )
        for position, node in enumerate(outputs):
            copies[node] = graph.call_function(operator.getitem, (results, position))
    copy(nodes[-1])
    forward: Callable[..., Any] = GraphModule(module, graph).forward
    return forward


def _symbols(placeholders: Iterable[Node]) -> tuple[dict[str, Any], dict[str, int]]:
    """For each symbol, the input and any axis of it that gives its value. Then its first value."""
    sources, examples = {}, {}
    for node in placeholders:
        value = node.meta.get("val")
        sizes: Any = enumerate(value.shape) if is_tensor(node) else [(None, value)]
        for axis, size in sizes:
            is_symbol = isinstance(size, torch.SymInt) and size.node.expr.is_Symbol
            if is_symbol and size.node.hint is not None:
                sources[size.node.expr.name] = (node, axis)
                examples[size.node.expr.name] = int(size.node.hint)
    return sources, examples


def _computes(node: Node) -> bool:
    """Whether it gives tensors, and not a size or nothing."""
    value = node.meta.get("val")
    return node.op == "call_function" and isinstance(value, torch.Tensor | tuple | list)


def _is_view(node: Node) -> bool:
    return getattr(node.target, "is_view", False)


def _try_lowering(
    nodes: list[Node], examples: dict[str, int], device: torch.device
) -> tuple[dict[Node, str], set[str]]:
    """The nodes that PyTorch must run, each with the cause, and the symbols that must be fixed."""
    schemas = [getattr(own.target, "_schema", None) for own in nodes]
    if any(own and own.is_mutable for own in schemas):
        return dict.fromkeys(filter(_computes, nodes), "the graph mutates a tensor"), set()
    failures = _failures(nodes, Encoder(examples, examples, device), {})
    refused = {node: str(own) for node, own in failures.items()}
    fixed: set[str] = set()
    while varying := examples.keys() - fixed:
        try:
            failures = _failures(nodes, Encoder(examples, fixed, device), refused)
        except CompileError:
            failures = {nodes[0]: Unsupported("an input cannot have these sizes")}
        if not failures:
            break
        suspects = set().union(*(own.symbols for own in failures.values())) & varying
        fixed.add(max(sorted(suspects or varying), key=examples.__getitem__))
    return refused, fixed


def _failures(
    nodes: list[Node], encoder: Encoder, refused: dict[Node, str]
) -> dict[Node, Unsupported]:
    inputs, calls = [], []
    failures: dict[Node, Unsupported] = {}
    for node in nodes:
        if _computes(node) and node not in refused:
            try:
                calls.append(_encoded(encoder, node, failures))
                continue
            except Unsupported as cause:
                failures[node] = cause
        try:
            inputs += [(node.name, encoder.type(node.meta["val"]))] if is_tensor(node) else []
        except Unsupported:
            continue
    by_name = {node.name: node for node in nodes}
    for name, message, symbols in encoder.graph(inputs, calls, []).refusals(encoder.device == GPU):
        node = by_name[name]
        failures[node] = Unsupported(message, symbols)
        failures.update({own: failures[node] for own in node.users if _is_item(own)})
    return failures


def _is_item(node: Node) -> bool:
    return node.target is operator.getitem


def _encoded(encoder: Encoder, node: Node, failures: dict[Node, Unsupported]) -> Any:
    if _is_item(node) and node.args[0] in failures:
        raise failures[node.args[0]]
    encoded = encoder.node(node)
    results = [own for own in (node, *filter(_is_item, node.users)) if is_tensor(own)]
    if not _is_view(node) and any(
        dense_order(own.meta["val"], encoder.sizes) is None for own in results
    ):
        raise Unsupported("its result has gaps")
    return encoded


def _warn(refused: dict[Node, str]) -> None:
    causes = {
        str(node.target): cause
        for node, cause in refused.items()
        if not _is_item(node) and not _is_view(node)
    }
    if causes:
        lines = "".join(f"\n  {name}: {cause}" for name, cause in sorted(causes.items()))
        message = f"these operators run in PyTorch, between raddle's parts:{lines}"
        warnings.warn(message, CompileWarning, stacklevel=2)


def _rounds(nodes: list[Node], lowered: set[Node]) -> list[tuple[list[Node], list[Node]]]:
    """In each round PyTorch runs some nodes, and then a part does. PyTorch's keep their order,
    since they may draw random numbers or have effects."""
    # The first round in which PyTorch, and in which a part, can have each node's value.
    ready: dict[Node, tuple[int, int]] = {}
    rounds: list[tuple[list[Node], list[Node]]] = []
    latest = 0
    for node in nodes[:-1]:
        earliest = [max((ready[own][n] for own in node.all_input_nodes), default=0) for n in (0, 1)]
        if node.op != "call_function" or (node in lowered and _is_view(node)):
            ready[node] = (earliest[0], earliest[1])
            continue
        if node in lowered:
            own = earliest[1]
            ready[node] = (own + 1, own)
        elif _is_size(node):
            # A part has sizes as formulas, and PyTorch computes one where it needs it.
            ready[node] = (earliest[0], 0)
            continue
        else:
            own = latest = max(latest, earliest[0])
            ready[node] = (own, own)
        rounds += [([], []) for _ in range(own + 1 - len(rounds))]
        rounds[own][node in lowered].append(node)
    return rounds


def _is_size(node: Node) -> bool:
    is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool)
    return is_number and "unbacked_bindings" not in node.meta


def _with_views(computed: list[Node], lowered: set[Node]) -> set[Node]:
    members, unseen = set(computed), list(computed)
    while unseen:
        for own in unseen.pop().all_input_nodes:
            if own in lowered and _is_view(own) and own not in members:
                members.add(own)
                unseen.append(own)
    return members


def _escapes(node: Node, computed: set[Node], lowered: set[Node]) -> bool:
    """Whether anything but its own part needs it, or a view of it."""
    return any(
        _escapes(user, computed, lowered)
        if (user in lowered and _is_view(user)) or _is_size(user)
        else user not in computed
        for user in node.users
    )
