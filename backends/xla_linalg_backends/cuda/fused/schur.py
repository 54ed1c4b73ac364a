"""The Schur form, and the routines that work on it. Their matrices lie in shared memory."""

from collections.abc import Sequence

from ...core.dtypes import complex_of
from .calls import Invocation, Site
from .values import TYPES, Value, item_bytes

_ACTIVE = "task.active()"
_PASSES = {"triangular_sylvester": 6, "triangular_stein": 6, "triangular_root": 1}
_PASSES_OF_LOGARITHM = 14  # Each is a sixth of a product.


def schur(site: Site, a: Value) -> Sequence[Value]:
    n, call = a.shape[0], Invocation(site.writer, "info")
    matrix, info = call.object(call.tile(a)), call.member("", (), "int32")
    (t, form), (z, vectors) = (call.new_tile(a.shape, complex_of(a.dtype)) for _ in range(2))
    size = 32 // site.writer.lanes * (2 * n * (n + 3) + 8) * item_bytes(a.dtype)
    workspace = call.workspace(f"EigWorkspace<{TYPES[a.dtype]}, {n}, Lanes, 1, 0>", size)
    sweeps = n * n * (200 + 120 * site.writer.slots(n))
    call.write(f"schur({matrix}, {form}, {vectors}, {workspace}, {_ACTIVE})", 3300, 64, sweeps)
    return t, z, info


def triangular(site: Site, *operands: Value) -> Sequence[Value]:
    """The result replaces the last operand. That of the logarithm gets a tile of its own."""
    routine, call = site.call.routine, Invocation(site.writer, "info")
    tiles = [call.tile(x) for x in operands]
    names, result, info = [*map(call.object, tiles)], tiles[-1], call.member("", (), "int32")
    call.also_writes(result)
    if routine in ("triangular_stein", "triangular_log"):
        second, name = call.new_tile(result.shape, result.dtype)
        names.append(name)
        result = second if routine == "triangular_log" else result
    n, passes = max(result.shape), _PASSES.get(routine, _PASSES_OF_LOGARITHM)
    loops = passes * n * site.writer.slots(n) * (2 * n + 30)
    call.write(f"{routine}({', '.join(names)}, {_ACTIVE})", 200 + 40 * passes, 40, loops)
    return result, info
