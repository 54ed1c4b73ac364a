"""Every private name of torch that we use, so that a new release can break only this file.

Each has no public equivalent, or only one that takes longer than a launch.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar, cast

import torch
from torch._C import _functorch
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._subclasses.functional_tensor import mb_unwrap_functional_tensor
from torch.autograd import forward_ad
from torch.autograd.function import BackwardCFunction
from torch.fx.experimental import proxy_tensor
from torch.jit import _builtins
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _disable_current_modes, _get_current_dispatch_mode_stack

from ..core.types import Array

_C: Any = torch._C
_Function = TypeVar("_Function", bound=Callable[..., Any])
EXTENSION_MODULE: str = _C.__file__

# Tensors

has_storage = _C._has_storage
is_zero_tensor, is_view = torch.Tensor._is_zerotensor, torch.Tensor._is_view


def has_own_dispatch(x: Array) -> bool:
    return bool(_C._dispatch_keys(x).has(_C.DispatchKey.Python))


def allocator(device_type: str) -> Any:
    """Return `empty(shape, strides, dtype)` on the current device, as compiled graphs call it."""
    return getattr(_C._dynamo.guards, f"_empty_strided_{device_type}")


def tensor_guard(arrays: Sequence[Array]) -> Any:
    """Return the compiler's test of tensors' classes, dispatch keys, dtypes, devices, layouts."""
    sizes, strides = [[*x.shape] for x in arrays], [[*x.stride()] for x in arrays]
    guards = _C._dynamo.guards.TensorGuards
    return guards(*arrays, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides).check


def raw_stream_getter() -> Any:
    """Return the function from a device's index to the handle of its current stream."""
    return _C._cuda_getCurrentRawStream


# Modes

autocast_is_on, without_autocast = _C._is_any_autocast_enabled, _C._DisableAutocast
jit_is_tracing = _C._is_tracing
dispatch_mode_count, dispatch_modes = _C._len_torch_dispatch_stack, _get_current_dispatch_mode_stack
function_mode_is_on = _C._is_torch_function_mode_enabled
without_function_modes = _C.DisableTorchFunction


def function_mode_watches() -> bool:
    """Say whether a function mode is in force, other than those that set the default device."""
    modes = map(_C._get_function_stack_at, range(_C._len_torch_function_stack()))
    return not all(isinstance(mode, DeviceContext) for mode in modes)


def script_as(function: Any, original: Any) -> None:
    """Make TorchScript, which knows its builtins by identity, take one function for another."""
    if operator := cast(Any, _builtins)._find_builtin(original):
        cast(Any, _builtins)._register_builtin(function, operator)


def values_are_fake() -> bool:
    return _C._get_dispatch_mode(_C._TorchDispatchModeKey.FAKE) is not None


@contextmanager
def with_lazy_views() -> Iterator[None]:
    """Make the dispatcher heed lazy conjugation and negation again."""
    keys, excluding = _C.DispatchKey, _C._SetExcludeDispatchKeyGuard
    with excluding(keys.Conjugate, False), excluding(keys.Negative, False):
        yield


# Graphs

# The kernels that find vectors, by the function that they are for.
DECOMPOSITIONS = {
    **dict.fromkeys(("aten::_linalg_svd", "aten::_linalg_svd.U"), "svd"),
    **dict.fromkeys(("aten::_linalg_eigh", "aten::_linalg_eigh.eigenvalues"), "eigh"),
    "aten::linalg_eig.out": "eig",
}
SCRIPT_CALLS = [(kind, "__call__") for kind in (_C.ScriptFunction, _C.ScriptMethod)]


def operators() -> list[tuple[Any, str]]:
    """Return the places through which a graph in Python reaches those kernels."""
    names = "svd", "linalg_svd", "_linalg_svd", "linalg_eigh", "_linalg_eigh", "linalg_eig"
    packets = [getattr(torch.ops.aten, name) for name in names]
    overloads = [getattr(x, overload) for x in packets for overload in x.overloads()]
    return [(x, "_op") for x in (*packets, *overloads)]


# The modules that Inductor generates. With `cpp_wrapper` they call the kernels from C++.
GENERATED_MODULES = "torch._inductor.runtime.compile_tasks."


def has_graphs_in_cpp() -> bool:
    caches = sys.modules.get("torch._inductor.codecache")
    return hasattr(caches, "CppWrapperCodeCache") and bool(
        cast(Any, caches).CppWrapperCodeCache.cache
    )


def hidden_from_dynamo(function: _Function) -> _Function:
    """Unlike `torch.compiler.disable`, it adds no call, and does not import the compiler."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


# Autograd

below_autograd = _C._AutoDispatchBelowAutograd
dual_level = partial(getattr, forward_ad, "_current_level")  # -1 outside forward mode
running_node = _C._current_autograd_node  # None outside a backward pass
after_backward_pass = cast(Any, torch.autograd.Variable)._execution_engine.queue_callback
# What the engine calls on the node of an autograd function, and what installs any pair of hooks.
BACKWARD_METHODS = [x for x in ("apply", "apply_boxed") if hasattr(BackwardCFunction, x)]
PUSH_HOOKS = _C._autograd, "_push_saved_tensors_default_hooks"


def direct_apply(function: type[torch.autograd.Function]) -> Any:
    """Return its `apply` without the Python wrapper, which serves only torch.func.

    Its nodes also call `backward` at once, in place of looking it up in each pass.
    """
    cast(Any, function)._backward_cls.apply = function.backward
    return cast(Any, super(torch.autograd.Function, function)).apply


def in_backward_pass() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def traced_node(x: Array) -> torch.fx.Node | None:
    """Return the node that stands for a tensor in the graph that a compiler is recording."""
    mode, tracing = proxy_tensor.get_proxy_mode(), cast(Any, proxy_tensor)
    slot = mode and tracing.get_proxy_slot(mb_unwrap_functional_tensor(x), mode.tracer, None)
    return slot.proxy.node if slot else None


def without_dispatch_modes() -> AbstractContextManager[Any]:
    return cast(Any, _disable_current_modes)()  # type: ignore[no-any-return]


def saved_tensors_are_hooked() -> bool:
    return _C._autograd._top_saved_tensors_default_hooks(False) is not None


def in_a_step() -> bool:
    """Say whether a checkpoint may be running. A reentrant one turns forward mode off."""
    is_reentrant = not (_C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    return is_reentrant or in_backward_pass() or saved_tensors_are_hooked()


def pop_hooks() -> tuple[Any, Any] | None:
    """Remove and return this thread's innermost hooks for saved tensors, if it has any."""
    hooks: tuple[Any, Any] | None = _C._autograd._top_saved_tensors_default_hooks(True)
    if hooks:
        _C._autograd._pop_saved_tensors_default_hooks()
    return hooks


def forward_mode_on() -> AbstractContextManager[object]:
    return forward_ad._set_fwd_grad_enabled(True)


def unpack_dual(x: Array) -> Any:
    """Dual levels do not nest, and compiled code does not say which one it is in."""
    return torch._unpack_dual(x, 0)


# torch.func, and the older vmap that `is_grads_batched` uses

JVP, VMAP = _functorch.TransformType.Jvp, _functorch.TransformType.Vmap
transforms_are_active = _C._are_functorch_transforms_active
innermost_transform = retrieve_current_functorch_interpreter
is_wrapped, unwrapped = _functorch.is_functorch_wrapped_tensor, _functorch.get_unwrapped
remove_batch_axis, add_batch_axis = _functorch._unwrap_batched, _functorch._add_batch_dim
is_batched_gradient = _functorch.is_legacy_batchedtensor

# One is true if a transform, a mode, forward mode, a hook or a backward pass is around the caller.
# They are builtins, since after a routine of LAPACK a function in Python takes 10 us.
WATCHERS = (
    transforms_are_active,
    dispatch_mode_count,
    partial(vars(forward_ad).items().__contains__, ("_current_level", 0)),
    partial(_C._autograd._top_saved_tensors_default_hooks, False),
    running_node,
)


def active_transforms() -> list[Any]:
    """Return their kinds, the innermost last. There must be some."""
    return [level.key() for level in _functorch.get_interpreter_stack()]
