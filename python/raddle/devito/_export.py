"""An operator as files that the command builds for MPI, a GPU or a wafer."""

from pathlib import Path

import numpy as np

from raddle._errors import CompileError, InputError
from raddle._program import PathLike
from raddle.devito._arguments import Arguments
from raddle.devito._phase import Launch, Runner


class Export:
    """What `Operator.export` has written."""

    def __init__(self, folder: Path, runners: list[Runner], arguments: Arguments) -> None:
        launches: list[Launch] = []
        for runner in runners:
            targets = (own.target for own in runner.phase.statements if own.target.is_Indexed)
            if not launches and not any(own.function.is_DiscreteFunction for own in targets):
                # Devito's own arrays of what no step changes are inputs like any others.
                runner.run(arguments)
            else:
                launches += runner.launches(arguments)
        if len(launches) != 1:
            raise CompileError(
                f"this operator takes {len(launches)} runs, and an export is one; give snapshots "
                "and equations outside the time loop to another operator"
            )
        self._launch = launches[0]
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        for name, array in self._launch.inputs().items():
            np.save(folder / "inputs" / f"{name}.npy", array)
        (folder / "program.rad").write_text(self._launch.program.text + "\n")

    def load(self, folder: PathLike) -> None:
        """Puts the outputs of a run into the functions' `data`."""
        places = self._launch.outputs()
        found = {name: np.load(Path(folder, f"{name}.npy"), mmap_mode="r") for name in places}
        for name, own in places.items():
            if (found[name].dtype, found[name].shape) != (own.dtype, own.shape):
                raise InputError(f"{Path(folder, name)}.npy is not an output of this export")
        for name, own in places.items():
            np.copyto(own, found[name])
