"""The part of ONNX Runtime's interface that scripts use to run a model."""

import enum
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from raddle import _native
from raddle._errors import InputError
from raddle._program import Choices, PathLike, ProgramLike, program_of
from raddle._variants import Input, Variants

_PROVIDER = "CPUExecutionProvider"
# By ONNX's number: ONNX Runtime's name for a type, and NumPy's for what holds it.
_TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
}
_UNKNOWN_TYPE = ("undefined", "float32")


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


class SessionOptions:
    """Only `intra_op_num_threads` has an effect. With 0, there is a thread for each processor."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: int = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: int = ExecutionMode.ORT_SEQUENTIAL
    log_severity_level: int = 2
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect: the keys are settings of ONNX Runtime's own machinery."""


class NodeArg(NamedTuple):
    """An input or an output, as the model declares it. A size may be a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


def get_available_providers() -> list[str]:
    """A session runs on the processor."""
    return [_PROVIDER]


def _node_arg(name: str, number: int, shape: list[int | tuple[str, bool]] | None) -> NodeArg:
    sizes = [
        each if isinstance(each, int) else each[0] if each[1] else None for each in shape or []
    ]
    return NodeArg(name, f"tensor({_TYPES.get(number, _UNKNOWN_TYPE)[0]})", sizes)


class InferenceSession:
    """Runs an ONNX model, as `onnxruntime.InferenceSession` does.

    A model of fixed shapes is compiled at once, and any other on its first run. A dimension that
    is then seen to vary is compiled for a wide range of sizes, so new shapes seldom cost a compile.
    `db` names the records of `raddle.tune`.
    """

    def __init__(
        self,
        path_or_bytes: ProgramLike,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        *,
        db: PathLike | None = None,
    ) -> None:
        import numpy

        from raddle import _arrays

        first = next((each if isinstance(each, str) else each[0] for each in providers or []), None)
        if first not in (None, _PROVIDER):
            warnings.warn(f"{first} is not available, so the CPU is used", stacklevel=2)
        program = program_of(path_or_bytes)
        inputs, outputs = _native.onnx_interface(program)
        self._inputs = [_node_arg(*port[:3]) for port in inputs if not port[3]]
        self._outputs = [_node_arg(*port[:3]) for port in outputs]
        names = {name: _TYPES.get(number, _UNKNOWN_TYPE)[1] for name, number, *_ in inputs}
        self._dtypes = {
            name: _arrays.bfloat16() if own == "bfloat16" else numpy.dtype(own)
            for name, own in names.items()
        }
        self._array, self._dense = numpy.ndarray, _arrays.dense
        declared = {
            name: Input(
                None if shape is None else [n if isinstance(n, int) else n[0] for n in shape],
                is_optional,
            )
            for name, _, shape, is_optional in inputs
        }
        threads = None if sess_options is None else sess_options.intra_op_num_threads or None
        choices = Choices(threads=threads, db=None if db is None else Path(db).absolute())
        self._variants = Variants(program, declared, choices)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them. `run_options` has no effect."""
        arrays = dict(input_feed)
        for name, value in arrays.items():
            if type(value) is not self._array:
                arrays[name] = self._dense(name, value, self._dtypes.get(name))
        results = self._variants.model_for(arrays).run(arrays)
        if not output_names:
            return [results[each.name] for each in self._outputs]
        try:
            return [results[name] for name in output_names]
        except KeyError as error:
            names = "`, `".join(results)
            raise InputError(
                f"`{error.args[0]}` is not an output; the model gives `{names}`"
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return list(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` returns them."""
        return list(self._outputs)

    def get_providers(self) -> list[str]:
        """A session runs on the processor."""
        return [_PROVIDER]
