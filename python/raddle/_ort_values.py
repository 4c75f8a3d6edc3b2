"""ONNX Runtime's tensors and bindings, over NumPy's arrays."""

import ctypes
import math
from collections.abc import Sequence
from typing import Any

from raddle import _native
from raddle._errors import InputError
from raddle._ort_options import refuse

# By ONNX's number: ONNX Runtime's name for a type, and NumPy's for what holds it.
TYPES = {
    1: ("float", "float32"),
    2: ("uint8", "uint8"),
    3: ("int8", "int8"),
    4: ("uint16", "uint16"),
    5: ("int16", "int16"),
    6: ("int32", "int32"),
    7: ("int64", "int64"),
    8: ("string", "object"),
    9: ("bool", "bool"),
    10: ("float16", "float16"),
    11: ("double", "float64"),
    12: ("uint32", "uint32"),
    13: ("uint64", "uint64"),
    16: ("bfloat16", "bfloat16"),
}


def dtype_of(element_type: Any) -> Any:
    """From ONNX's number, or from anything that NumPy takes for a type."""
    import numpy

    from raddle import _arrays

    if isinstance(element_type, int):
        element_type = TYPES.get(element_type, TYPES[1])[1]
    return _arrays.bfloat16() if element_type == "bfloat16" else numpy.dtype(element_type)


def _is_gpu(device_type: str, device_id: int) -> bool:
    if device_type != "cpu" and not (device_type == "cuda" and not device_id and _native.has_gpu()):
        refuse(f"tensors on the device `{device_type}:{device_id}`")
    return device_type == "cuda"


def _placed(array: Any, is_gpu: bool) -> Any:
    from raddle import _arrays, _device

    return _device.uploaded(_arrays.dense("array", array)) if is_gpu else array


class OrtValue:
    """A tensor, which on the host shares its memory with the array that it was made from."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @classmethod
    def ortvalue_from_numpy(
        cls, array: Any, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> "OrtValue":
        return cls(_placed(array, _is_gpu(device_type, device_id)))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        import numpy

        zeros = numpy.zeros(shape, dtype_of(element_type))
        return cls(_placed(zeros, _is_gpu(device_type, device_id)))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> "OrtValue":
        import numpy

        from raddle import _device

        if _device.is_on_device(data):
            return cls(_device.borrowed("the tensor", data, _device.DEFAULT_STREAM))
        return cls(numpy.from_dlpack(data))

    def numpy(self) -> Any:
        return self._array.numpy() if self.device_name() == "cuda" else self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy().__array__(dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self._array.__dlpack_device__()

    def update_inplace(self, data: Any) -> None:
        array, new = self._array, data.numpy() if isinstance(data, OrtValue) else data
        if (array.dtype, array.shape) != (new.dtype, new.shape):
            own, given = (f"{each.dtype}{list(each.shape)}" for each in (array, new))
            raise InputError(f"a tensor of {own} cannot take the values of one of {given}")
        if self.device_name() == "cuda":
            _native.transfer(self.data_ptr(), new, True)
        else:
            array[...] = new

    def data_ptr(self) -> int:
        return int(
            self._array._address if self.device_name() == "cuda" else self._array.ctypes.data
        )

    def device_name(self) -> str:
        return "cuda" if self._array is None or hasattr(self._array, "_address") else "cpu"

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def element_type(self) -> int:
        return next(number for number in TYPES if dtype_of(number) == self._array.dtype)

    def data_type(self) -> str:
        return f"tensor({TYPES[self.element_type()][0]})"

    def tensor_size_in_bytes(self) -> int:
        return int(self._array.nbytes)

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return False


def _at_address(element_type: Any, shape: Sequence[int], address: int, is_gpu: bool) -> OrtValue:
    import numpy

    from raddle._device import DeviceArray

    dtype = dtype_of(element_type)
    size = math.prod(shape) * dtype.itemsize
    if size and not address:
        raise InputError("a tensor that has elements needs an address")
    if is_gpu:
        return OrtValue(DeviceArray(address, dtype, shape))
    memory = (ctypes.c_char * size).from_address(address) if size else bytearray()
    return OrtValue(numpy.frombuffer(memory, dtype).reshape(shape))


class IOBinding:
    """The inputs and outputs of `run_with_iobinding`. They are read anew for each run."""

    def __init__(self, session: Any = None) -> None:
        self._inputs: dict[str, Any] = {}
        # An output with no tensor gets a new one from each run. On the GPU, it has an empty value.
        self._outputs: dict[str, OrtValue | None] = {}
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[name] = ortvalue

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        is_gpu = _is_gpu(device_type, device_id)
        self._inputs[name] = _at_address(element_type, shape, buffer_ptr, is_gpu)

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        is_gpu = _is_gpu(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = OrtValue(None) if is_gpu else None
        elif element_type is None or shape is None:
            raise InputError(f"the memory of output `{name}` needs an element type and a shape")
        else:
            self._outputs[name] = _at_address(element_type, shape, buffer_ptr, is_gpu)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._outputs[name] = ortvalue

    def _receive(self, arrays: list[Any]) -> None:
        self._results = []
        for bound, array in zip(self._outputs.values(), arrays, strict=True):
            if bound is not None and bound._array is None:
                bound = OrtValue(_placed(array, not hasattr(array, "_address")))
            elif bound is not None and bound._array is not array:
                bound.update_inplace(array)
            self._results.append(bound or OrtValue(array))

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [each.numpy().copy() for each in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, []

    def synchronize_inputs(self) -> None:
        """Has nothing to wait for: a run follows the work of the default stream."""

    def synchronize_outputs(self) -> None:
        """Has nothing to wait for: a run has ended when it returns."""
