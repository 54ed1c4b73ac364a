"""Redraws the GPU's plots and tables in docs/performance-gpu.md, from the benchmark's CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, NullLocator

DOCS = Path(__file__).parent.parent / "docs"
RESULTS = DOCS / "results" / "h100.csv"

# A marker in the page names a table's functions, and the table runs to the next blank line.
_TABLE = re.compile(r"(<!-- table: (.*) -->\n\n)(\|.*\n)*")
_PLOTS = {
    "factorisations": ("inv", "solve", "slogdet", "cholesky", "qr", "matmul"),
    "spectra": ("eigvalsh", "eigh", "svd", "eig"),
}
_SHAPES = "The order of the float32 matrices, and under it their number"
_PEERS = {"torch": ("torch", "C1", "o"), "cupy": ("CuPy", "C2", "s"), "jax": ("JAX", "C4", "^")}


class Row(NamedTuple):
    function: str
    dtype: str
    batch: int
    n: int


class Time(NamedTuple):
    microseconds: float
    scaled: bool


# For each row and role, by library.
Results = dict[Row, dict[str, dict[str, Time]]]


def read(path: Path) -> Results:
    results: Results = defaultdict(lambda: defaultdict(dict))
    with path.open(newline="") as file:
        for record in csv.DictReader(file):
            if record["microseconds"]:
                row = Row(
                    record["function"], record["dtype"], *(int(record[x]) for x in ("batch", "n"))
                )
                time = Time(float(record["microseconds"]), bool(record["scaled_from"]))
                results[row][record["role"]][record["library"]] = time
    return dict(results)


def contest(results: Results, row: Row) -> tuple[Time, Time]:
    """Return our slowest way and the fastest peer."""
    return max(results[row]["ours"].values()), min(results[row]["peer"].values())


def cell(results: Results, row: Row) -> str:
    if row not in results:
        return ""
    ours, peer = contest(results, row)
    speedup = peer.microseconds / ours.microseconds
    if speedup >= 1000:
        speedup = float(f"{speedup:.3g}")
    decimals = 0 if speedup >= 20 else 1 if speedup >= 1.5 else 2
    scaled = "~" * (ours.scaled or peer.scaled)
    return f"{'~' * ours.scaled}{ours.microseconds:,.0f} ({scaled}{speedup:,.{decimals}f}x)"


def table(results: Results, functions: Sequence[str]) -> str:
    """A column for each function, or for each batch if there is only one function."""
    rows = [row for row in results if row.function in functions]
    if len(functions) == 1:
        batches = dict.fromkeys(row.batch for row in rows)
        head = ["n", *(f"Batch of {batch}" for batch in batches)]
        body = [
            [str(n), *(cell(results, rows[0]._replace(batch=batch, n=n)) for batch in batches)]
            for n in dict.fromkeys(row.n for row in rows)
        ]
    else:
        head = ["dtype", "Shape", *functions]
        body = [
            [
                dtype,
                f"{batch}x{n}x{n}",
                *(cell(results, Row(f, dtype, batch, n)) for f in functions),
            ]
            for dtype, batch, n in dict.fromkeys(row[1:] for row in rows)
        ]
    return "".join(f"| {' | '.join(line)} |\n" for line in [head, ["---"] * len(head), *body])


def draw(axes: Axes, results: Results, function: str) -> None:
    rows = [row for row in results if row[:2] == (function, "float32")]

    def seconds(times: Sequence[Time | None]) -> list[float]:
        return [time.microseconds / 1e6 if time else float("nan") for time in times]

    for library, (label, colour, marker) in _PEERS.items():
        times = seconds([results[row]["peer"].get(library) for row in rows])
        axes.plot(times, color=colour, marker=marker, markersize=4, linewidth=1, label=label)
    ours = seconds([max(results[row]["ours"].values()) for row in rows])
    axes.plot(ours, color="C0", marker="o", markersize=5, linewidth=2.5, label="xla_linalg")
    copies = seconds([min(results[row]["copy"].values()) for row in rows])
    axes.plot(copies, color="grey", linestyle=":", label="a copy of the input")
    axes.set_title(function, loc="left", fontweight="bold")
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 100 * low else (1,)))
    axes.yaxis.set_major_formatter(EngFormatter("s"))
    label_shapes(axes, rows)


def label_shapes(axes: Axes, rows: Sequence[Row]) -> None:
    axes.yaxis.set_minor_locator(NullLocator())
    labels = [f"{row.n}\n{EngFormatter(sep='')(row.batch)}" for row in rows]
    axes.set_xticks(range(len(rows)), labels, fontsize=8)
    axes.grid(alpha=0.3)


def plot(results: Results, functions: Sequence[str], path: Path) -> None:
    figure = Figure(figsize=(9, 1.4 * len(functions) + 0.8), layout="constrained")
    for position, function in enumerate(functions, start=1):
        draw(figure.add_subplot(len(functions) // 2, 2, position), results, function)
    figure.supxlabel(_SHAPES, fontsize=10)
    figure.supylabel("Time of one call (lower is faster)", fontsize=10)
    handles, labels = figure.axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside upper center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=130)


def plot_speedups(results: Results, path: Path) -> None:
    """The README's summary of both other plots."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot()
    for function in ("svd", "qr", "eigh", "solve", "cholesky", "matmul"):
        rows = [row for row in results if row[:2] == (function, "float32")]
        pairs = [contest(results, row) for row in rows]
        speedups = [peer.microseconds / ours.microseconds for ours, peer in pairs]
        axes.plot(speedups, marker="o", markersize=4, label=function)
    axes.axhline(1, color="grey", linewidth=1)
    axes.set(yscale="log", xlabel=_SHAPES, ylabel="Times as fast")
    axes.set_title("Beside the fastest of torch, CuPy and JAX, on an H100", loc="left")
    axes.yaxis.set_major_formatter("{x:g}x")
    label_shapes(axes, rows)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main() -> None:
    results, page = read(RESULTS), DOCS / "performance-gpu.md"
    text = _TABLE.sub(lambda found: found[1] + table(results, found[2].split()), page.read_text())
    page.write_text(text)
    for name, functions in _PLOTS.items():
        plot(results, functions, RESULTS.with_name(f"{name}.png"))
    plot_speedups(results, RESULTS.with_name("speedups.png"))


if __name__ == "__main__":
    main()
