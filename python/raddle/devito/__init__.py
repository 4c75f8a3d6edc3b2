"""Devito's `Operator`, run by raddle: `from raddle.devito import Operator`.

Devito lowers the equations to plain loops, and checks the arguments. `_nest` reads those loops as
statements on whole arrays, `_kernel` writes them in the kernel language, and `_phase` runs that.
"""

from pathlib import Path
from typing import Any

import devito
import numpy as np
from devito.operator.profiling import PerformanceSummary

from raddle._errors import CompileError, InputError
from raddle._program import PathLike
from raddle.devito._arguments import Arguments
from raddle.devito._export import Export
from raddle.devito._nest import phases_of
from raddle.devito._phase import Runner

__all__ = ["Operator"]

# They choose how Devito would make and run C, which raddle decides for itself.
_OF_DEVITOS_CODE = {"opt", "language", "platform", "compiler", "autotune"}
_PLAIN_LOOPS = ("advanced", {"blocklevels": 0, "openmp": False, "linearize": False})


class Operator:
    """Takes what `devito.Operator` does, and works in the same functions' `data`."""

    def __init__(self, expressions: Any, **keywords: Any) -> None:
        if devito.configuration["mpi"]:
            raise CompileError("raddle.devito does not support Devito's MPI; unset DEVITO_MPI")
        kept = {name: own for name, own in keywords.items() if name not in _OF_DEVITOS_CODE}
        self._lowered = devito.Operator(expressions, opt=_PLAIN_LOOPS, language="C", **kept)
        self.name: str = self._lowered.name
        phases = phases_of(self._lowered)
        self._runners = [Runner(own, phases) for own in phases]

    def arguments(self, **keywords: Any) -> Any:
        """The values that `apply` would use."""
        ignored = _OF_DEVITOS_CODE | {"nthreads"}
        return self._lowered.arguments(**{k: v for k, v in keywords.items() if k not in ignored})

    def apply(self, **keywords: Any) -> PerformanceSummary:
        """Takes the time range, `dt`, functions and constants in place of its own, and `nthreads`.
        Another range of space, or another number of threads, compiles again."""
        arguments = self._checked(keywords)
        for runner in self._runners:
            runner.run(arguments)
        self._lowered._postprocess_arguments(arguments.values, **keywords)
        return PerformanceSummary()

    __call__ = apply

    def export(self, folder: PathLike, **keywords: Any) -> Export:
        """Writes what `apply` would run as `program.rad` and `inputs`, for the command."""
        return Export(Path(folder), self._runners, self._checked(keywords))

    def _checked(self, keywords: dict[str, Any]) -> Arguments:
        """A kernel would not see through one function what it writes through another."""
        arguments = Arguments(self.arguments(**keywords), keywords.get("nthreads"))
        functions = [own for own in self._lowered.parameters if own.is_DiscreteFunction]
        arrays = {own.name: arguments.array(own) for own in functions}
        for written in {own.name for own in self._lowered.writes} & arrays.keys():
            for other in arrays.keys() - {written}:
                if np.may_share_memory(arrays[written], arrays[other]):
                    raise InputError(
                        f"`{written}` is written, so it cannot share data with `{other}`"
                    )
        return arguments
