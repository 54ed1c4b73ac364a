"""Gives our signs to the decompositions in TorchScript and in compiled or exported graphs.

These call operators, and not the functions that we replace, so only a kernel in torch's dispatcher
sees them. One in Python adds 10 to 20 us to every decomposition, of any size and by any caller. So
it is registered only from when a graph needs it, until the last handle is restored.
"""

import re
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
from torch.compiler import is_dynamo_compiling

from xla_linalg_backends.torch import _compat

from .._replacing import Replacements
from .._signs import Vectors
from .._tensors import TorchTarget

# A call that is not inlined could reach anything.
_MAY_DECOMPOSE = re.compile(r"aten::_?(linalg_)?(svd|eigh?)\(|prim::Call")


class GraphTarget(TorchTarget):
    def __init__(self) -> None:
        super().__init__(one_thread=True)
        self._library: Any = None
        # A thread may be about to call a kernel as it is removed, so the last few are kept alive.
        self._kernels: deque[object] = deque(maxlen=1000)
        self._other_scripts: WeakSet[Any] = WeakSet()
        self._registering = threading.Lock()
        self._entries = Replacements()
        for places, run in ((_compat.SCRIPT_CALLS, self._script), (_compat.operators(), self._run)):
            for place in places:
                self._entries.add(*place, partial(run, getattr(*place)))

    @contextmanager
    def while_in_place(self) -> Iterator[None]:
        try:
            with super().while_in_place(), self._entries.in_place(False):
                if _compat.has_graphs_in_cpp():
                    self._register()
                yield
        finally:
            with self._registering:
                self._library = None  # That removes its kernels.

    def can_turn(self, vectors: Any) -> bool:
        """Dynamo does not guard a method such as `x.svd()`, so its graph must not hold signs."""
        is_traced = not is_dynamo_compiling() and _compat.values_are_fake()
        if is_traced and self._entries.are_in_place:
            self._register()
        return (not is_traced or torch.compiler.is_exporting()) and super().can_turn(vectors)

    @_compat.hidden_from_dynamo
    def _script(self, call: Callable[..., Any], script: Any, /, *args: Any, **kwargs: Any) -> Any:
        if script not in self._other_scripts:
            if self._library or _MAY_DECOMPOSE.search(str(script.inlined_graph)):
                return self._run(call, script, *args, **kwargs)
            self._other_scripts.add(script)
        return call(script, *args, **kwargs)

    @_compat.hidden_from_dynamo
    def _run(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._register()
        return call(*args, **kwargs)

    def _register(self) -> None:
        if not self._library:
            with self._registering:
                if not self._library and self._entries.are_in_place:
                    self._library = self._registered()

    def _registered(self) -> Any:
        library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
        keys = ["CPU", *["CUDA"] * bool(torch.version.cuda or torch.version.hip)]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for operator, name in _compat.DECOMPOSITIONS.items():
                for key in keys:
                    original = torch.library.get_kernel(operator, key).call_boxed
                    kernel = partial(self._kernel, original, Vectors("torch", name, False))
                    library.impl(operator, kernel, key, with_keyset=True)
                    self._kernels.append(torch.library.get_kernel(operator, key))
        return library

    @_compat.hidden_from_dynamo
    def _kernel(self, original: Any, vectors: Vectors, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        caller = sys._getframe().f_back  # A thread that TorchScript has forked has none.
        is_graph = (
            not caller
            or caller.f_code is GraphTarget._run.__code__
            or caller.f_globals.get("__name__", "").startswith(_compat.GENERATED_MODULES)
        )
        if is_graph and self._entries.are_in_place and result[-1].numel():
            arrays = vectors.among(result)
            if vectors.may_be_served(self, arrays) and not self.keeps_signs():
                with _compat.with_lazy_views():
                    self.turn_in_place(arrays)
        return result
