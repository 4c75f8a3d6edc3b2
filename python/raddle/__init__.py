"""A compiler for tensor and stencil programs.

>>> import raddle
>>> model = raddle.compile("kernel f(x: f32[3]) -> y { y[i] = x[i] * x[i] }")
>>> model.run({"x": [1, 2, 3]})
{'y': array([1., 4., 9.], dtype=float32)}

A script for ONNX Runtime needs only `import raddle as onnxruntime`.
"""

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
from raddle._native import Model
from raddle._ort import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    NodeArg,
    SessionOptions,
    get_available_providers,
)
from raddle._schedule import Schedule, Stage
from raddle._tune import Tuning, tune

__version__: str = _native.VERSION
__all__ = [
    "CompileError",
    "CompileWarning",
    "Declaration",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "InternalError",
    "MissingToolError",
    "Model",
    "NodeArg",
    "Schedule",
    "SessionOptions",
    "Stage",
    "Tuning",
    "UsageError",
    "compile",
    "get_available_providers",
    "tune",
]

_tools.offer()
