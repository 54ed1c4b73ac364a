"""The results as lines of text: one for each library that ours runs through."""

from collections.abc import Iterator, Sequence

from .._libraries import Library
from ._results import Cell, Result

LEGEND = (
    "Times are in microseconds; ~ marks what is scaled up from a smaller batch.\n"
    "speedup: the fastest peer's time over ours. x copy: ours over a plain copy's."
)


def machine(libraries: Sequence[Library]) -> str:
    versions = ", ".join(f"{x.name} {x.module.__version__}" for x in libraries)
    return f"{libraries[0].device_name()}; {versions}"


def header(peers: Sequence[str]) -> str:
    ours = ["ours", "speedup", "x copy", "peak MiB"]
    return _line(["function", "dtype", "shape"], "through", [*ours, *peers, "copy"], "route")


def lines(result: Result, peers: Sequence[str]) -> Iterator[str]:
    row, best = result.row, result.fastest("peer")
    by_library = {cell.library: cell for cell in result.of("peer")}
    labels = [row.function, row.dtype, row.shape]
    others = [*(_time(by_library.get(name)) for name in peers), _time(result.fastest("copy"))]
    for cell in result.of("ours"):
        ours = [
            _time(cell),
            _number(result.speedup(cell), 2, cell, best),
            _number(result.copies(cell), 2, cell),
            _number(None if cell.peak_bytes is None else cell.peak_bytes / 2**20, 1),
        ]
        yield _line(labels, cell.library, ours + others, cell.route)
        labels, others = [""] * len(labels), [""] * len(others)
    for cell in result.cells:
        if cell.failure:
            yield f"  ! {cell.role} ({cell.library}): {cell.failure}"


def _line(labels: Sequence[str], library: str, numbers: Sequence[str], route: str) -> str:
    function, dtype, shape = labels
    columns = "".join(f" {number:>8}" for number in numbers)
    return f"{function:<8} {dtype:<10} {shape:<12} {library:<7}{columns}  {route}".rstrip()


def _time(cell: Cell | None) -> str:
    if cell is None:
        return "-"
    if cell.seconds is None:
        return cell.failure.partition(":")[0]
    return _number(cell.seconds * 1e6, 1 if cell.seconds < 1e-3 else 0, cell)


def _number(value: float | None, decimals: int, *sources: Cell | None) -> str:
    if value is None:
        return ""
    scaled = any(cell and cell.scaled_from for cell in sources)
    return f"{'~' * scaled}{value:.{decimals}f}"
