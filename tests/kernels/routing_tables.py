"""`python -m tests.kernels.routing_tables` writes the tables of docs/routing.md."""

import math
import re
from itertools import groupby

from xla_linalg import linalg
from xla_linalg_backends.cpu import tuning
from xla_linalg_backends.cuda import registry

from ..support.devices import LARGE_BATCH, first_choice, square_call
from ..support.families import DTYPES
from ..support.processes import ROOT

PAGE = ROOT / "docs" / "routing.md"
_ORDERS = range(1, 521)
_COLUMNS = [*((dtype, LARGE_BATCH) for dtype in DTYPES), ("float32", 1)]


def _table(heads, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (heads, ["---"] * len(heads), *rows))


def _public(routines):
    return ", ".join(f"`{name}`" for name in routines if name in linalg.__all__)


def _spans(routine, dtype, count):
    """Return the orders that each candidate takes, as text."""
    limits = {x.largest for x in registry.CANDIDATES if routine in x.routines} - {math.inf}
    # Only the routes that end in a wait are followed further.
    further = [n + step for n in limits for step in (0, 1) if registry.blocks_host_above(routine)]
    further += [
        2**k + step for k in (10, 11, 12) for step in (0, 1) if routine == "solve_tridiagonal"
    ]
    spans, orders = {}, sorted({*_ORDERS, *further})
    for choice, run in groupby(
        orders, lambda n: first_choice(square_call(routine, dtype, n, count))
    ):
        first, *_, last = [*run] * 2
        spans.setdefault(choice, []).append(
            f"{first}+" if last == orders[-1] else f"{first}-{last}"
        )
    return {choice: ", ".join(texts) for choice, texts in spans.items()}


def _rows(routine):
    columns = [_spans(routine, *column) for column in _COLUMNS]
    rows = []
    for choice in dict.fromkeys(choice for column in columns for choice in column):
        route = choice.summary if choice else "composed from factorisations, solves or products"
        blocks = "Yes" if choice and choice.blocks_host else "No"
        rows.append((route, *(column.get(choice, "") for column in columns), blocks))
    return sorted(rows, key=lambda row: row[-1])


def gpu_table():
    alike = {}
    for routine in dict.fromkeys(name for x in registry.CANDIDATES for name in x.routines):
        if _public([routine]):
            alike.setdefault(tuple(_rows(routine)), []).append(routine)
    rows = [
        (_public(routines) * (index == 0), *row)
        for own, routines in alike.items()
        for index, row in enumerate(own)
    ]
    return _table(["Function", "Route", *DTYPES, "One float32 matrix", "Blocks the host"], rows)


def cpu_table():
    rows = [
        (names, *(", ".join(map(str, limits)) for limits in (x.avx512, x.avx2, x.baseline)))
        for x in tuning.FAMILIES
        if (names := _public(x.routines)) and not x.unrivalled
    ]
    return _table(["Function", "AVX-512", "AVX2", "Baseline"], rows)


def current_page():
    page = PAGE.read_text()
    for name, table in (("GPU", gpu_table()), ("CPU", cpu_table())):
        mark = f"<!-- The {name} table is written by tests/kernels/routing_tables.py. -->\n\n"
        page, found = re.subn(re.escape(mark) + r"(\|.*\n)*", mark + table, page)
        assert found == 1
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
