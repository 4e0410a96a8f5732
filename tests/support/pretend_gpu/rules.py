"""What CUDA refuses, and what makes the host wait for it."""

from functools import cached_property

import torch
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
INDEXING |= {aten._unsafe_index, aten._unsafe_index_put}
FUSED_OPTIMIZERS = {aten._fused_adam_, aten._fused_adamw_, aten._fused_sgd_}
TAKE_HOST_SCALARS = {aten.fill_, aten.masked_fill, aten.masked_fill_} | FUSED_OPTIMIZERS
# Their result, or its shape, depends on values that are on the device.
READ_VALUES = {
    aten._local_scalar_dense,
    aten.equal,
    aten.nonzero,
    aten.masked_select,
    aten.bincount,
    aten._unique2,
    aten._linalg_eigh,
}


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def on_device(tensor):
    return hasattr(tensor, "on_host")


class Call:
    """One call of an ATen operator."""

    def __init__(self, operator, args, kwargs):
        self.operator = operator
        self.family = operator.overloadpacket
        self.args = args
        self.kwargs = kwargs
        self.tensors = tensors_in((args, kwargs))

    @cached_property
    def named(self):
        names = [argument.name for argument in self.operator._schema.arguments]
        return dict(zip(names, self.args)) | self.kwargs

    @cached_property
    def written(self):
        """The tensors that it changes in place."""
        names = [argument.name for argument in self.operator._schema.arguments if argument.is_write]
        if self.family is aten.native_batch_norm and self.named["training"]:
            names += ["running_mean", "running_var"]  # its schema does not own up to these
        return tensors_in([self.named.get(name) for name in names])

    @cached_property
    def result_on_device(self):
        if target := self.kwargs.get("device"):
            return target.type == "cuda"
        if self.family in COPIES | INDEXING:
            return on_device(self.tensors[0])
        return any(map(on_device, self.tensors))

    def check(self):
        if not all(map(self._may_stay_on_host, self.tensors)):
            raise RuntimeError(f"Expected all tensors to be on the same device: {self.operator}")
        if self.named.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if self.family in FUSED_OPTIMIZERS:
            lists = [tensors for tensors in self.args[:4] if isinstance(tensors, list) and tensors]
            if any(len(set(map(_layout, tensors))) > 1 for tensors in zip(*lists)):
                raise RuntimeError("params, grads and their states must have same dtype and layout")

    def makes_host_wait(self):
        if self.family in READ_VALUES:
            return True
        if self.family is aten.index:
            if any(index.dtype == torch.bool for index in tensors_in(self.args[1])):
                return True
        crosses = any(on_device(tensor) != self.result_on_device for tensor in self.tensors)
        return self.family in COPIES | INDEXING and crosses and not self.named.get("non_blocking")

    def _may_stay_on_host(self, tensor):
        if on_device(tensor) or self.family in COPIES or self.kwargs.get("device"):
            return True
        if any(tensor is written for written in self.written):
            return False
        if self.family in INDEXING:
            is_index = any(tensor is index for index in self.args[1])
            return is_index or tensor.ndim == 0
        takes_scalars = (
            torch.Tag.pointwise in self.operator.tags or self.family in TAKE_HOST_SCALARS
        )
        return takes_scalars and tensor.ndim == 0


def _layout(tensor):
    strides = [stride for stride, length in zip(tensor.stride(), tensor.shape) if length > 1]
    return tensor.dtype, *strides
