"""A compiler for tensor and stencil programs.

>>> import raddle
>>> model = raddle.compile("kernel f(x: f32[3]) -> y { y[i] = x[i] * x[i] }")
>>> model.run({"x": [1, 2, 3]})
{'y': array([1., 4., 9.], dtype=float32)}

A script for ONNX Runtime needs only `raddle.stand_in_for_onnxruntime()`.
"""

from typing import TYPE_CHECKING, Any

from raddle import _native, _tools
from raddle._compile import Declaration, compile
from raddle._errors import (
    CompileError,
    CompileWarning,
    Error,
    InputError,
    InternalError,
    MissingToolError,
    UsageError,
)
from raddle._native import Model, Stream
from raddle._ort import InferenceSession, ModelMetadata, NodeArg
from raddle._ort_options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from raddle._ort_values import IOBinding, OrtValue
from raddle._schedule import Schedule, Stage
from raddle._stand_in import stand_in_for_onnxruntime
from raddle._tune import Tuning, tune

if TYPE_CHECKING:
    from raddle._device import DeviceArray
else:

    def __getattr__(name: str) -> Any:
        """NumPy is loaded only when it is needed."""
        if name != "DeviceArray":
            raise AttributeError(f"module 'raddle' has no attribute {name!r}")
        from raddle._device import DeviceArray

        return DeviceArray


__version__: str = _native.VERSION
__all__ = [
    "CompileError",
    "CompileWarning",
    "Declaration",
    "DeviceArray",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InputError",
    "InternalError",
    "MissingToolError",
    "Model",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "Schedule",
    "SessionOptions",
    "Stage",
    "Stream",
    "Tuning",
    "UsageError",
    "compile",
    "get_available_providers",
    "get_device",
    "stand_in_for_onnxruntime",
    "tune",
]

_tools.offer()
