"""Tensors that say they are on CUDA, and the running of operators on them."""

from contextlib import contextmanager

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from pretend_gpu.card import card
from pretend_gpu.rules import Call, on_device

CPU = torch.device("cpu")


class DeviceTensor(torch.Tensor):
    """A shell around `on_host`, which has the values."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    disguised = None  # during a backward pass, the list of the tensors that it has made

    def __new__(cls, on_host):
        shell = cls._make_wrapper_subclass(
            cls,
            on_host.shape,
            strides=on_host.stride(),
            storage_offset=on_host.storage_offset(),
            dtype=on_host.dtype,
            device=card.device if cls.disguised is None else CPU,
        )
        shell.on_host = on_host
        if cls.disguised is not None:
            cls.disguised.append(shell)
        return shell

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})

    @property
    def data(self):
        return torch.Tensor.data.__get__(self)

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.on_host = other.on_host

    def refresh(self):
        """Take on the card's name, and the shape that the values have now."""
        self.data = DeviceTensor(self.on_host)

    def backward(self, *args, **kwargs):
        # Autograd asks the driver for the stream of each CUDA gradient, so for the length of the
        # pass new tensors say that they are on the CPU. The rules still know better.
        made = DeviceTensor.disguised = []
        try:
            super().backward(*args, **kwargs)
        finally:
            DeviceTensor.disguised = None
            for tensor in made:
                tensor.refresh()

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"DeviceTensor({self.on_host!r})"

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        twin = self.detach().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(twin, self.requires_grad)
        return twin


class Interception(TorchDispatchMode):
    """Catches the operators that take no tensor yet, such as zeros(device="cuda")."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run(operator, args, kwargs or {})


def run(operator, args, kwargs):
    if DeviceTensor.disguised is not None and kwargs.get("device"):
        kwargs = kwargs | {"device": card.device}
    call = Call(operator, args, kwargs)
    if not (call.result_on_device or any(map(on_device, call.tensors))):
        return operator(*args, **kwargs)
    if not card.has_kernels:
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    call.check()
    for observer in card.observers:
        observer(call.family)
    if call.makes_host_wait():
        card.wait(operator)

    args, kwargs = tree_map_only(DeviceTensor, lambda tensor: tensor.on_host, (args, kwargs))
    if kwargs.get("device"):
        kwargs["device"] = CPU
    if card.capture:
        result = card.capture.record(call, args, kwargs)
    else:
        result = compute(operator, args, kwargs)
    return _wrapped(result, call) if call.result_on_device else result


def compute(operator, args, kwargs):
    """Run an operator on the host's values, with the card's random numbers."""
    # With this key the values keep track of their views and versions, as ordinary tensors do.
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **kwargs)
        with _cards_generator():
            return operator(*args, **kwargs)


@contextmanager
def _cards_generator():
    if card.generator_is_capturing and not card.capture:
        raise RuntimeError("Offset increment outside graph capture encountered unexpectedly.")
    hosts_state = torch.get_rng_state()
    torch.set_rng_state(card.generator.get_state())
    try:
        yield
    finally:
        card.generator.set_state(torch.get_rng_state())
        torch.set_rng_state(hosts_state)


def _wrapped(result, call):
    """An operator that works in place returns the shell that it was given."""
    shells = {id(tensor.on_host): tensor for tensor in call.written if on_device(tensor)}
    for shell in shells.values():
        if shell.shape != shell.on_host.shape:
            shell.refresh()

    def shell_of(values):
        return shells[id(values)] if id(values) in shells else DeviceTensor(values)

    return tree_map_only(torch.Tensor, shell_of, result)
