from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from raddle._compile import Declaration
from raddle._program import Choices, PathLike, Program

__all__ = [
    "VERSION",
    "DeviceMemory",
    "Model",
    "Snapshot",
    "Stream",
    "TorchGraph",
    "compile",
    "has_gpu",
    "main",
    "new_capsule",
    "offer_tools",
    "onnx_interface",
    "open_capsule",
    "run_on_device",
    "run_on_team",
    "snapshot",
    "texts",
    "transfer",
]

VERSION: str

_Port: TypeAlias = tuple[
    str, int, list[int | tuple[str, bool]] | None, bool, tuple[list[Any], bool] | None, bool, bool
]
_Metadata: TypeAlias = tuple[list[str], int | None, list[tuple[str, str]]]

@final
class Model:
    """A compiled program. Any number of threads may run it, and so may a forked process."""

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        cuda_stream: Any = None,
    ) -> dict[str, Any]:
        """Computes the outputs, by name. Those that `out` names are written into its arrays."""

    def stream(self) -> Stream:
        """Its state is empty along an axis that grows, and otherwise zero."""

    @property
    def inputs(self) -> list[Declaration]: ...
    @property
    def outputs(self) -> list[Declaration]: ...
    @property
    def _has_sizes(self) -> bool: ...
    @property
    def _is_emulated(self) -> bool: ...
    @property
    def _results(self) -> list[tuple[str, np.dtype[Any]]]: ...
    @property
    def notes(self) -> list[str]: ...

@final
class Stream:
    """A sequence of runs, each of which starts from the state that the last left."""

    def run(
        self,
        inputs: Mapping[str, Any],
        *,
        out: Mapping[str, Any] | None = None,
        cuda_stream: Any = None,
    ) -> dict[str, Any]:
        """As `Model.run`. A run that fails or is interrupted leaves the state as it was."""

    def reset(self) -> None:
        """Goes back to before the first run."""

    def copy(self) -> Stream:
        """A stream that goes on from the same state, apart from this one."""

    def __copy__(self) -> Stream: ...
    def truncate(self, length: int) -> None:
        """Keeps only the first `length` positions of its caches."""

    @property
    def length(self) -> int: ...

@final
class Snapshot:
    """An ONNX model and its tuning records, which no later change to their files can reach."""

@final
class TorchGraph:
    """ATen operators, as `raddle._torch.encode` describes them."""

    def __new__(
        cls, symbols: list[tuple[str, int]], inputs: list[Any], nodes: list[Any], outputs: list[str]
    ) -> TorchGraph: ...
    def refusals(self, is_for_gpu: bool) -> list[tuple[str, str, list[str]]]:
        """Each node that cannot be lowered, why, and the symbols whose being fixed may mend it."""

@final
class DeviceMemory:
    """An allocation on the GPU, which is freed with it."""

    def __new__(cls, bytes: int) -> DeviceMemory: ...
    @property
    def address(self) -> int: ...
    def share_with(self, stream: int) -> None: ...
    def read(self, array: NDArray[Any]) -> None: ...

def has_gpu() -> bool: ...
def transfer(address: int, array: NDArray[Any], to_device: bool) -> None: ...
def open_capsule(
    capsule: object,
) -> tuple[int, tuple[int, int, int], list[int], list[int] | None]: ...
def new_capsule(
    owner: object, address: int, element: tuple[int, int, int], shape: Sequence[int]
) -> object: ...
def run_on_device(
    model: Model, inputs: dict[str, Any], out: dict[str, Any], stream: int
) -> None: ...
def run_on_team(
    model: Model, inputs: Mapping[str, Any], out: Mapping[str, Any], team: tuple[int, int] | None
) -> None: ...
def texts(program: Program | TorchGraph, choices: Choices) -> list[str]: ...
def snapshot(program: Program, db: PathLike | None) -> Snapshot: ...
def compile(program: Program | Snapshot | TorchGraph, choices: Choices) -> Model: ...
def onnx_interface(program: Program) -> tuple[list[_Port], list[_Port], _Metadata]: ...
def main(launcher: list[str], arguments: list[str], keywords: bool) -> int: ...
def offer_tools(spare_compiler: list[str] | None, nvidia_folders: list[PathLike]) -> None: ...
