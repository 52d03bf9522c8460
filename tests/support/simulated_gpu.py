"""A GPU for machines that have none. It computes on the CPU, and refuses what CUDA refuses.

Inside `installed`, Python code sees `cuda:0`, and so takes the branches that it takes on a GPU. torch's C++ sees its
spare backend. An operator that mixes this device with the CPU raises, as does a CPU's generator. `waits` counts how
often the host would have waited for the device. It cannot be removed again, so it needs a process of its own.

It shows nothing of NCCL, DeepSpeed, Triton or CUDA's own kernels, and of autocast only the operators named here.
"""

import threading
import traceback
import types
from collections import Counter
from contextlib import contextmanager

import torch
from torch.autograd.graph import _engine_run_backward
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend
from torch.utils.checkpoint import set_checkpoint_early_stop

NAME = "Simulated GPU"
CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_BACKEND = "simulated"
aten = torch.ops.aten

# The host needs their values, or the size of their result.
_READS = {aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.equal, aten.nonzero, aten.masked_select}
_READS |= {aten._unique2, aten.unique_dim, aten.unique_consecutive, aten.bincount}
_COPIES = {aten._to_copy, aten.copy_}
# Their second argument is a list of indices, which may be on the CPU.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_CHANGE_SHAPE = {aten.squeeze_, aten.unsqueeze_, aten.t_, aten.transpose_, aten.resize_, aten.as_strided_, aten.set_}
# What CUDA's autocast computes in 16 bits and in 32, of the operators that a decoder uses.
_LOWERED = {"linear", "matmul", "__matmul__", "mm", "bmm", "addmm", "scaled_dot_product_attention"}
_RAISED = {"softmax", "log_softmax", "sum", "cumsum", "cumprod", "pow", "rsqrt", "exp", "log", "rms_norm", "layer_norm"}

waits = Counter()


class OnGpu(torch.Tensor):
    """`values` is the tensor on the CPU that holds its numbers."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda = CUDA, True

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        with torch._C.DisableTorchFunction():
            tensor = torch.Tensor._make_wrapper_subclass(cls, values.shape, device=f"{_BACKEND}:0", **layout)
        tensor.values = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, _types, arguments=(), options=None):
        return _compute(operator, arguments, options or {})

    @property
    def data(self):
        return super().data

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.values = other.values

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def data_ptr(self):
        return self.values.data_ptr()

    def untyped_storage(self):
        return self.values.untyped_storage()

    def __reduce_ex__(self, protocol):
        return self.values.__reduce_ex__(protocol)

    def __deepcopy__(self, _memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"OnGpu({self.values!r})"

    def __format__(self, spec):
        return format(self.cpu(), spec)


def _compute(operator, arguments, options):
    given = [leaf for leaf in _leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
    from_gpu = any(isinstance(tensor, OnGpu) for tensor in given)
    to_gpu = options["device"].type == _BACKEND if options.get("device") else from_gpu
    if not (from_gpu or to_gpu):
        return operator(*arguments, **options)
    kind = operator.overloadpacket
    _refuse_the_cpu(kind, arguments, options)
    if _must_wait(kind, arguments, to_gpu):
        waits[kind.__name__] += 1

    originals = {id(_on_cpu(tensor)): tensor for tensor in given}
    plain_arguments, plain_options = _mapped(_on_cpu, (arguments, options))
    with torch._C.DisableTorchFunction():
        if operator is aten.addmm.dtype_out:  # Only CUDA multiplies 16 bits into 32.
            operator, plain_arguments = aten.addmm.out, [tensor.float() for tensor in plain_arguments[:3]]
        result = operator(*plain_arguments, **plain_options)
        if kind in _CHANGE_SHAPE:
            torch.Tensor.data.__set__(arguments[0], OnGpu(result))

    def placed(value):
        if not isinstance(value, torch.Tensor):
            return value
        if operator._schema.is_mutable and id(value) in originals:
            return originals[id(value)]
        return OnGpu(value) if to_gpu else value

    return _mapped(placed, result)


def _mapped(function, value):
    """torch's `tree_map` would take most of a run's time."""
    if type(value) in (tuple, list):
        return type(value)([_mapped(function, item) for item in value])
    if type(value) is dict:
        return {key: _mapped(function, item) for key, item in value.items()}
    return function(value)


def _leaves(value):
    leaves = []
    _mapped(leaves.append, value)
    return leaves


def _on_cpu(value):
    if isinstance(value, OnGpu):
        return value.values
    return CPU if isinstance(value, torch.device) else value


def _refuse_the_cpu(kind, arguments, options):
    """CUDA takes from the CPU only copies, indices into its own tensors, and single numbers that it does not write."""
    if kind in _COPIES or kind.__name__.endswith("_like"):
        return
    checked = (arguments[0], arguments[2:]) if kind in _INDEXING else (arguments, options)
    written = [*arguments[:1]] if kind.__name__.endswith("_") else [options.get("out")]
    for value in _leaves(checked):
        if isinstance(value, torch.Generator):
            raise RuntimeError(f"{kind}: Expected a 'cuda' device type for generator but found 'cpu'")
        is_on_cpu = isinstance(value, torch.Tensor) and not isinstance(value, OnGpu)
        if is_on_cpu and (value.dim() or any(value is tensor for tensor in written)):
            raise RuntimeError(f"{kind}: Expected all tensors to be on the same device, but found cuda:0 and cpu")


def _must_wait(kind, arguments, to_gpu):
    """A copy from ordinary memory to the device waits too."""
    if kind is aten._to_copy:
        return isinstance(arguments[0], OnGpu) != to_gpu
    if kind is aten.copy_:
        return isinstance(arguments[0], OnGpu) != isinstance(arguments[1], OnGpu)
    if kind in _INDEXING:
        indices = [index for index in arguments[1] if index is not None]
        return any(index.dtype == torch.bool or not isinstance(index, OnGpu) for index in indices)
    return kind in _READS


class _Operators(TorchDispatchMode):
    """Also sees the operators that make a tensor out of nothing."""

    def __torch_dispatch__(self, operator, _types, arguments=(), options=None):
        try:
            return _compute(operator, arguments, options or {})
        except Exception:
            traceback.print_exc()  # In a backward pass, the process may abort before anything else can tell.
            raise


class _Functions(TorchFunctionMode):
    """Translates the device's name, and does what happens before torch's dispatcher."""

    def __torch_function__(self, function, _types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        if function is torch.Tensor.backward:
            # Checkpointing and TRL's output layer run Python code in there, which needs this mode too.
            with self:
                return _engine_run_backward(arguments, (torch.ones_like(arguments[0]),), False, False, (), True, True)
        if name == "pin_memory":
            return arguments[0]
        options.pop("pin_memory", None)
        if name == "cuda":
            function, name, arguments = torch.Tensor.to, "to", (arguments[0], CUDA)
        if name == "to":
            arguments = tuple(map(_translated, arguments))
        if options.get("device") is not None and name != "device":
            options["device"] = _translated(options["device"])
        if name in ("tensor", "as_tensor", "new_tensor"):
            return _from_values(name, arguments, options)
        if name in ("__getitem__", "__setitem__") and isinstance(arguments[0], OnGpu):
            arguments = (arguments[0], _index(arguments[1]), *(_value(arguments[0], new) for new in arguments[2:]))
        if torch.is_autocast_enabled("cuda") and "out" not in options and options.get("dtype") is None:
            arguments, options = _autocast(name, arguments, options)
        if function is functional.scaled_dot_product_attention and isinstance(arguments[0], OnGpu):
            _refuse_the_cpu(aten.scaled_dot_product_attention, arguments, options)
        return function(*arguments, **options)


def _translated(value):
    names_it = isinstance(value, str | torch.device) and str(value).startswith("cuda")
    return torch.device(_BACKEND, 0) if names_it or type(value) is int else value


def _from_values(name, arguments, options):
    """torch builds these below all modes."""
    if name == "new_tensor":
        like, *arguments = arguments
        name, options = "tensor", {"dtype": like.dtype, "device": _BACKEND if like.is_cuda else CPU} | options
    device, needs_gradient = options.pop("device", None), options.pop("requires_grad", False)
    if isinstance(arguments[0], list | tuple):
        arguments = (_mapped(lambda value: value.cpu() if isinstance(value, OnGpu) else value, arguments[0]),)
    tensor = getattr(torch, name)(*arguments, **options)
    tensor = tensor if device is None else tensor.to(device)
    return tensor.requires_grad_() if needs_gradient else tensor


def _index(index):
    if isinstance(index, tuple):
        return tuple(map(_index, index))
    return torch.tensor(index, dtype=None if index else torch.long) if isinstance(index, list) else index


def _value(target, new):
    return new if isinstance(new, torch.Tensor) else torch.full((), new, dtype=target.dtype, device=_BACKEND)


def _autocast(name, arguments, options):
    if name not in _LOWERED | _RAISED:
        return arguments, options
    dtype = torch.get_autocast_dtype("cuda") if name in _LOWERED else torch.float32

    def cast(value):
        is_cast = isinstance(value, OnGpu) and value.is_floating_point() and value.dtype != torch.float64
        return value.to(dtype) if is_cast else value

    return _mapped(cast, (arguments, options))


def _pretend_cuda():
    """The device draws from the CPU's generator, so it has no state of its own to save."""
    properties = types.SimpleNamespace(name=NAME, major=8, minor=0, total_memory=40 << 30)
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": NAME,
        "get_device_capability": (8, 0),
        "get_device_properties": properties,
        "max_memory_allocated": 0,
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        **dict.fromkeys(("set_device", "set_rng_state", "synchronize", "empty_cache")),
    }
    for module in (torch.cuda, torch.cuda.random):
        for name, answer in answers.items():
            setattr(module, name, lambda *_, answer=answer, **__: answer)
    torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
    torch.version.cuda = "13.0"

    def restore(storage, location):
        """What is loaded onto the device from a pickle stays on the CPU, from where its user has to copy it."""
        return storage if location.startswith("cuda") else None

    torch.serialization.register_package(0, lambda _storage: None, restore)


class _Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


@contextmanager
def installed():
    _setup_privateuseone_for_python_backend(_BACKEND, _Backend())
    _pretend_cuda()
    # A module's weights keep their identity as they move, as on a GPU. Tied weights rely on it.
    torch.__future__.set_swap_module_params_on_conversion(True)
    threading.Thread._bootstrap_inner = _in_this_thread()(threading.Thread._bootstrap_inner)
    # A checkpoint ends its second pass with an exception, and the engine survives none on a backend written in Python.
    with _in_this_thread(), set_checkpoint_early_stop(False):
        yield


@contextmanager
def _in_this_thread():
    with torch.autograd.set_multithreading_enabled(False), _Operators(), _Functions():
        yield
