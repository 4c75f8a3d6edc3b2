"""Values that are not yet arrays that kernels can read."""

import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raddle._errors import InputError

_TYPES = "bool, integers of 8 to 64 bits, float16, bfloat16, float32 or float64"


def bfloat16() -> np.dtype[Any]:
    """NumPy has no such type of its own. Without `ml_dtypes`, elements are two raw bytes."""
    try:
        found: np.dtype[Any] = np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        return np.dtype("V2")
    return found


def dense(name: str, value: Any, wanted: np.dtype[Any] | None = None) -> NDArray[Any]:
    """Copies only where the layout calls for it. An array keeps its type, and Python's own numbers
    take the type `wanted`."""
    try:
        array = _as_array(value, wanted)
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as cause:
        raise InputError(f"input `{name}` cannot be read as an array: {cause}") from cause
    is_bfloat16 = array.dtype.str[1:] == "V2" and array.dtype.fields is None
    if (array.dtype.kind not in "biuf" and not is_bfloat16) or array.dtype.itemsize > 8:
        found = type(value).__name__ if array.dtype == object else array.dtype
        raise InputError(f"input `{name}` must be an array of {wanted or _TYPES}, not of {found}")
    return np.asarray(array, dtype=array.dtype.newbyteorder("="), order="C")


def _as_array(value: Any, wanted: np.dtype[Any] | None) -> NDArray[Any]:
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        if getattr(value, "__dlpack_device__", lambda: (1, 0))()[0] == 2:
            raise ValueError('it is on a GPU; copy it to the host, or run it with target="cuda"')
        # PyTorch may only note a negation, which DLPack has no way to say.
        return np.from_dlpack(value.resolve_neg() if hasattr(value, "resolve_neg") else value)
    array = np.asarray(value)
    is_untyped = isinstance(value, list | tuple | int | float) and not hasattr(value, "dtype")
    if wanted is None or not is_untyped or array.dtype.kind not in "biuf":
        return array
    if wanted.type is np.void:
        raise ValueError("converting to bfloat16 needs the package ml_dtypes")
    converted = array.astype(wanted)
    if wanted.kind in "biu" and not np.array_equal(converted, array):
        raise ValueError(f"{wanted} cannot hold its values")
    return converted
