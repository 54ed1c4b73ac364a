"""The `TorchFunctionMode` through which torch's calls come to us."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._serving import Counters, served
from . import _cholesky, _lu, _products, _qr, _spectra  # noqa: F401  They fill the table.
from ._table import TRANSLATIONS

_UNSET_IS_COVERED = ("out", "driver", "dtype")


class _Mode(TorchFunctionMode):
    def __init__(self) -> None:
        self.counters = Counters()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling() or func not in TRANSLATIONS:
            return func(*args, **kwargs)
        given = {k: v for k, v in kwargs.items() if v is not None or k not in _UNSET_IS_COVERED}
        return served(TRANSLATIONS[func], func, args, given, self.counters)


@contextmanager
def serving_torch(calls: Counter[str]) -> Iterator[None]:
    """A thread has one mode, however many handles there are."""
    ours = [mode for mode in _modes() if isinstance(mode, _Mode)]
    mode = ours[0] if ours else _Mode()
    if not ours:
        torch._C._push_on_torch_function_stack(mode)
    try:
        with mode.counters.including(calls):
            yield
    finally:
        # From another thread the mode cannot be removed. It stays, and serves nothing.
        if not mode.counters:
            _remove(mode)


def _modes() -> list[TorchFunctionMode]:
    return list(map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack())))


def _remove(mode: TorchFunctionMode) -> None:
    """Modes that were entered since, such as `torch.device`, stay in force."""
    modes = _modes()
    for _ in modes:
        torch._C._pop_torch_function_stack()
    for other in modes:
        if other is not mode:
            torch._C._push_on_torch_function_stack(other)
