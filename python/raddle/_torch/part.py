"""A part of a graph that raddle compiles, once for each set of parameters and fixed sizes."""

import functools
import operator
import weakref
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.fx import Node

from raddle import _native
from raddle._compile import with_warnings
from raddle._device import handle_of
from raddle._errors import CompileError, InputError
from raddle._program import Choices
from raddle._torch import parameters
from raddle._torch.encode import Encoder, value_at
from raddle._torch.tensors import GPU, as_array, dense_order, on_device, openmp_team

# Layers of one class share a graph. Past so many sets of parameters, a new one is not packed.
_MAX_PACKINGS = 128
# A parameter that twice changes before so many runs is no longer packed.
_WORTHWHILE_RUNS = 16
_MAX_HASTY_CHANGES = 2
_MAX_SIZE = 1 << 24


class Settings(NamedTuple):
    choices: Choices
    schedule: Path | str | None
    shows: bool


class OperandError(InputError, IndexError, RuntimeError):
    """Eager mode raises either of PyTorch's two for the same inputs."""


class _Compiled(NamedTuple):
    model: _native.Model
    # The symbols that each run gives, by their positions and their inputs' names.
    varying: list[tuple[int, str]]


@dataclass
class _Packing:
    """The programs for one value of the parameters."""

    # By position, the inputs that are built in: their contents, and where in those they start.
    packed: dict[int, tuple[weakref.ref[parameters.Contents], int]]
    given: list[int]
    # By the number of threads and the fixed sizes. The last is for the latest sizes.
    compiled: dict[tuple[int, ...], list[_Compiled]]
    runs: int = 0


class Part:
    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        outputs: list[Node],
        is_steady: list[bool],
        sizes: tuple[list[str], set[str]],
        device: torch.device,
        settings: Settings,
    ) -> None:
        """`sizes` has the symbols, and those of them that are fixed."""
        (symbols, fixed), self.device = sizes, device
        self.nodes, self.inputs, self.outputs, self.settings = nodes, inputs, outputs, settings
        self.symbols, self.fixed = symbols, [n for n, own in enumerate(symbols) if own in fixed]
        # The tensor cores read a weight as it lies.
        self.steady = [n for n, own in enumerate(is_steady) if own and device != GPU]
        self.hasty_changes: Counter[int] = Counter()
        self.packings: list[_Packing] = []
        # By the parameters' addresses, while `parameters.markings` stays the same.
        self.recent: tuple[int, dict[tuple[int, ...], tuple[_Packing, list[int]]]] = (-1, {})
        self.layouts = functools.lru_cache(maxsize=1024)(self._layouts)
        self.orders: dict[Node, Sequence[int]] = {}

    def run(self, sizes: tuple[int, ...], tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        packing = self._packing(tensors)
        packing.runs += 1
        # A symbol may be any integer argument, and no size at all.
        fixed = [n for n, own in enumerate(sizes) if n in self.fixed or not 0 <= own <= _MAX_SIZE]
        key = (torch.get_num_threads(), *fixed, *[sizes[n] for n in fixed])
        results = [
            torch.empty_strided(shape, strides, dtype=dtype, device=self.device)
            for shape, strides, dtype in self.layouts(sizes)
        ]
        for compiled in reversed(packing.compiled.get(key, ())):
            if self._try(compiled, packing, sizes, tensors, results):
                return results
        try:
            compiled = self._compile(packing, sizes, fixed, tensors)
        except CompileError:
            if len(fixed) == len(sizes):
                raise
            # What the graph's own inputs allowed may be too little for those of a part.
            self.fixed = list(range(len(sizes)))
            return self.run(sizes, tensors)
        packing.compiled.setdefault(key, []).append(compiled)
        self._try(compiled, packing, sizes, tensors, results, is_last=True)
        return results

    def _try(
        self,
        compiled: _Compiled,
        packing: _Packing,
        sizes: tuple[int, ...],
        tensors: Sequence[torch.Tensor],
        results: list[torch.Tensor],
        is_last: bool = False,
    ) -> bool:
        """Says whether the sizes suited the program."""
        given: dict[str, Any] = {
            name: np.empty((sizes[n], 0), "u1") for n, name in compiled.varying
        }
        copies: list[torch.Tensor] = []
        is_on_gpu = self.device == GPU
        place = functools.partial(on_device, copies) if is_on_gpu else as_array
        for n in packing.given:
            given[self.inputs[n].name] = place(tensors[n], self.orders[self.inputs[n]])
        out = {
            f"{node.name} out": place(own, self.orders[node])
            for node, own in zip(self.outputs, results, strict=True)
        }
        try:
            if is_on_gpu:
                stream = handle_of(torch.cuda.current_stream(GPU))
                _native.run_on_device(compiled.model, given, out, stream)
            else:
                _native.run_on_team(compiled.model, given, out, openmp_team())
        except InputError as error:
            if error._unsuited is not None and not is_last:
                return False
            raise OperandError(f"{error} (an index is out of range, or a divisor is 0)") from None
        return True

    def _layouts(self, sizes: tuple[int, ...]) -> list[tuple[list[int], list[int], torch.dtype]]:
        """The outputs have the strides that PyTorch expects."""
        named = dict(zip(self.symbols, sizes, strict=True))
        values = [own.meta["val"] for own in self.outputs]
        at = functools.partial(value_at, sizes=named)
        return [
            (list(map(at, own.shape)), list(map(at, own.stride())), own.dtype) for own in values
        ]

    def _packing(self, tensors: Sequence[torch.Tensor]) -> _Packing:
        steady = list(map(tensors.__getitem__, self.steady))
        addresses = tuple(map(torch.Tensor.const_data_ptr, steady))
        markings, recent = self.recent
        if markings == parameters.markings and addresses in recent:
            packing, packed = recent[addresses]
            if all(map(parameters.is_marked, map(tensors.__getitem__, packed))):
                return packing
        with parameters.lock:
            packing = self._find_packing(tensors)
            if markings != parameters.markings or len(recent) > _MAX_PACKINGS:
                self.recent = (parameters.markings, {})
            self.recent[1][addresses] = (packing, list(packing.packed))
        return packing

    def _find_packing(self, tensors: Sequence[torch.Tensor]) -> _Packing:
        contents = {n: parameters.contents_of(tensors[n]) for n in self.steady}
        for packing in list(self.packings):
            changed = [n for n, (own, _) in packing.packed.items() if own() is None]
            if changed:
                self.packings.remove(packing)
                self.hasty_changes.update(changed if packing.runs < _WORTHWHILE_RUNS else [])
        self.steady = [n for n in self.steady if self.hasty_changes[n] < _MAX_HASTY_CHANGES]
        packed = {
            n: (weakref.ref(own), tensors[n].storage_offset())
            for n in self.steady
            if (own := contents[n]) is not None
        }
        for wanted in (packed, {}):
            for packing in self.packings:
                if packing.packed == wanted:
                    return packing
            if len(self.packings) < _MAX_PACKINGS or not wanted:
                break
        given = [n for n in range(len(tensors)) if n not in wanted]
        self.packings.append(_Packing(wanted, given, {}))
        return self.packings[-1]

    def _compile(
        self,
        packing: _Packing,
        sizes: tuple[int, ...],
        fixed: list[int],
        tensors: Sequence[torch.Tensor],
    ) -> _Compiled:
        """Inputs and outputs are declared as they lie in memory, and permuted within."""
        named = dict(zip(self.symbols, sizes, strict=True))
        encoder = Encoder(named, [self.symbols[n] for n in fixed], self.device)
        inputs, first, last, constants = [], [], [], {}
        for node in self.inputs + self.outputs:
            value = node.meta["val"]
            self.orders.setdefault(node, dense_order(value, named) or range(value.dim()))
        for n, node in enumerate(self.inputs):
            value, order = node.meta["val"], list(self.orders[node])
            inputs.append((node.name, encoder.type(value, order)))
            if order != sorted(order):
                back = sorted(range(len(order)), key=order.__getitem__)
                first.append(_permute(node.name, node.name, back, encoder.type(value)))
            if n in packing.packed:
                constants[node.name] = as_array(tensors[n], order)
        for node in self.outputs:
            order = list(self.orders[node])
            wanted = encoder.type(node.meta["val"], order)
            last.append(_permute(f"{node.name} out", node.name, order, wanted))
        nodes = first + list(map(encoder.node, self.nodes)) + last
        graph = encoder.graph(inputs, nodes, list(map(operator.itemgetter(0), last)))
        choices, schedule, shows = self.settings
        threads, target = torch.get_num_threads(), "cuda" if self.device == GPU else None
        choices = replace(
            choices, inputs=constants, schedule=schedule, threads=threads, target=target
        )
        if shows:
            print(*_native.texts(graph, choices), sep="\n")
        varying = [(self.symbols.index(name), f"size {name}") for name in encoder.varying]
        return _Compiled(with_warnings(_native.compile(graph, choices)), varying)


def _permute(name: str, source: str, order: list[int], result: Any) -> Any:
    return name, "permute", [("self", ("tensor", source)), ("dims", order)], [result]
