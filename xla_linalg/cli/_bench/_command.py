"""`xla-linalg bench`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from tqdm import tqdm

from .. import _libraries
from .._arguments import UsageError
from .._libraries import Library
from . import _csv, _grid, _latency, _lists, _step_table, _sweep, _table
from ._cases import CASES
from ._measure import measure
from ._results import Result
from ._sweep_cases import SWEEP_CASES

_ASK_INFO = "`xla-linalg info` says more."


def run(
    device: str | None,
    full: bool,
    functions: Sequence[str],
    dtypes: Sequence[str],
    shapes: Sequence[_grid.BatchAndSize],
    csv: Path | None,
    plot: Path | None,
    steps: Sequence[str] | None,
    foreach: Sequence[str] | None,
    only: Sequence[str],
    sweep: bool,
    latency: bool,
) -> int:
    for_grid = any((full, functions, dtypes, shapes, csv, plot))
    if sweep + latency + (steps is not None) + (foreach is not None) > 1:
        raise UsageError("each of --steps, --foreach, --sweep and --latency excludes the others.")
    if sweep and any((full, csv, plot)):
        raise UsageError(
            "--sweep takes no other flag but --device, --library, --function, --dtype, --shape."
        )
    if unknown := [name for name in functions if name not in (SWEEP_CASES if sweep else CASES)]:
        raise UsageError(f"{unknown[0]} is timed only {'without' if sweep else 'with'} --sweep.")
    if latency and (for_grid or only):
        raise UsageError("--latency takes no other flag but --device.")
    if for_grid and not (steps is None and foreach is None):
        raise UsageError("--steps and --foreach take no other flag but --device and --library.")
    if csv and plot and csv.resolve() == plot.resolve():
        raise UsageError(f"--csv and --plot both name {csv}.")
    if latency:
        return _report_latency(device or _libraries.best_device())
    device = device or ("cuda" if any(_libraries.peers("cuda", only)) else "cpu")
    libraries = list(_libraries.peers(device, only))
    if sweep and not only:  # JAX would compile each of its thousands of calls.
        libraries = [library for library in libraries if library.is_eager]
    if not any(library.is_backend for library in libraries):
        raise UsageError(
            f"xla_linalg cannot run on {device} through {', '.join(only)}. {_ASK_INFO}"
            if only
            else f"none of torch, CuPy and JAX finds a GPU. {_ASK_INFO}"
        )
    if steps is not None:
        return _status(_step_table.report(steps, libraries))
    if foreach is not None:
        return _status(_lists.report(foreach, libraries))
    if plot:
        from . import _plot  # Slow to import, so only on request, but ahead of the long run.

    differentiates = any(library.is_backend and library.differentiates for library in libraries)
    if not differentiates and any(name.endswith("+grad") for name in functions):
        raise UsageError(f"the +grad rows need torch or JAX, on the device {device}.")
    if sweep:
        return _status(_sweep.report(functions, dtypes, shapes, libraries))
    rows = _grid.select(full, functions, dtypes, shapes)
    if not differentiates:
        rows = [row for row in rows if not CASES[row.function].differentiated]
    results = _measure_all(rows, libraries, csv)
    if plot:
        _plot.save(results, libraries[0].device_name(), plot)
    return _status(sum(bool(cell.failure) for result in results for cell in result.of("ours")))


def _status(failures: int) -> int:
    if failures:
        print(f"xla_linalg failed in {failures} of its cells.", file=sys.stderr)
    return int(failures > 0)


def _report_latency(device: str) -> int:
    if not any(_libraries.backends(device)):
        raise UsageError(f"neither torch nor CuPy finds a GPU. {_ASK_INFO}")
    for line in _latency.report(_libraries.backends(device) if device == "cuda" else ()):
        print(line, flush=True)
    if device == "cpu":
        print("Python overhead and first calls are measured only on a GPU.")
    return 0


def _measure_all(
    rows: Sequence[_grid.Row], libraries: Sequence[Library], csv: Path | None
) -> list[Result]:
    device_name, names = libraries[0].device_name(), [library.name for library in libraries]
    print(f"{_table.machine(libraries)}\n{_table.LEGEND}\n\n{_table.header(names)}", flush=True)
    results = []
    with _csv.recording(csv, device_name) if csv else nullcontext() as record:
        for row in tqdm(rows, unit="row", leave=False, disable=None):
            results.append(measure(row, libraries))
            tqdm.write("\n".join(_table.lines(results[-1], names)))
            sys.stdout.flush()
            if record:
                record(results[-1])
    return results
