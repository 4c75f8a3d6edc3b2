"""PyTorch's tensors and threads, as the runtime takes them."""

import ctypes
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from raddle._device import Described
from raddle._torch.encode import TYPES, value_at

GPU = torch.device("cuda", 0)
_NUMPY_TYPES = {
    dtype: {"bool": "|b1", "bf16": "|V2"}.get(name, f"<{name[0]}{dtype.itemsize}")
    for dtype, name in TYPES.items()
}


def dense_order(value: torch.Tensor, sizes: Mapping[str, int]) -> list[int] | None:
    """Its axes as they lie in memory, from the outermost. None if it has gaps or overlaps."""
    shape, strides = ([value_at(n, sizes) for n in own] for own in (value.shape, value.stride()))
    order = list(range(len(shape)))
    if 0 in shape or not all(isinstance(own, int) for own in shape + strides):
        return order
    long = [axis for axis in order if shape[axis] > 1]
    step = 1
    for place, axis in zip(reversed(long), sorted(long, key=strides.__getitem__), strict=True):
        if strides[axis] != step:
            return None
        order[place], step = axis, step * shape[axis]
    return order


def as_array(tensor: torch.Tensor, order: Sequence[int] | None = None) -> NDArray[Any]:
    """Its memory, with the axes in `order`. `Tensor.numpy` would mark it as written to, and forbid
    resizing it."""
    if tensor.is_neg() or tensor._is_zerotensor():
        tensor = tensor.clone()
    shape, strides, width = tensor.shape, tensor.stride(), tensor.element_size()
    axes = range(len(shape)) if order is None else order
    kind, shape = _NUMPY_TYPES[tensor.dtype], tuple([shape[n] for n in axes])
    if 0 in shape:
        return np.empty(shape, kind)
    interface = {
        "version": 3,
        "typestr": kind,
        "shape": shape,
        "strides": tuple([strides[n] * width for n in axes]),
        "data": (tensor.const_data_ptr(), False),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=tensor))


def on_device(copies: list[torch.Tensor], tensor: torch.Tensor, order: Sequence[int]) -> Described:
    """The same for a GPU. A tensor with gaps is copied, and `copies` keeps that."""
    if len(order) > 1 and list(order) != sorted(order):
        tensor = tensor.permute(order)
    if not tensor.is_contiguous() or tensor.is_neg() or tensor._is_zerotensor():
        copies.append(tensor := tensor.clone(memory_format=torch.contiguous_format))
    return tensor.data_ptr(), _NUMPY_TYPES[tensor.dtype][1], tensor.element_size(), tensor.shape


@functools.cache
def openmp_team() -> tuple[int, int] | None:
    """The entries to PyTorch's own threads, if it was built with OpenMP."""
    if not torch.backends.openmp.is_available():
        return None
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"))
    parallel, number = (
        ctypes.cast(own, ctypes.c_void_p).value or 0
        for own in (library.GOMP_parallel, library.omp_get_thread_num)
    )
    return parallel, number
