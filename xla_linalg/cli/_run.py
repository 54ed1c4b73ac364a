"""`xla-linalg run`."""

import builtins
import runpy
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, cast

from .._accelerate import _wins, installed, start, start_with_imports
from .._accelerate._tally import Tally
from . import _report
from ._arguments import UsageError


def run(words: list[str], targets: list[str], report: bool, is_module: bool) -> int:
    program, *arguments = words[1:] if words[0] == "--" else words
    if not (is_module or Path(program).is_file()):
        raise UsageError(f"there is no file {program}.")
    tally = Tally(covers_all_threads=True)
    # It lasts until Python exits: the program's threads and exit handlers outlast this function.
    try:
        start(installed(targets), tally) if targets else start_with_imports(tally)
    except (ModuleNotFoundError, RuntimeError) as error:
        raise UsageError(str(error).removeprefix("accelerate: ")) from None
    if report:
        _wins.SWITCHES.add(_wins.REPORTING)
    sys.argv = ["-m" if is_module else program, *arguments]
    if not sys.flags.safe_path:
        sys.path[0] = str(Path.cwd() if is_module else Path(program).resolve().parent)
    # `runpy`'s public functions would put our `__main__` back, where pickle looks for classes.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    try:
        if is_module:
            cast(Any, runpy)._run_module_as_main(program)  # It is what `python -m` calls.
        else:
            _run_script(str(Path(program).absolute()), vars(main))
    finally:
        if report:
            print(_report.report(tally), file=sys.stderr)
    return 0


def _run_script(path: str, names: dict[str, Any]) -> None:
    loader = SourceFileLoader("__main__", path)
    names.update(__file__=path, __cached__=None, __loader__=loader)
    exec(loader.source_to_code(loader.get_data(path), path), names)
