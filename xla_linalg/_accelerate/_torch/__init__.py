"""The `TorchFunctionMode` through which torch's calls come to us."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from xla_linalg_backends.core import reentrancy
from xla_linalg_backends.torch import _compat
from xla_linalg_backends.torch.tracing import PLAIN_TYPES

from .._serving import served
from .._sharing import Counters
from . import _cholesky, _lu, _products, _qr, _spectra  # noqa: F401  They fill the table.
from ._table import TRANSLATIONS

_UNSET_IS_COVERED = ("out", "driver", "dtype")


class _Mode(TorchFunctionMode):
    def __init__(self) -> None:
        self.counters = Counters()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # Every call and attribute of a tensor comes this way.
        if is_dynamo_compiling() or func not in TRANSLATIONS:
            return func(*args, **kwargs) if kwargs else func(*args)
        kwargs = kwargs or {}
        if is_compiling() or not self.counters or reentrancy.is_guarded():
            return func(*args, **kwargs)
        # A translation reads shapes. A subclass may have none, or may record that we read it.
        if not PLAIN_TYPES.issuperset(types):
            return func(*args, **kwargs)
        for x in (*args, *kwargs.values()):
            if type(x) in PLAIN_TYPES and x.is_nested:
                return func(*args, **kwargs)
        given = {k: v for k, v in kwargs.items() if v is not None or k not in _UNSET_IS_COVERED}
        return served("torch", TRANSLATIONS[func], func, args, given, self.counters)


@contextmanager
def serving_torch(calls: Counter[str]) -> Iterator[None]:
    """A thread has one mode, however many handles there are."""
    ours = [mode for mode in _compat.function_modes() if isinstance(mode, _Mode)]
    mode = ours[0] if ours else _Mode()
    if not ours:
        _insert(mode)
    try:
        with mode.counters.including(calls):
            yield
    finally:
        # From another thread the mode cannot be removed. It stays, and serves nothing.
        if not mode.counters:
            _set_modes([other for other in _compat.function_modes() if other is not mode])


def _insert(mode: TorchFunctionMode) -> None:
    """Go below the modes in force, since each pops the top one as its block is left."""
    modes = _compat.function_modes()
    # The exception is that of `set_default_device`, which must find itself at the bottom.
    modes.insert(int(bool(modes) and modes[0] is _compat.default_device_mode()), mode)
    _set_modes(modes)


def _set_modes(modes: Sequence[TorchFunctionMode]) -> None:
    for _ in _compat.function_modes():
        _compat.pop_function_mode()
    for mode in modes:
        _compat.push_function_mode(mode)
