"""The routines that iterate: eigh, the SVD and what follows from it, eig, and the exponential.

A workspace's size is an upper bound on that of its C++ type, which the compiler checks.
"""

from collections.abc import Sequence

from ...core.dtypes import complex_of, real_of
from ...core.ops.least_squares.cutoffs import is_default
from . import values
from .calls import COLUMNS, ROWS, Invocation, Site
from .direct import multiply_adds
from .values import TYPES, Value, applied, compared, item_bytes, positions, where, words
from .writer import Writer

_ACTIVE = "task.active()"


def _kind(name: str, x: Value, *arguments: object) -> str:
    return f"{name}<{TYPES[x.dtype]}, {', '.join(str(x) for x in arguments)}>"


def _hermitian(writer: Writer, a: Value) -> Value:
    """Return the matrix that a lower triangle stands for."""
    i, j = (positions(a.shape, axis) for axis in (0, 1))
    if writer.lanes > 1 and writer.reads_only_registers(a, ROWS):
        # Only this half passes through shared memory, so the compiler drops the other's work.
        a = writer.computed(where(compared("less", i, j), values.constant(0, a.dtype), a))
    mirrored = where(compared("less", j, i), a, values.adjoint(a))
    if not values.is_complex(a.dtype):
        return mirrored
    return where(compared("equal", i, j), applied("as_diagonal_entry", a.dtype, a), mirrored)


def eigh(site: Site, a: Value) -> Sequence[Value]:
    """It serves eigvalsh too."""
    writer, n, has_vectors = site.writer, a.shape[0], site.call.routine == "eigh"
    system, groups = Invocation(writer, "eigh"), 32 // writer.lanes
    rows = system.fragment(_hermitian(writer, writer.reusable(a)))
    scratch = max(groups // 4, 1) * (n * n * has_vectors + 2 * n + 4)
    size = (groups * (n * (n + has_vectors) | 1) + scratch) * item_bytes(a.dtype)
    workspace = system.workspace(_kind("EighWorkspace", a, n, "Lanes", int(has_vectors)), size)
    results = [system.masked(".values", (n,), real_of(a.dtype))]
    if has_vectors:
        results.append(system.masked(".vectors", a.shape, a.dtype, ROWS))
    results.append(system.info())
    entries = writer.slots(n) * n
    work = 1200 + 100 * n + entries * n * multiply_adds(a) * (2 + 2 * has_vectors)
    scratch = 16 + 2 * n * words(a.dtype) + entries * words(a.dtype) * has_vectors // 2
    rotations = n * n * (40 + 4 * writer.slots(n) * multiply_adds(a) * has_vectors)
    system.write(f"eigh({rows}, {workspace}, {_ACTIVE})", work, scratch, rotations)
    return results


def _svd_costs(site: Site, a: Value, has_vectors: bool) -> tuple[int, int, int]:
    """Return the work, scratch registers and repeated work for a matrix that is not wide."""
    (m, n), slots = a.shape, site.writer.slots
    entries = slots(m) * (n + m * has_vectors) + slots(n) * n * has_vectors
    work = 800 + 200 * n + 4 * entries * n * multiply_adds(a)
    scratch = 16 + (m + 2 * n + slots(m) * n * has_vectors // 2) * words(a.dtype)
    return work, scratch, n * n * (70 + 4 * (slots(m) + slots(n)) * multiply_adds(a) * has_vectors)


def svd(site: Site, a: Value) -> Sequence[Value]:
    """It serves svdvals too. A wide matrix is worked on as its transpose."""
    is_wide, has_vectors = a.shape[0] < a.shape[1], site.call.routine == "svd"
    tall, system = values.transposed(a) if is_wide else a, Invocation(site.writer, "svd")
    (m, n), rows = tall.shape, system.fragment(tall)
    size = 32 // site.writer.lanes * ((m * n + 2) * item_bytes(a.dtype) + 6 * n + 4 * m)
    workspace = system.workspace(_kind("SvdWorkspace", a, m, n, "Lanes"), size)
    results = [system.masked(".values", (n,), real_of(a.dtype))]
    if has_vectors:
        u, vh = (
            system.masked(".u", (m, m), a.dtype, ROWS),
            system.masked(".vh", (n, n), a.dtype, COLUMNS),
        )
        if is_wide:
            u, vh = values.transposed(vh), values.transposed(u)
        (_, width), _, (height, _) = site.shapes
        results = [values.sliced(u, 1, range(width)), *results, values.sliced(vh, 0, range(height))]
    results.append(system.info())
    expression = f"svd<{str(has_vectors).lower()}>({rows}, {workspace}, {_ACTIVE}, {a.shape[1]})"
    system.write(expression, *_svd_costs(site, tall, has_vectors))
    return results


def _tolerance(site: Site) -> str:
    return values.literal(site.call.tolerance, "float64")


def lstsq(site: Site, a: Value, b: Value) -> Sequence[Value]:
    (m, n), k, real, fit = a.shape, b.shape[1], real_of(a.dtype), Invocation(site.writer, "lstsq")
    arguments = fit.fragment(a), fit.fragment(b), _tolerance(site)
    entries = (m + n) * (n + k) + (m + 5) * n + k
    kind = _kind("LstsqWorkspace", a, m, n, k, "Lanes", int(is_default(site.call.options[0])))
    workspace = fit.workspace(kind, 32 // site.writer.lanes * (entries * item_bytes(a.dtype) + 32))
    results = (
        fit.member(".solution", (n, k), a.dtype, ROWS),
        fit.member(".residuals", (k,), real),
        applied("Index", "int64", fit.member(".rank", (), "int32"), cost=0),
        fit.member(".values", (n,), real),
        fit.info(),
    )
    work, scratch, rotations = _svd_costs(site, a, False)
    scratch += (site.writer.slots(n) + k) * n * words(a.dtype)
    fit.write(
        f"careful_lstsq({', '.join(arguments)}, {workspace}, {_ACTIVE})",
        work + 2500,
        scratch,
        rotations,
    )
    return results


def eig(site: Site, a: Value) -> Sequence[Value]:
    """It serves eigvals too."""
    n, has_vectors, system = a.shape[0], site.call.routine == "eig", Invocation(site.writer, "eig")
    matrix, dtype = system.object(system.tile(a)), complex_of(a.dtype)
    entries = n * (n + 3) * (1 + 2 * has_vectors) + 2 * n + 8
    size = 32 // site.writer.lanes * entries * item_bytes(a.dtype)
    workspace = system.workspace(_kind("EigWorkspace", a, n, "Lanes", int(has_vectors)), size)
    results = [values.reshaped(system.member(".values", (1, n), dtype, COLUMNS), (n,))]
    if has_vectors:
        results.append(system.member(".vectors", a.shape, dtype, COLUMNS))
    results.append(system.info())
    sweeps = n * n * (200 + 60 * site.writer.slots(n) * (1 + has_vectors))
    system.write(
        f"general_eig({matrix}, {workspace}, {_ACTIVE})", 3000 + 3000 * has_vectors, 64, sweeps
    )
    return results


def matrix_exp(site: Site, a: Value) -> Sequence[Value]:
    call, entries = Invocation(site.writer, "info"), site.writer.slots(a.shape[0]) * a.shape[0]
    tile, info = call.tile(a), call.member("", (), "int32")
    call.also_writes(tile)
    work = 600 + 4 * entries * a.shape[0] * multiply_adds(a)
    call.write(
        f"matrix_exp({call.object(tile)}, {_ACTIVE})", work, 16 + 5 * entries * words(a.dtype), work
    )
    return (tile, info)


def matrix_exp_frechet(site: Site, a: Value, direction: Value) -> Sequence[Value]:
    call, entries = Invocation(site.writer, "frechet"), site.writer.slots(a.shape[0]) * a.shape[0]
    tiles = call.tile(a), call.tile(direction)
    for tile in tiles:
        call.also_writes(tile)
    work = 600 + 12 * entries * a.shape[0] * multiply_adds(a)
    expression = f"exponential_along({', '.join(map(call.object, tiles))}, {_ACTIVE})"
    call.write(expression, work, 16 + 10 * entries * words(a.dtype), work)
    return tiles[1:]
