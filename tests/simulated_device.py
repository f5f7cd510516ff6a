"""A device that computes on the CPU and enforces a GPU's rules: no mixed devices, and no float64, which MPS lacks."""

from contextlib import contextmanager, nullcontext
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")  # the only other device that every build of torch has
aten = torch.ops.aten
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class DeviceTensor(torch.Tensor):
    """Reports `DEVICE`, and holds its values in the CPU tensor `values_on_cpu`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        assert values.dtype != torch.float64, "float64 on the device"
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, values.shape, dtype=values.dtype, device=DEVICE, **layout)
        tensor.values_on_cpu = values
        return tensor

    def tolist(self):
        return self.values_on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run_operation(operation, args, kwargs or {})


def _run_operation(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_on_device = any(tensor.is_meta for tensor in tensors)
    if operation.overloadpacket in _INDEXING:  # CPU indices may index a device's tensor
        tensors = [args[0], *args[2:3]]
    if is_on_device and operation.overloadpacket is not aten.copy_:
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), f"mixed devices in {operation}"
    if kwargs.get("device") is not None:
        is_on_device = torch.device(kwargs["device"]) == DEVICE
        assert not (is_on_device and kwargs.get("generator")), f"a CPU generator in {operation}"
        kwargs = kwargs | {"device": torch.device("cpu")}

    cpu_args, cpu_kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.values_on_cpu, (args, kwargs))
    output = operation(*cpu_args, **cpu_kwargs)
    if "out" in kwargs:
        return kwargs["out"]
    if operation.overloadpacket.__name__.endswith("_"):
        return args[0]
    return tree_map_only(torch.Tensor, DeviceTensor, output) if is_on_device else output


class _InterceptOperations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run_operation(operation, args, kwargs or {})


class _ConvertLists(TorchFunctionMode):
    """Torch discards a list's values when it converts them for the meta device."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and torch.device(kwargs.get("device") or "cpu") == DEVICE:
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        if function is torch.Tensor.__getitem__ and isinstance(args[1], list):
            return args[0][torch.tensor(args[1], dtype=torch.int64)]
        return function(*args, **kwargs)


@contextmanager
def simulate_device():
    """Give tensors on `DEVICE` values within the block."""
    with patch("torch.autocast", lambda *_, **__: nullcontext()), _InterceptOperations(), _ConvertLists():
        yield
