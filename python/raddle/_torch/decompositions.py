"""Which operators PyTorch rewrites in terms of others before raddle sees them."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

aten = torch.ops.aten

# Lowered whole, or else random: those give eager's numbers only if PyTorch runs them.
_WHOLE = {
    aten._scaled_dot_product_flash_attention_for_cpu,
    aten.bernoulli,
    aten.hardsigmoid,
    aten.hardswish,
    aten.logsumexp,
    aten.mish,
    aten.silu,
    aten.slice_scatter,
}
# Core operators that PyTorch can write in terms of those that raddle lowers.
_MORE = [
    aten._adaptive_avg_pool2d,
    aten._native_batch_norm_legit,
    aten._native_batch_norm_legit_functional,
    aten._upsample_nearest_exact2d,
    aten.elu,
    aten.grid_sampler_2d,
    aten.max_pool2d_with_indices_backward,
    aten.native_batch_norm,
    aten.upsample_bicubic2d,
    aten.upsample_bilinear2d,
    aten.upsample_linear1d,
    aten.upsample_nearest1d,
    aten.upsample_nearest2d,
    aten.upsample_nearest3d,
    aten.upsample_trilinear3d,
]


def _split(x: torch.Tensor, sizes: Sequence[int], dim: int = 0) -> Any:
    """As slices, so that each view has one result."""
    ends = list(itertools.accumulate(sizes))
    if not ends or ends[-1] != x.shape[dim] or any(size < 0 for size in sizes):
        return NotImplemented
    return [aten.slice(x, dim, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def _for_floats(decomposition: Callable[..., Any]) -> Callable[..., Any]:
    """For one that rounds to other integers than eager mode does."""

    def chosen(*arguments: Any, **keywords: Any) -> Any:
        dtype = keywords.get("dtype") or torch.float32
        return decomposition(*arguments, **keywords) if dtype.is_floating_point else NotImplemented

    return chosen


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = {**core_aten_decompositions(), **get_decompositions(_MORE)}
    table[aten.split_with_sizes.default] = _split
    for op in [own for own in table if own.overloadpacket in (aten.linspace, aten.logspace)]:
        table[op] = _for_floats(table[op])
    return {op: own for op, own in table.items() if op.overloadpacket not in _WHOLE}
