"""Arrays on a GPU, and the stream on which a run takes them."""

import itertools
import math
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from raddle import _arrays, _native
from raddle._errors import InputError, UsageError

# DLPack's numbers for CUDA's own and managed memory, for CUDA's default stream, and for types.
_CUDA, _MANAGED = 2, 13
DEFAULT_STREAM = 1
_KINDS = {0: "i", 1: "u", 2: "f", 4: "V", 6: "b"}
_CODES = {kind: code for code, kind in _KINDS.items()}

Described = tuple[int, str, int, Sequence[int]]


class DeviceArray:
    """A dense array on the GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it with no copy."""

    def __init__(
        self,
        address: int,
        dtype: np.dtype[Any],
        shape: Sequence[int],
        owner: object = None,
        stream: int | None = None,
    ) -> None:
        self._address, self._owner, self._stream = address, owner, stream
        self.dtype, self.shape, self.ndim = dtype, tuple(shape), len(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, once the run that computes it has ended."""
        array = np.empty(self.shape, self.dtype)
        if isinstance(self._owner, _native.DeviceMemory):
            self._owner.read(array)
        else:
            _native.transfer(self._address, array, False)
        return array

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, (_CUDA, 0)) or not _native.has_gpu():
            raise BufferError("it can only be shared where it is, on a GPU; `numpy()` copies it")
        self._share_with(handle_of(0 if stream in (None, -1) else stream))
        element = (_CODES[self.dtype.kind], 8 * self.dtype.itemsize, 1)
        return _native.new_capsule(self, self._address, element, self.shape)

    def __repr__(self) -> str:
        return f"<raddle.DeviceArray {self.dtype}{list(self.shape)}>"

    def _share_with(self, stream: int) -> None:
        if isinstance(self._owner, _native.DeviceMemory):
            self._owner.share_with(stream)

    def _described(self) -> Described:
        return self._address, self.dtype.kind, self.dtype.itemsize, self.shape

    def _meets(self, other: "DeviceArray") -> bool:
        ends = (own._address + own.nbytes for own in (self, other))
        return max(self._address, other._address) < min(ends)


def uploaded(array: NDArray[Any]) -> DeviceArray:
    memory = _native.DeviceMemory(array.nbytes)
    _native.transfer(memory.address, array, True)
    return DeviceArray(memory.address, array.dtype, array.shape, memory)


def is_on_device(value: Any) -> bool:
    where = None if isinstance(value, np.ndarray) else getattr(value, "__dlpack_device__", None)
    return where is not None and where()[0] in (_CUDA, _MANAGED)


def handle_of(stream: Any) -> int:
    """The default stream also stands for each thread's own, with which it keeps order."""
    given = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(given, int) or given < 0:
        raise UsageError(
            f"`cuda_stream` is {stream!r}; give a stream of PyTorch or CuPy, or a handle"
        )
    return given if given > 2 else DEFAULT_STREAM


def _stream_of(value: Any) -> int | None:
    """That on which its library would use it, and reuse its memory."""
    torch, cupy = map(sys.modules.get, ("torch", "cupy"))
    if torch and isinstance(value, torch.Tensor):
        return handle_of(torch.cuda.current_stream(value.device))
    if cupy and isinstance(value, cupy.ndarray):
        return handle_of(cupy.cuda.get_current_stream())
    return value._stream if isinstance(value, DeviceArray) else None


def borrowed(role: str, value: Any, stream: int, may_copy: bool = False) -> DeviceArray:
    """Its library has `stream` wait for the value."""
    if isinstance(value, DeviceArray):
        value._share_with(stream)
        return value
    if number := value.__dlpack_device__()[1]:
        raise InputError(
            f"{role} is on GPU {number}; make that the first with CUDA_VISIBLE_DEVICES"
        )
    try:
        plain = value.resolve_neg() if may_copy and hasattr(value, "resolve_neg") else value
        capsule = plain.__dlpack__(stream=stream)
        address, (code, bits, lanes), shape, strides = _native.open_capsule(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as cause:
        raise InputError(f"{role} cannot be read as an array: {cause}") from cause
    if code not in _KINDS or bits < 8 or lanes != 1:
        raise InputError(f"{role} has the type {value.dtype}, which no program takes")
    steps = itertools.accumulate(reversed(shape), operator.mul, initial=1)
    axes = zip(reversed(shape), reversed(strides or []), steps, strict=False)
    if 0 in shape or all(size == 1 or stride == step for size, stride, step in axes):
        dtype = (
            _arrays.bfloat16() if _KINDS[code] == "V" else np.dtype(f"{_KINDS[code]}{bits // 8}")
        )
        return DeviceArray(address, dtype, shape, capsule)
    if not may_copy:
        raise InputError(f"{role} must be dense, and in C order")
    return borrowed(
        role, value.contiguous() if hasattr(value, "contiguous") else value.copy(), stream
    )


def run(
    model: _native.Model,
    queue_run: Callable[..., list[tuple[list[int], _native.DeviceMemory | None]]],
    inputs: Mapping[str, Any],
    out: Mapping[str, Any],
    cuda_stream: Any,
) -> dict[str, Any]:
    """A run with a tensor on the device, or a stream, leaves its outputs there."""
    on_device = {name: own for name, own in inputs.items() if is_on_device(own)}
    for name in (name for name, own in out.items() if not is_on_device(own)):
        raise InputError(f"output `{name}` must be given a tensor on the GPU, as this run is there")
    if model._is_emulated:
        if out or not all(isinstance(own, DeviceArray) for own in on_device.values()):
            raise InputError('the emulator cannot reach a GPU\'s memory; use target="cuda"')
        inputs, on_device = {**inputs, **{n: own.numpy() for n, own in on_device.items()}}, {}
    streams = list(map(_stream_of, [*on_device.values(), *out.values()]))
    stream = next(filter(None, streams), 0) if cuda_stream is None else cuda_stream
    stream = handle_of(stream)

    read = {n: borrowed(f"input `{n}`", own, stream, True) for n, own in on_device.items()}
    written: dict[str, DeviceArray] = {}
    for name, value in out.items():
        own = borrowed(f"output `{name}`", value, stream)
        for other in (n for n, each in [*read.items(), *written.items()] if own._meets(each)):
            raise InputError(f"output `{name}` shares memory with `{other}`; give it its own")
        written[name] = own
    given: dict[str, Any] = {name: own._described() for name, own in read.items()}
    if len(given) < len(inputs):
        dtypes = {own.name: own.dtype for own in model.inputs}
        given |= {n: _arrays.dense(n, inputs[n], dtypes.get(n)) for n in inputs.keys() - given}
    # Memory that another stream may reuse must not be let go of before the run has ended.
    waits = any(own != stream for own in streams)
    results = queue_run(given, {n: own._described() for n, own in written.items()}, stream, waits)
    return {
        name: DeviceArray(memory.address, dtype, shape, memory, stream) if memory else out[name]
        for (name, dtype), (shape, memory) in zip(model._results, results, strict=True)
    }
