"""Makes `import onnxruntime` give raddle."""

import importlib.machinery
import sys
import types
import warnings

from raddle import _errors, _ort, _ort_options, _ort_values

# Clients check it against the release that they need. The interface is that release's.
_VERSION = "1.32.0"
_IGNORED = [
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "enable_telemetry_events",
    "disable_telemetry_events",
    "preload_dlls",
    "set_seed",
]
_EXCEPTIONS = {
    _errors.Error: ["Fail"],
    _errors.InputError: ["InvalidArgument"],
    _errors.CompileError: ["InvalidGraph", "InvalidProtobuf", "NoSuchFile", "NotImplemented"],
    _errors.InternalError: ["RuntimeException", "EngineError"],
    _errors.MissingToolError: ["EPFail", "NoModel", "NotFound", "ModelLoaded"],
}
_SUBMODULES = ["_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection"]


def _interface() -> dict[str, object]:
    named = [
        _ort.InferenceSession,
        _ort.ModelMetadata,
        _ort.NodeArg,
        _ort_options.ExecutionMode,
        _ort_options.ExecutionOrder,
        _ort_options.GraphOptimizationLevel,
        _ort_options.RunOptions,
        _ort_options.SessionOptions,
        _ort_values.IOBinding,
        _ort_values.OrtValue,
    ]
    return {
        **{each.__name__: each for each in named},
        **dict.fromkeys(_IGNORED, _ort_options.ignored),
        **{name: own for own, names in _EXCEPTIONS.items() for name in names},
        "__version__": _VERSION,
        "get_version_string": lambda: _VERSION,
        "get_all_providers": _ort_options.get_available_providers,
        "get_available_providers": _ort_options.get_available_providers,
        "get_device": _ort_options.get_device,
    }


def stand_in_for_onnxruntime() -> None:
    """From now on, importing `onnxruntime` gives raddle's classes and functions of the same names.

    Call it before importing a library that uses ONNX Runtime, which need not be installed.
    """
    if loaded := sys.modules.get("onnxruntime"):
        if getattr(loaded, "InferenceSession", None) is _ort.InferenceSession:
            return
        warnings.warn("what has imported onnxruntime already will go on using it", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] == "onnxruntime"]:
        del sys.modules[name]
    # Its tools in plain Python, such as `onnxruntime.transformers`, still come from the package.
    installed = importlib.machinery.PathFinder.find_spec("onnxruntime")
    folders = list(installed.submodule_search_locations or []) if installed else []
    inner = [f"onnxruntime.capi.{each}" for each in _SUBMODULES]
    for name in ["onnxruntime", "onnxruntime.capi", *inner]:
        module = sys.modules[name] = types.ModuleType(name)
        module.__spec__ = importlib.machinery.ModuleSpec(name, None, is_package=True)
        vars(module).update(_interface(), __path__=folders if name == "onnxruntime" else [])
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], own, module)
