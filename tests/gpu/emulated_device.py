"""A second device for torch, emulated in Python. Like a GPU, it refuses the host's operands.

Its tensors are real ones of torch's spare backend, over host memory. Importing this module
changes torch for good, so it belongs in a process of its own.
"""

import traceback
from contextlib import contextmanager

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("second")
DEVICE, HOST, aten = torch.device("second", 0), torch.device("cpu"), torch.ops.aten
_ANY_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
# A GPU must finish these before the host can go on, as they give it a value or a shape.
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "bincount"}

torch.backends.mkldnn.enabled = False  # the guard against its heap fault is for the host alone

_noting = []


@contextmanager
def noting_waits():
    """Each as the number of values that went to the host, and the file that asked for it."""
    _noting.append([])
    yield _noting[-1]
    _noting.pop()


def _note_wait(values):
    for waits in _noting:
        waits.append((values, traceback.extract_stack(limit=3)[0].filename))


def _aliased(tensor, device):
    """The same memory, as a tensor of `device`."""
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), device, memory.nbytes()
    )
    storage.owner = memory
    if device == HOST:
        alias = torch.empty(0, dtype=tensor.dtype)
    else:
        alias = torch._C._acc.create_empty_tensor((0,), tensor.dtype)
    return _pointed(alias, storage, tensor)


def _pointed(tensor, storage, like):
    place = like.storage_offset(), like.shape, like.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(_ANY_KERNEL, tensor, storage, *place)


def _on_host(value):
    if isinstance(value, torch.device):
        return HOST
    if isinstance(value, torch.Tensor) and not value.is_cpu:
        return (
            _aliased(value, HOST) if value.numel() else torch.empty(value.shape, dtype=value.dtype)
        )
    return value


def _mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, each) for each in value])
    return function(value)


def _check(op, tensors):
    name = op.overloadpacket.__name__
    is_indexing = name in ("index", "_index_put_impl_")
    if name in _WAITING or (is_indexing and any(t.dtype == torch.bool for t in tensors[1:])):
        _note_wait(1)
    on_host = [tensor for tensor in tensors if tensor.is_cpu]
    if on_host and is_indexing and not tensors[0].is_cpu:
        _note_wait(0)
    elif on_host and (
        any(t.dim() for t in on_host) or (op._schema.is_mutable and tensors[0].is_cpu)
    ):
        raise RuntimeError(f"{name} expected all tensors to be on the same device")


def compute(op, *args, **kwargs):
    given = {}  # by the id of its alias

    def noted(value):
        alias = _on_host(value)
        if isinstance(value, torch.Tensor):
            given[id(alias)] = value
        return alias

    def on_device(result):
        if not isinstance(result, torch.Tensor):
            return result
        if (own := given.get(id(result))) is None or not op._schema.is_mutable:
            return _aliased(result, DEVICE)
        if own.shape != result.shape:  # an `out` that was resized
            _pointed(own, _aliased(result, DEVICE).untyped_storage(), result)
        return own

    args, kwargs = _mapped(noted, args), {k: _mapped(noted, v) for k, v in kwargs.items()}
    _check(op, list(given.values()))
    return _mapped(on_device, op(*args, **kwargs))


def _copy(source, target, non_blocking=False):
    if target.is_cpu or (source.is_cpu and not non_blocking):
        _note_wait(source.numel() * target.is_cpu)
    _on_host(target).copy_(_on_host(source))
    return target


_fallback, _kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_fallback.fallback(compute, "PrivateUse1")
_kernels.impl("_copy_from", _copy, "PrivateUse1")
for each in (aten.convolution.default, aten.convolution_backward.default):
    _kernels.impl(each, lambda *a, op=each, **k: compute(op, *a, **k), "PrivateUse1")


# torch has no generator or allocator for such a device.
_generator, _randn, _deepcopy = torch.Generator, torch.randn, torch.Tensor.__deepcopy__


class _Generator(_generator):
    def __new__(cls, device=HOST):
        return _generator()


def _drawn(*shape, device=None, **more):
    return _randn(*shape, **more).to(device, non_blocking=True)


torch.Generator, torch.randn = _Generator, _drawn
torch.Tensor.__deepcopy__ = lambda x, memo: _deepcopy(x, memo) if x.is_cpu else x.clone()


def graphed(module, samples):
    """As torch.cuda.make_graphed_callables: trial passes, then results in the same memory."""
    parameters = [each for each in module.parameters() if each.requires_grad]
    for _ in range(3):
        outputs = module(*samples).detach()
    wanted = [each for each in (*samples, *parameters) if each.requires_grad]
    gradients = [torch.empty_like(each) for each in wanted]

    class Replay(torch.autograd.Function):
        @staticmethod
        def forward(ctx, inputs, *parameters):
            replays.append(module)
            samples[0].data.copy_(inputs)
            with torch.enable_grad():
                Replay.outputs = module(*samples)
            return outputs.copy_(Replay.outputs).detach()

        @staticmethod
        def backward(ctx, gradient):
            found = torch.autograd.grad(Replay.outputs, wanted, gradient)
            given = [kept.copy_(new).detach() for kept, new in zip(gradients, found, strict=True)]
            return *[None] * (not samples[0].requires_grad), *given

    return lambda inputs: Replay.apply(inputs, *parameters)


replays = []
torch.cuda.make_graphed_callables = graphed
