"""The results as a picture: a panel for each function, and in it a line of dots for each row."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from ._results import Cell, Result

_COLOURS = {"numpy": "C0", "scipy": "C9", "torch": "C1", "cupy": "C2", "jax": "C4"}


def save(results: Sequence[Result], title: str, path: Path) -> None:
    panels: dict[str, list[Result]] = {}
    for result in results:
        panels.setdefault(result.row.function, []).append(result)
    columns = 1 if len(results) <= 30 else min(len(panels), 3)
    rows = -(-len(panels) // columns)
    height = rows * (0.8 + 0.28 * max(map(len, panels.values()))) + 1.4
    figure = Figure(figsize=(9 if columns == 1 else 7 * columns, height), layout="constrained")
    for position, (function, panel) in enumerate(panels.items(), start=1):
        _draw(figure.add_subplot(rows, columns, position), function, panel)
    through = " / ".join(cell.library for cell in results[0].of("ours"))
    figure.suptitle(
        f"{title}: time of one call (left is faster)\n"
        f"On the right: our speedup over the fastest peer, through {through}"
    )
    figure.legend(handles=_legend(results), loc="outside lower center", ncols=4, frameon=False)
    with path.open("xb") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)


def _draw(axes: Axes, function: str, results: Sequence[Result]) -> None:
    for y, result in enumerate(results):
        # Ours take much the same time through each library, and would hide one another.
        ours = result.of("ours")
        offsets = {cell: 0.26 * (k - (len(ours) - 1) / 2) for k, cell in enumerate(ours)}
        for cell in _drawn(result):
            hollow: dict[str, Any] = {"markerfacecolor": "none"} if cell.scaled_from else {}
            axes.plot([cell.seconds or 0], [y + offsets.get(cell, 0)], **_style(cell), **hollow)
    axes.set_title(function, loc="left", fontweight="bold")
    axes.set(xscale="log", ylim=(len(results) - 0.5, -0.5))
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.5, high * 1.5)  # Room for two ticks, however close the times.
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,)))
    axes.xaxis.set_major_formatter(EngFormatter("s"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    positions = range(len(results))
    axes.set_yticks(positions, [f"{result.row.dtype} {result.row.shape}" for result in results])
    axes.secondary_yaxis("right").set_yticks(positions, [_speedups(result) for result in results])
    axes.grid(alpha=0.3)


def _drawn(result: Result) -> list[Cell]:
    cells = [*result.of("ours"), *result.of("peer"), result.fastest("copy")]
    return [cell for cell in cells if cell and cell.seconds]


def _style(cell: Cell) -> dict[str, Any]:
    colour = _COLOURS[cell.library]
    marker, size, colour, label = {
        "ours": ("*", 13, colour, f"ours through {cell.library}"),
        "peer": ("o", 6, colour, cell.library),
        "copy": ("|", 12, "black", "plain copy"),
    }[cell.role]
    return {"marker": marker, "markersize": size, "color": colour, "label": label, "ls": ""}


def _speedups(result: Result) -> str:
    best = result.fastest("peer")

    def label(cell: Cell) -> str:
        speedup = result.speedup(cell)
        if best is None or speedup is None:
            return "failed" if cell.failure else "no peer"
        return (
            f"{'~' * bool(cell.scaled_from or best.scaled_from)}{speedup:,.{int(speedup < 100)}f}x"
        )

    return " / ".join(map(label, result.of("ours")))


def _legend(results: Sequence[Result]) -> list[Line2D]:
    cells = [cell for result in results for cell in _drawn(result)]
    styles = {style["label"]: style for style in map(_style, cells)}
    handles = [Line2D([], [], **style) for style in styles.values()]
    if any(cell.scaled_from for cell in cells):
        label = "hollow or ~: scaled from a smaller batch"
        handles.append(Line2D([], [], marker="o", color="grey", mfc="none", ls="", label=label))
    return handles
