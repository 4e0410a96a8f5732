"""Making torch believe in the pretend card. Several of these calls are private to torch."""

from types import SimpleNamespace

import torch
import torch._dynamo  # it lists torch.cuda's functions on import, and must see the real ones

from pretend_gpu import graphs, ranks
from pretend_gpu.card import card
from pretend_gpu.rules import on_device
from pretend_gpu.tensors import Interception


def install():
    _patch_dispatcher()
    _patch_cuda()
    _patch_ranks()
    Interception().__enter__()


def _patch_dispatcher():
    torch._C._ensureCUDADeviceGuardSet()  # with no driver, the guard does nothing
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device=) is intercepted
    torch.autograd.set_multithreading_enabled(False)
    # With another backend as the accelerator, autograd does not ask CUDA for streams.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("pretend")
    torch.backends.cudnn.enabled = False
    torch.Tensor.pin_memory = torch.Tensor.clone
    # Module.to must make new parameters, where it would otherwise change them in place.
    torch._has_compatible_shallow_copy_type = lambda old, new: on_device(old) == on_device(new)


def _nothing(*_args, **_kwargs):
    return None


def _set_device(device):
    card.index = device if isinstance(device, int) else device.index


def _patch_cuda():
    card.stream = graphs.Stream()
    replacements = {
        "init": _nothing,
        "_lazy_init": _nothing,
        "empty_cache": _nothing,
        "reset_peak_memory_stats": _nothing,
        "is_available": lambda: True,
        "device_count": lambda: card.count,
        "current_device": lambda: card.index,
        "set_device": _set_device,
        "get_device_name": lambda *_: "Pretend GPU",
        "get_device_capability": lambda *_: (9, 0) if card.has_kernels else (7, 0),
        "get_device_properties": lambda *_: SimpleNamespace(uuid=f"pretend-{card.index}"),
        "is_bf16_supported": lambda **_: card.has_bf16,
        "mem_get_info": lambda *_: (card.free_bytes, card.free_bytes),
        "max_memory_allocated": lambda *_: 0,
        "manual_seed": card.generator.manual_seed,
        "default_generators": [graphs.Generator()] * 8,
        "Stream": graphs.Stream,
        "stream": graphs.on_stream,
        "current_stream": lambda *_: card.stream,
        "is_current_stream_capturing": lambda: card.capture is not None,
        "CUDAGraph": graphs.Graph,
        "graph": graphs.capturing,
        "graph_pool_handle": lambda: (0, 1),
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    torch._C._cuda_endAllocateToPool = _nothing
    torch.accelerator.current_stream = torch.cuda.current_stream
    torch.accelerator.current_accelerator = lambda **_: card.device


def _patch_ranks():
    torch.distributed.init_process_group = ranks.init_process_group
    torch.nn.parallel.DistributedDataParallel = ranks.DistributedDataParallel
    torch.nn.modules.batchnorm.sync_batch_norm = SimpleNamespace(apply=ranks.sync_batch_norm)
