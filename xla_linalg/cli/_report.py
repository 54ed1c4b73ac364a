"""What `xla-linalg run --report` prints."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from .._accelerate._tally import Kind, Tally, Total

_MOST_SHAPES = 4  # that are listed for one function and reason
_MOST_ROWS = 30


def report(tally: Tally) -> str:
    totals = tally.totals.copy()  # The program's threads may still be running.
    lines = [f"xla_linalg covered: {', '.join(tally.targets) or 'nothing'}"]
    for title, is_served in (("served", True), ("declined", False)):
        own = {kind: total for kind, total in totals.items() if (not kind.reason) == is_served}
        whole = sum(own.values(), Total())
        calls = "1 call" if whole.count == 1 else f"{whole.count} calls"
        lines += [f"xla_linalg {title} {calls}, which took {whole.seconds:.3f} s", *_table(own)]
    return "\n".join(lines)


def _table(totals: Mapping[Kind, Total]) -> Iterator[str]:
    """List the kinds of call that took the longest, and add up the rest."""
    listed: dict[Kind, Total] = defaultdict(Total)
    for kind, total in sorted(totals.items(), key=lambda item: -item[1].seconds):
        rest = kind._replace(arrays="other shapes")
        if sum(x._replace(arrays=rest.arrays) == rest for x in listed) >= _MOST_SHAPES:
            kind = rest
        if len(listed) >= _MOST_ROWS and kind not in listed:
            kind = Kind("others", "", "")
        listed[kind] += total
    rows = [("calls", "ms", "function", "arrays", "reason" * any(x.reason for x in listed))]
    rows += [(str(x.count), f"{1000 * x.seconds:.1f}", *kind) for kind, x in listed.items()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows if listed else ():
        cells = (f"{x:{side}{width}}" for x, side, width in zip(row, ">><<<", widths, strict=True))
        yield f"  {'  '.join(cells)}".rstrip()
