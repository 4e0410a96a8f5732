"""Training one network on several ranks."""

from torch import nn
lazy from timm.layers import convert_sync_batchnorm

from uqrun.runtime.device import Runtime


def with_synchronised_batch_norm(network: nn.Module, runtime: Runtime) -> nn.Module:
    """Changes the network itself. torch has SyncBatchNorm only for CUDA."""
    if runtime.world == 1 or not runtime.on_cuda:
        return network
    # torch's own conversion would drop the activation inside timm's layers.
    return convert_sync_batchnorm(network).eval()


def with_averaged_gradients(module: nn.Module, runtime: Runtime) -> nn.Module:
    if runtime.world == 1:
        return module
    # Looking for unused parameters also keeps DDP from regrouping its buckets after the first step,
    # which would change the order of its sums, and so the rounding, in a resumed run.
    return nn.parallel.DistributedDataParallel(
        module,
        find_unused_parameters=True,
        forward_sync_buffers=False,  # they are shared once an epoch, before validation
    )
