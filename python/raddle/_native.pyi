from collections.abc import Mapping
from typing import Any, TypeAlias, final

from numpy.typing import NDArray

from raddle._compile import Declaration
from raddle._program import Choices, Program

__all__ = [
    "VERSION",
    "Model",
    "compile",
    "main",
    "onnx_interface",
    "set_spare_compiler",
    "shaping_inputs",
]

VERSION: str

_Port: TypeAlias = tuple[str, int, list[int | tuple[str, bool]] | None, bool]

@final
class Model:
    """A compiled program. Any number of threads may run it, and so may a forked process."""

    def run(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """Computes the outputs, by name, from a mapping of names to arrays."""

    @property
    def inputs(self) -> list[Declaration]: ...
    @property
    def outputs(self) -> list[Declaration]: ...
    @property
    def notes(self) -> list[str]: ...

def compile(program: Program, choices: Choices) -> Model: ...
def shaping_inputs(program: Program, choices: Choices) -> list[str]: ...
def onnx_interface(program: Program) -> tuple[list[_Port], list[_Port]]: ...
def main(launcher: list[str], arguments: list[str]) -> int: ...
def set_spare_compiler(words: list[str]) -> None: ...
