"""The Schur form, and the routines that work on it. Their matrices lie in shared memory."""

from collections.abc import Sequence

from ...core.dtypes import complex_of
from ...core.plan.call import ITERATIONS
from ..specs.eig import Padding
from .calls import Invocation, Site
from .direct import multiply_adds
from .values import TYPES, Value, item_bytes

_PASSES = {"triangular_sylvester": 6, "triangular_stein": 6, "triangular_root": 1}
_PASSES_OF_LOGARITHM = 14  # Each is a sixth of a product.
_PRODUCTS_OF_AN_ITERATION = 20


def schur(site: Site, a: Value) -> Sequence[Value]:
    n, call = a.shape[0], Invocation(site.writer, "info")
    matrix, info = call.object(call.tile(a)), call.member("", (), "int32")
    (t, form), (z, vectors) = (call.new_tile(a.shape, complex_of(a.dtype)) for _ in range(2))
    size = 32 // site.writer.lanes * (2 * n * (n + 3) + 8) * item_bytes(a.dtype)
    workspace = call.workspace(f"EigWorkspace<{TYPES[a.dtype]}, {n}, Lanes, 1, 0>", size)
    sweeps = n * n * (200 + 120 * site.writer.slots(n))
    arguments = f"{matrix}, {form}, {vectors}, {workspace}, {site.writer.active}"
    call.write(f"schur({arguments})", 3300, 64, sweeps)
    return t, z, info


def triangular(site: Site, *operands: Value) -> Sequence[Value]:
    """The result replaces the right-hand side, or the matrix. The logarithm gets a new tile."""
    routine, call = site.call.routine, Invocation(site.writer, "info")
    triangles, shift = operands[:2] if len(operands) > 1 else (), operands[3:]
    result, info = call.tile(operands[len(triangles)]), call.member("", (), "int32")
    names = [*map(call.entries, triangles), call.object(result), *map(call.scalar, shift)]
    call.also_writes(result)
    if routine in ("triangular_stein", "triangular_log"):
        second, name = call.new_tile(result.shape, result.dtype)
        names.append(name)
        result = second if routine == "triangular_log" else result
    n, passes = max(result.shape), _PASSES.get(routine, _PASSES_OF_LOGARITHM)
    loops = passes * n * site.writer.slots(n) * (2 * n + 30)
    call.write(f"{routine}({', '.join(names)}, {site.writer.active})", 200 + 40 * passes, 40, loops)
    return result, info


def log_along(site: Site, t: Value, direction: Value) -> Sequence[Value]:
    call, n = Invocation(site.writer, "info"), t.shape[0]
    tiles, info = (call.tile(t), call.tile(direction)), call.member("", (), "int32")
    call.also_writes(tiles[1])
    size = 2 * n * (2 * n + 1) * item_bytes(t.dtype)
    doubled = call.workspace(f"DoubledTriangle<{TYPES[t.dtype]}, {n}>", size)
    loops = _PASSES_OF_LOGARITHM * 4 * n * (4 * n + 30)
    call.write(
        f"triangular_log_along({', '.join(map(call.object, tiles))}, {doubled})", 900, 40, loops
    )
    return tiles[1], info


def iterate(site: Site, *operands: Value) -> Sequence[Value]:
    """The result replaces the last operand."""
    call, lanes, padding = Invocation(site.writer, "info"), site.writer.lanes, Padding.of(site.call)
    tiles = [call.tile(x) for x in operands]
    names, result, info = [*map(call.object, tiles)], tiles[-1], call.member("", (), "int32")
    call.also_writes(result)
    sizes = f"{padding.rows}, {padding.patch_rows}, {padding.pieces(lanes)}"
    kind = f"IterationWorkspace<{TYPES[result.dtype]}, Lanes, {sizes}>"
    workspace = call.workspace(kind, 32 // lanes * padding.pieces(lanes) * 16)
    arguments = f"{workspace}, {names[0]}, {names[len(names) // 2]}, {names[-1]}"
    products = (
        _PRODUCTS_OF_AN_ITERATION * site.writer.slots(padding.rows**3) * multiply_adds(result)
    )
    call.write(f"iterate<{ITERATIONS.index(site.call.routine)}>({arguments})", 3000, 96, products)
    return result, info
