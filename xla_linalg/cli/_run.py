"""`xla-linalg run`."""

import runpy
import sys
from pathlib import Path

from .. import accelerate
from ._arguments import UsageError


def run(script: str, arguments: list[str], targets: list[str], report: bool) -> int:
    if not Path(script).is_file():
        raise UsageError(f"there is no file {script}.")
    try:
        handle = accelerate(*targets)
    except (ModuleNotFoundError, RuntimeError) as error:
        raise UsageError(str(error).removeprefix("accelerate: ")) from None
    # It lasts until Python exits: the script's threads and exit handlers outlast this function.
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    try:
        runpy.run_path(script, run_name="__main__")
    finally:
        if report:
            counts = ", ".join(f"{name} {count}" for name, count in handle.calls.most_common())
            print(f"xla_linalg served: {counts or 'no call'}", file=sys.stderr)
    return 0
