"""ONNX Runtime's session."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from raddle import _native
from raddle._errors import Error, InputError
from raddle._ort_options import GPU_PROVIDER, PROVIDER, SessionOptions, refuse
from raddle._ort_values import TYPES, IOBinding, OrtValue, dtype_of
from raddle._program import Choices, PathLike, ProgramLike, program_of
from raddle._variants import Input, Variants

Providers = Sequence[str | tuple[str, Any]]


class NodeArg(NamedTuple):
    """An input or an output, as the model declares it. A size may be a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class ModelMetadata(NamedTuple):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class _Port(NamedTuple):
    name: str
    element_type: int
    # A dimension has a name, and says whether the model gave it that.
    shape: list[int | tuple[str, bool]] | None
    has_default: bool
    # A classifier's classes, and whether they are those of the columns.
    classes: tuple[list[Any], bool] | None
    is_sequence: bool
    is_optional: bool

    def with_sizes(self, sizes: Mapping[str, int]) -> "_Port":
        def size(each: int | tuple[str, bool]) -> int | tuple[str, bool]:
            return each if isinstance(each, int) else sizes.get(each[0], each)

        return self._replace(shape=self.shape and list(map(size, self.shape)))

    def sizes(self) -> list[int | str] | None:
        if self.shape is None:
            return None
        return [size if isinstance(size, int) else size[0] for size in self.shape]

    def node_arg(self) -> NodeArg:
        kind = f"tensor({TYPES.get(self.element_type, ['undefined'])[0]})"
        if self.classes and self.classes[1]:
            key = "string" if str in map(type, self.classes[0]) else "int64"
            kind = f"seq(map({key},tensor(float)))"
        elif self.is_sequence:
            kind = f"seq({kind})"
        kind = f"optional({kind})" if self.is_optional else kind
        shape = [] if self.is_sequence else self.shape or []
        sizes = [n if isinstance(n, int) else n[0] if n[1] else None for n in shape]
        return NodeArg(self.name, kind, sizes)


def _named(array: Any, classes: list[Any], are_columns: bool) -> Any:
    import numpy

    if are_columns:
        return [dict(zip(classes, row, strict=True)) for row in array.tolist()]
    return numpy.array(classes, object)[array]


def _gathered(results: dict[str, Any], port: _Port) -> Any:
    """An output that is a sequence or an optional. Element 0 of `y` is called `y.0`."""
    names = takewhile(results.__contains__, (f"{port.name}.{n}" for n in count()))
    elements = [results.pop(name) for name in names]
    return results.get(port.name, elements or (None if port.is_optional else []))


def _write_new_rows(
    results: dict[str, Any],
    declared: set[str],
    inputs: Mapping[str, Any],
    bound: Mapping[str, OrtValue | None],
) -> None:
    """Makes the outputs that are an input with new rows: in place, if that is bound to both."""
    import numpy

    writes = []
    for key in [key for key in results if "/rows of " in key and key not in declared]:
        name, past = key.split("/rows of ", 1)
        rows, cache, target = results.pop(key), inputs[past], bound.get(name)
        if target and target.numpy().__array_interface__ == cache.__array_interface__:
            results[name] = target.numpy()
        else:
            results[name] = numpy.array(cache, rows.dtype, order="C")
        writes.append((results[name], results.pop(f"{name}/positions"), rows))
    for cache, positions, rows in writes:
        *leading, _ = numpy.indices(rows.shape[: positions.ndim], sparse=True)
        cache[(*leading, positions)] = rows


def _gpu_options(providers: Providers | None, options: Any) -> dict[str, str] | None:
    """Those of CUDA's provider, if that is the first of `providers` to be available."""
    chosen, missing = None, []
    for each, listed in zip_longest(providers or [], options or []):
        name, own = (each, listed) if isinstance(each, str | None) else each
        if name == GPU_PROVIDER and _native.has_gpu():
            chosen = {key: str(value) for key, value in (own or {}).items()}
        if chosen is not None or name in (PROVIDER, None):
            break
        missing.append(name)
    if missing:
        used = "CPU" if chosen is None else "GPU"
        warnings.warn(f"{missing[0]} is not available, so the {used} is used", stacklevel=3)
    if chosen and chosen.get("device_id", "0") != "0":
        refuse("a `device_id` other than 0; CUDA_VISIBLE_DEVICES chooses the GPU")
    return chosen


class InferenceSession:
    """Runs an ONNX model, as `onnxruntime.InferenceSession` does.

    A model of fixed shapes is compiled at once, and any other on its first run, for all sizes.
    `db` names the records of `raddle.tune`. Further keywords are ignored, as ONNX Runtime's are
    about its own optimisers and providers.
    """

    def __init__(
        self,
        path_or_bytes: ProgramLike,
        sess_options: Any = None,
        providers: Providers | None = None,
        provider_options: Any = None,
        *,
        db: PathLike | None = None,
        **_: Any,
    ) -> None:
        import numpy

        from raddle import _arrays

        self._gpu = _gpu_options(providers, provider_options)
        self._options = options = sess_options or SessionOptions()
        for name in ("enable_profiling", "optimized_model_filepath"):
            if getattr(options, name, None):
                refuse(f"the option `{name}`")
        is_file = isinstance(path_or_bytes, str | os.PathLike)
        self._model_path = os.fspath(path_or_bytes) if is_file else None  # type: ignore[arg-type]
        program = program_of(path_or_bytes if self._model_path is None else Path(self._model_path))
        inputs, outputs, (texts, version, properties) = _native.onnx_interface(program)
        self._inputs, self._outputs = (
            [_Port(*port).with_sizes(getattr(options, "_sizes", {})) for port in ports]
            for ports in (inputs, outputs)
        )
        version = 2**63 - 1 if version is None else version
        self._metadata = ModelMetadata._make([*texts, version, dict(properties)])
        self._classes = {port.name: port.classes for port in self._outputs if port.classes}
        self._dtypes = {port.name: dtype_of(port.element_type) for port in self._inputs}
        self._array, self._dense = numpy.ndarray, _arrays.dense
        self._containers = [
            port
            for port in self._outputs
            if port.is_optional or (port.is_sequence and not port.classes)
        ]
        declared = {
            port.name: Input(port.sizes(), port.has_default, port.is_sequence or port.is_optional)
            for port in self._inputs
        }
        self._lists = [port for port in self._inputs if declared[port.name].may_be_absent]
        named = {n[0] for port in inputs for n in port[2] or [] if not isinstance(n, int)}
        sizes = getattr(options, "_sizes", {}).items()
        choices = Choices(
            dims={name: (size, size) for name, size in sizes if name in named},
            threads=options.intra_op_num_threads or None,
            db=None if db is None else Path(db).absolute(),
            gives_new_rows=self._gpu is None,
            target=None if self._gpu is None else "cuda",
        )
        self._variants = Variants(program, declared, choices)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Any]:
        """The named outputs, or all of them."""
        return self._run(output_names, input_feed, run_options, {})

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any,
        bound: Mapping[str, OrtValue | None],
    ) -> list[Any]:
        if run_options is not None and run_options.terminate:
            raise Error("the run was cancelled, since its options have `terminate` set")
        arrays = dict(input_feed)
        for port in self._lists:
            given = arrays.pop(port.name, None)
            if port.is_sequence:
                for n, each in enumerate(given or []):
                    arrays[f"{port.name}.{n}"] = self._dense(
                        port.name, each, self._dtypes[port.name]
                    )
            elif given is not None:
                arrays[port.name] = given
        for name, value in arrays.items():
            if type(value) is not self._array:
                arrays[name] = self._input(name, value)
        if self._gpu is not None and any(type(own) is not self._array for own in arrays.values()):
            results = self._run_on_device(arrays, bound)
        else:
            results = self._variants.run(arrays)
        if len(results) > len(self._outputs) or self._containers:
            _write_new_rows(results, {each.name for each in self._outputs}, arrays, bound)
        for name, classes in self._classes.items():
            results[name] = _named(results[name], *classes)
        for port in self._containers:
            results[port.name] = _gathered(results, port)
        if not output_names:
            return [results[each.name] for each in self._outputs]
        try:
            return [results[name] for name in output_names]
        except KeyError as error:
            names = "`, `".join(results)
            raise InputError(
                f"`{error.args[0]}` is not an output; the model gives `{names}`"
            ) from None

    def _input(self, name: str, value: Any) -> Any:
        if isinstance(value, OrtValue):
            if self._gpu is not None and value.device_name() == "cuda":
                return value._array
            value = value.numpy()
        return self._dense(name, value, self._dtypes.get(name))

    def _run_on_device(
        self, arrays: dict[str, Any], bound: Mapping[str, OrtValue | None]
    ) -> dict[str, Any]:
        """Outputs that are bound to the GPU stay there."""
        there = {name: own for name, own in bound.items() if own and own.device_name() == "cuda"}
        out = {name: own._array for name, own in there.items() if own._array is not None}
        stream = int((self._gpu or {}).get("user_compute_stream", 0))
        results = self._variants.run(arrays, out=out, cuda_stream=stream)
        for name in there.keys() & results.keys():
            # A run then waits, as ONNX Runtime's do.
            results[name]._stream = None
        return {name: own if name in there else own.numpy() for name, own in results.items()}

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: Any = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: Any = None,
    ) -> None:
        """Runs on a new thread, and calls back with the outputs, `user_data` and any error."""

        def run() -> None:
            try:
                results, fault = self.run(output_names, input_feed, run_options), ""
            except Error as error:
                results, fault = [], str(error)
            callback(results, user_data, fault)

        threading.Thread(target=run).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: Any = None) -> None:
        if not iobinding._outputs:
            raise InputError("no output is bound")
        bound = iobinding._outputs
        iobinding._receive(self._run(list(bound), iobinding._inputs, run_options, bound))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must be given."""
        return [port.node_arg() for port in self._inputs if not port.has_default]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that a run may be given."""
        return [port.node_arg() for port in self._inputs if port.has_default]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` returns them."""
        return [port.node_arg() for port in self._outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return self._metadata

    def get_session_options(self) -> Any:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}} if self._gpu is None else {GPU_PROVIDER: self._gpu, PROVIDER: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Any = None
    ) -> None:
        chosen = _gpu_options(providers, provider_options)
        if (chosen is None) != (self._gpu is None):
            refuse("moving a session between the CPU and the GPU; make a new one")
        self._gpu = chosen

    def enable_fallback(self) -> None:
        """Has no effect, since no run changes its provider."""

    def disable_fallback(self) -> None:
        """Has no effect, since no run changes its provider."""
