"""`xla-linalg run`."""

import builtins
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from .. import accelerate
from ._arguments import UsageError


def run(words: list[str], targets: list[str], report: bool) -> int:
    script, *arguments = words[1:] if words[0] == "--" else words
    if not Path(script).is_file():
        raise UsageError(f"there is no file {script}.")
    try:
        handle = accelerate(*targets)
    except (ModuleNotFoundError, RuntimeError) as error:
        raise UsageError(str(error).removeprefix("accelerate: ")) from None
    # It lasts until Python exits: the script's threads and exit handlers outlast this function.
    sys.argv = [script, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path(script).resolve().parent)
    try:
        _run_as_main(str(Path(script).absolute()))
    finally:
        if report:
            counts = ", ".join(f"{name} {count}" for name, count in handle.calls.most_common())
            print(f"xla_linalg served: {counts or 'no call'}", file=sys.stderr)
    return 0


def _run_as_main(path: str) -> None:
    """`runpy` would put our `__main__` back, where pickle looks for the script's classes."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(main).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    exec(loader.source_to_code(loader.get_data(path), path), vars(main))
