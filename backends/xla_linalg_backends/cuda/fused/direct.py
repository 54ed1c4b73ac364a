"""LU, Cholesky, QR and the solves with their factors."""

from collections.abc import Sequence
from typing import NamedTuple

from ...core.dtypes import real_of
from . import expressions, values
from .calls import COLUMNS, ROWS, Invocation, Site
from .places import Shared
from .values import TYPES, Value, applied, compared, constant, positions, where, words
from .writer import Writer

SUCCESS = constant(0, "int32")


def multiply_adds(x: Value) -> int:
    return 4 if values.is_complex(x.dtype) else 1


def _column(x: Value) -> Value:
    return values.reshaped(x, (x.size, 1))


def nan_unless(is_good: Value, x: Value) -> Value:
    return where(is_good, x, constant(complex("nan+nanj"), x.dtype))


def _is_finite(info: Value, n: int) -> Value:
    return compared("less_equal", info, constant(n, "int32"))


def _only_if_not_finite(info: Value, n: int) -> Value:
    """Return the code of a routine for which a singular matrix is no failure."""
    return where(_is_finite(info, n), SUCCESS, constant(n + 1, "int32"))


class Factors(NamedTuple):
    """P A = L U."""

    matrix: Value  # with both triangles
    origins: Value  # a column with the row of A that each row of P A is
    info: Value
    pivots: Value
    determinant: Value
    sign: Value
    log_modulus: Value


def factors(site: Site, a: Value) -> Factors:
    writer, n, lu = site.writer, a.shape[0], Invocation(site.writer, "lu")
    rows = lu.fragment(a)
    if writer.lanes == 1:
        matrix = lu.member(".matrix", a.shape, a.dtype)
        origins = writer.in_registers(f"{lu.name}.origins[{{0}}]", (n, 1), "int32")
        lu.also_writes(origins)
        expression = f"lu_factor({rows})"
    else:
        matrix, first = lu.new_tile(a.shape, a.dtype)
        origins, second = lu.new_tile((n,), "int32")
        origins, expression = _column(origins), f"lu_into({rows}, {first}, {second})"
    info, entries = lu.info(), writer.slots(n) * n
    lu.write(expression, entries * n * (multiply_adds(a) + 1) + 40 * n, 16 + 6 * writer.slots(n))
    exchanges = Invocation(writer, "pivots")
    pivots = exchanges.member("", (n,), "int32")
    exchanges.write(f"pivots_of({exchanges.object(info)})", 4 * entries)
    product = Invocation(writer, "det")
    results = _determinants(product, a.dtype)
    product.write(f"Determinant<{TYPES[a.dtype]}>({product.object(info)})", 20 * writer.slots(n))
    return Factors(matrix, origins, info, pivots, *(writer.computed(x) for x in results))


def _determinants(product: Invocation, dtype: str) -> list[Value]:
    kinds = {".value()": dtype, ".sign()": dtype, ".log_modulus()": real_of(dtype)}
    return [product.member(name, (), kind) for name, kind in kinds.items()]


def _substitute(
    writer: Writer, a: Value, b: Value, sweeps: str, info: Value = SUCCESS, checks: bool = True
) -> tuple[Value, Value]:
    """Solve with the triangles of `a`. `info` is a failure code that is known already."""
    (n, k), solve = b.shape, Invocation(writer, "solved")
    by_columns = writer.slots(k) * n * n * multiply_adds(a) // 2
    by_rows = k * n * (writer.slots(n) * multiply_adds(a) + 4 * words(a.dtype))
    axis = COLUMNS if writer.lanes == 1 or by_columns + 40 < by_rows else ROWS
    work = min(by_columns, by_rows) * (1 if "none" in sweeps else 2) + 20 * writer.slots(n)
    kinds = ", ".join(f"Sweep::{kind}" for kind in sweeps.split())
    options = f"<Sweeps<{kinds}>, {str(checks).lower()}>"
    is_tile = a.places and isinstance(a.places[0], Shared) and a.places[0].split
    if writer.is_long(b.shape):
        matrix, x = solve.object(a if is_tile else solve.tile(a)), solve.tile(b)
        call = f"substitute_in_place{options}({matrix}, {solve.object(x)}, {solve.scalar(info)})"
        solve.also_writes(x)
        code = solve.member("", (), "int32")
        solve.write(call, 200 + 4 * n * checks, repeated_work=2 * work)
        return x, code
    right = solve.fragment(b, axis)
    if writer.lanes > 1 and is_tile:
        matrix = solve.object(a)
    elif writer.lanes > 1 and axis == COLUMNS:
        matrix = solve.object(solve.tile(a))
    else:
        matrix = solve.fragment(a)
    arguments = matrix, right, solve.scalar(info)
    results = solve.member(".matrix", b.shape, b.dtype, axis), solve.info()
    call = f"substituted{options}({', '.join(arguments)})"
    solve.write(call, work, 3 * writer.slots(n) * words(a.dtype))
    return results


def solve_with(
    writer: Writer, lu: Value, origins: Value, info: Value, b: Value, *, adjoint: bool, checks: bool
) -> tuple[Value, Value]:
    if not adjoint:
        b = values.taken(writer.reusable(b), origins, 0)
        return _substitute(writer, lu, b, "unit general", info, checks)
    x, info = _substitute(writer, values.adjoint(lu), b, "general unit", info, checks)
    return values.taken(x, expressions.inverse_permutation(writer, origins, 0), 0), info


# These take the `Factors` of their first operand.


def lu_factor(site: Site, *operands: Value) -> Sequence[Value]:
    lu, n = Factors(*operands), site.call.columns
    return (
        nan_unless(_is_finite(lu.info, n), lu.matrix),
        lu.pivots,
        _only_if_not_finite(lu.info, n),
    )


def solve(site: Site, *operands: Value) -> Sequence[Value]:
    """Its options say whether to solve with the transpose and with the conjugate."""
    lu, b = Factors(*operands[:-1]), operands[-1]
    transposes, conjugates = map(bool, site.call.options)
    matrix = values.conjugated(lu.matrix) if transposes != conjugates else lu.matrix
    return solve_with(site.writer, matrix, lu.origins, lu.info, b, adjoint=transposes, checks=False)


def inv(site: Site, *operands: Value) -> Sequence[Value]:
    n = site.call.columns
    return solve(site, *operands, values.identity(n, n, site.call.dtype))


def det(site: Site, *operands: Value) -> Sequence[Value]:
    lu = Factors(*operands)
    return lu.determinant, _only_if_not_finite(lu.info, site.call.columns)


def slogdet(site: Site, *operands: Value) -> Sequence[Value]:
    lu = Factors(*operands)
    return lu.sign, lu.log_modulus, _only_if_not_finite(lu.info, site.call.columns)


def inv_slogdet(site: Site, *operands: Value) -> Sequence[Value]:
    lu, (inverse, info) = Factors(*operands), inv(site, *operands)
    is_regular = compared("equal", info, SUCCESS)
    return inverse, nan_unless(is_regular, lu.sign), nan_unless(is_regular, lu.log_modulus), info


def with_cholesky_factor(
    site: Site, upper: bool, factor: Value, failure: Value, b: Value | None = None
) -> Sequence[Value]:
    """It serves solve and inv. A factor is regular, unless it has failed and is all NaN."""
    n = site.call.columns
    info = where(compared("equal", failure, SUCCESS), SUCCESS, constant(n + 1, "int32"))
    sweeps = "none general" if upper else "general none"
    b = b or values.identity(n, n, factor.dtype)
    return _substitute(site.writer, factor, b, sweeps, info, checks=False)


# These take factors in LAPACK's form.


def lu_solve(site: Site, lu: Value, b: Value, pivots: Value) -> Sequence[Value]:
    writer, n, rows = site.writer, pivots.size, Invocation(site.writer, "origins")
    origins, info = rows.member(".matrix", (n, 1), "int32", ROWS), rows.info()
    exchanges = rows.fragment(values.reshaped(values.converted(pivots, "int32"), (1, n)), None)
    rows.write(f"origins_of<Lanes>({exchanges})", 4 * n * (writer.slots(n) + 1))
    return solve_with(writer, lu, origins, info, b, adjoint=any(site.call.options), checks=True)


def lu_inverse(site: Site, lu: Value, pivots: Value) -> Sequence[Value]:
    return lu_solve(site, lu, values.identity(pivots.size, pivots.size, lu.dtype), pivots)


def lu_det(site: Site, lu: Value, pivots: Value) -> Sequence[Value]:
    """It serves lu_slogdet too."""
    n, product = pivots.size, Invocation(site.writer, "det")
    diagonal = values.view(lu, (n, 1), lambda index: (index[0], index[0]))
    arguments = (
        product.fragment(diagonal),
        product.fragment(_column(values.converted(pivots, "int32"))),
    )
    results, is_finite = (
        _determinants(product, lu.dtype),
        product.member(".is_finite()", (), "bool"),
    )
    product.write(f"determinant_of({', '.join(arguments)})", 30 * site.writer.slots(n))
    results = [site.writer.computed(x) for x in results]
    code = where(is_finite, SUCCESS, constant(n + 1, "int32"))
    return *(results[:1] if site.call.routine == "lu_det" else results[1:]), code


def cholesky(site: Site, a: Value) -> Sequence[Value]:
    (upper,), n, factor = site.call.options, a.shape[0], Invocation(site.writer, "cholesky")
    rows = factor.fragment(values.transposed(a) if upper else a)
    lower, info = factor.member(".matrix", a.shape, a.dtype, ROWS), factor.info()
    work = n * n * (site.writer.slots(n) + 1) * multiply_adds(a) // 2 + 30 * n
    factor.write(f"cholesky({rows})", work, 8 + site.writer.slots(n))
    return values.transposed(lower) if upper else lower, info


def solve_triangular(site: Site, a: Value, b: Value) -> Sequence[Value]:
    upper, unit, adjoint = map(bool, site.call.options)
    kind = "unit" if unit else "general"
    sweeps = f"{kind} none" if upper == adjoint else f"none {kind}"
    return _substitute(site.writer, values.adjoint(a) if adjoint else a, b, sweeps)


def cholesky_solve(site: Site, factor: Value, b: Value) -> Sequence[Value]:
    writer, factor = site.writer, site.writer.reusable(factor)
    lower = values.adjoint(factor) if site.call.options[0] else factor
    halfway, info = _substitute(writer, lower, b, "general none")
    return _substitute(writer, values.adjoint(lower), halfway, "none general", info, checks=False)


def _reflectors(dtype: str, m: int, count: int, vectors: str, taus: str) -> str:
    return f"Reflectors<{TYPES[dtype]}, {m}, {count}, Lanes>{{{vectors}, {taus}}}"


def _reflection_work(writer: Writer, x: Value) -> int:
    """The loop over the reflectors is unrolled only across the slots."""
    m, slots = x.shape[0], writer.slots(x.shape[1])
    return slots * (slots * m * multiply_adds(x) + 150)


def qr(site: Site, a: Value) -> Sequence[Value]:
    """It serves geqrf too."""
    writer, (m, n), is_packed = site.writer, a.shape, site.call.routine == "geqrf"
    triangle = Invocation(writer, "qr")
    columns = triangle.fragment(a, COLUMNS)
    (vectors, first), (taus, second) = (
        triangle.new_tile(shape, a.dtype) for shape in ((min(m, n), m), (min(m, n),))
    )
    q = _reflectors(a.dtype, m, min(m, n), first, second)
    r, info = triangle.member(".matrix", a.shape, a.dtype, COLUMNS), triangle.info()
    work, scratch = _reflection_work(writer, a), 16 + m * words(a.dtype)
    repeats = min(writer.lanes, m, n) - 1  # of the rolled loop over the reflectors
    triangle.write(f"qr<{str(is_packed).lower()}>({columns}, {q})", work, scratch, repeats * work)
    if is_packed:
        return r, taus, info
    formed, (_, width) = Invocation(writer, "q"), site.shapes[0]
    formed.object(vectors), formed.object(taus)
    basis = formed.member("", (m, width), a.dtype, COLUMNS)
    work = _reflection_work(writer, basis)
    formed.write(f"{q}.first_columns<{width}>()", work, scratch, repeats * work)
    return basis, values.sliced(r, 0, range(width)), info


def ormqr(site: Site, packed: Value, taus: Value, c: Value) -> Sequence[Value]:
    left, adjoint = map(bool, site.call.options)
    if left:
        return _reflected(site.writer, packed, taus, c, adjoint)
    product, info = _reflected(site.writer, packed, taus, values.adjoint(c), not adjoint)
    return values.adjoint(product), info


def orgqr(site: Site, packed: Value, taus: Value) -> Sequence[Value]:
    m, width = site.shapes[0]
    return _reflected(site.writer, packed, taus, values.identity(m, width, packed.dtype), False)


def _reflected(
    writer: Writer, packed: Value, taus: Value, c: Value, adjoint: bool
) -> Sequence[Value]:
    (m, n), count, dtype = packed.shape, taus.size, packed.dtype
    below = compared("less", *(positions((count, m), axis) for axis in (0, 1)))
    tails = values.transposed(values.sliced(packed, 1, range(count)))
    product = Invocation(writer, "reflected")
    vectors = product.tile(where(below, tails, values.identity(count, m, dtype)))
    taus = product.tile(values.reshaped(taus, (1, count)))
    both = applied(
        "xp::logical_and",
        "bool",
        *(applied("xp::isfinite", "bool", x) for x in (vectors, values.transposed(taus))),
    )
    is_finite = values.reshaped(expressions.reduced(writer, "all", both, (0, 1)), ())
    q = _reflectors(dtype, m, count, product.object(vectors), product.object(taus))
    expression = f"reflected<{str(adjoint).lower()}>({q}, {product.fragment(c, COLUMNS)})"
    result = product.member("", c.shape, dtype, COLUMNS)
    work = _reflection_work(writer, c)
    product.write(expression, work, 8 + m * words(dtype), (min(writer.lanes, count) - 1) * work)
    return nan_unless(is_finite, result), where(is_finite, SUCCESS, constant(n + 1, "int32"))
