"""`xla-linalg bench`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from tqdm import tqdm

from .. import _libraries
from .._arguments import UsageError
from .._libraries import Library
from . import _csv, _grid, _latency, _step_table, _sweep, _table
from ._cases import CASES
from ._measure import measure
from ._results import Result
from ._sweep_cases import SWEEP_CASES


def run(
    device: str | None,
    full: bool,
    functions: Sequence[str],
    dtypes: Sequence[str],
    shapes: Sequence[_grid.BatchAndSize],
    csv: Path | None,
    plot: Path | None,
    steps: Sequence[str] | None,
    sweep: bool,
    latency: bool,
) -> int:
    for_grid = any((full, functions, dtypes, shapes, csv, plot))
    if sweep and any((full, csv, plot, latency, steps is not None)):
        raise UsageError("--sweep takes no other flag but --device, --function, --dtype, --shape.")
    if unknown := [name for name in functions if name not in (SWEEP_CASES if sweep else CASES)]:
        raise UsageError(f"{unknown[0]} is timed only {'without' if sweep else 'with'} --sweep.")
    if latency and (for_grid or steps is not None):
        raise UsageError("--latency takes no other flag but --device.")
    if steps is not None and for_grid:
        raise UsageError("--steps takes no other flag but --device.")
    if csv and plot and csv.resolve() == plot.resolve():
        raise UsageError(f"--csv and --plot both name {csv}.")
    device = device or _libraries.best_device()
    if not any(_libraries.backends(device)):
        raise UsageError("neither torch nor CuPy finds a GPU. `xla-linalg info` says more.")
    if latency:
        return _report_latency(device)
    if steps is not None:
        return _status(_step_table.report(steps, list(_libraries.peers(device))))
    if plot:
        from . import _plot  # Slow to import, so only on request, but ahead of the long run.

    libraries = list(_libraries.peers(device))
    differentiates = any(library.is_backend and library.differentiates for library in libraries)
    if not differentiates and any(name.endswith("+grad") for name in functions):
        raise UsageError(f"the +grad rows need torch, on the device {device}.")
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
