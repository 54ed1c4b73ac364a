"""Acts on a package once it has been imported."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _is_package(spec: ModuleSpec | None) -> bool:
    """A program's own file, or a plain folder, may have a library's name."""
    return spec is not None and spec.has_location and spec.submodule_search_locations is not None


class _Watcher:
    def __init__(self, name: str, action: Callable[[ModuleType], object]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        # The finders after this one may be other watchers, or those of an editable install.
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path) for finder in later)), None)
        if spec and _is_package(spec):
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if self in sys.meta_path:
                    # Python binds it in its package only later, and the action may look for it.
                    package, _, child = name.rpartition(".")
                    if package:
                        setattr(sys.modules[package], child, module)
                    self._action(module)

            loader.exec_module = execute_and_act
        return spec


@contextmanager
def after_import(name: str, action: Callable[[ModuleType], object]) -> Iterator[None]:
    """Call `action` with a package: now, or when it is imported within the block."""
    if name in sys.modules:
        if _is_package(getattr(sys.modules[name], "__spec__", None)):
            action(import_module(name))  # It waits for another thread that is still importing.
        yield
        return
    watcher = _Watcher(name, action)
    sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        sys.meta_path.remove(watcher)
