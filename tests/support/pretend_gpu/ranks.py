"""Stand-ins for NCCL, for DDP's C++ reducer and for the kernels of SyncBatchNorm."""

import torch
import torch.distributed as dist
from torch import nn

from pretend_gpu.rules import on_device

_init_process_group = dist.init_process_group


def init_process_group(backend, **options):
    """Gloo carries the values. It is told to take CUDA tensors only if NCCL would have."""
    _init_process_group("cpu:gloo,cuda:gloo" if "cuda:nccl" in backend else "cpu:gloo", **options)


def _summed(tensor):
    assert on_device(tensor)
    total = tensor.clone()
    dist.all_reduce(total.on_host)
    return total


class DistributedDataParallel(nn.Module):
    def __init__(self, module, **_options):
        super().__init__()
        self.module = module
        for parameter in module.parameters():
            parameter.register_hook(lambda gradient: _summed(gradient) / dist.get_world_size())

    def forward(self, *inputs):
        return self.module(*inputs)


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(_context, tensor):
        return _summed(tensor)

    @staticmethod
    def backward(_context, gradient):
        return _summed(gradient)


def sync_batch_norm(x, weight, bias, running_mean, running_var, eps, momentum, _group, _world):
    by_channel = x.float().movedim(1, -1)
    values = by_channel.flatten(0, -2)
    count = _summed(values.new_full((), len(values)))
    mean = _SumOverRanks.apply(values.sum(0)) / count
    variance = _SumOverRanks.apply((values - mean).square().sum(0)) / count
    with torch.no_grad():
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * count / (count - 1), momentum)
    normalised = (by_channel - mean) * (variance + eps).rsqrt()
    return (normalised * weight + bias).movedim(-1, 1).to(x.dtype)
