"""ONNX Runtime's settings. Each is honoured, or is harmless to ignore, or is refused."""

import enum
from dataclasses import dataclass, field
from typing import Any, NoReturn

from raddle import _native
from raddle._errors import UsageError

PROVIDER, GPU_PROVIDER = "CPUExecutionProvider", "CUDAExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    """Accepted, with no effect: raddle always optimises."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    """Accepted, with no effect: kernels run one after another, each on all the threads."""

    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    """Accepted, with no effect."""

    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


def refuse(what: str) -> NoReturn:
    raise UsageError(f"raddle does not support {what}; use ONNX Runtime for this session")


@dataclass
class SessionOptions:
    """`intra_op_num_threads` sets the threads. With 0, there is one for each processor."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    execution_order: int = ExecutionOrder.DEFAULT
    log_severity_level: int = 2
    log_verbosity_level: int = 0
    logid: str = ""
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    profile_file_prefix: str = "onnxruntime_profile_"
    # A session refuses these two, since it would not write their files.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _sizes: dict[str, int] = field(default_factory=dict, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect: the keys are settings of ONNX Runtime's own machinery."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry `{key}`")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Gives a named dimension one size."""
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Has no effect: the dimension then takes this size and any other."""

    def has_providers(self) -> bool:
        return False

    def add_initializer(self, *_: Any) -> None:
        refuse("replacing an initializer")

    def add_external_initializers(self, *_: Any) -> None:
        refuse("replacing an initializer")

    def register_custom_ops_library(self, *_: Any) -> None:
        refuse("libraries of custom operators")


@dataclass
class RunOptions:
    """With `terminate`, a run is refused before it starts. Nothing else has an effect."""

    terminate: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry `{key}`")
        return self._entries[key]

    def add_active_adapter(self, *_: Any) -> None:
        refuse("adapters")


def get_available_providers() -> list[str]:
    """CUDA's is among them if there are a GPU and NVRTC."""
    return [GPU_PROVIDER, PROVIDER] if _native.has_gpu() else [PROVIDER]


def get_device() -> str:
    return "GPU" if _native.has_gpu() else "CPU"


def ignored(*_: Any, **__: Any) -> None:
    """Has no effect: raddle keeps no log, and sends no telemetry."""
