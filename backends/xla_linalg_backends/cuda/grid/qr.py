"""Householder QR by blocks of reflectors, each of which is factored recursively.

A block is applied as in block/qr.hpp: it subtracts V Y from C, where Y solves a triangular system.
That has V^H V beside its diagonal, 1 / tau on it, and V^H C on the right.
"""

from typing import Any

from ...core.plan.call import Call, variant_constants
from ..device import Device
from ..spec import MOST_WARPS, ceil_div
from ..tuning import grid as tuning
from .copies import ENTRY, IDENTITY, ONE, ZERO, Checks, finish, load
from .matrices import Matrices
from .products import LOWER, UPPER, halves, multiply, solve, subtract_product
from .schedule import Schedule

_LEAST_GROUPS = 4  # of a panel's block


def panel(call: Call, device: Device, rows: int) -> dict[str, Any] | None:
    """Return how to launch the widest panel of so many rows that fits a block."""
    thread_bytes = tuning.qr_thread_bytes(call)
    slots = thread_bytes // call.item_bytes
    for width in tuning.PANELS.at(call, device):
        warps = ceil_div(width * max(_LEAST_GROUPS, ceil_div(rows, slots)), 32)
        if warps <= MOST_WARPS:
            shared_bytes = 32 * warps // width * (thread_bytes + 16)
            constants = {"width": width, "slots": slots, "avoids_spills": True}
            return {"warps": warps, "shared_bytes": shared_bytes, "constants": constants}
    return None


def _blocks(count: int) -> list[slice]:
    width = tuning.REFLECTORS_AT_ONCE
    return [slice(start, min(start + width, count)) for start in range(0, count, width)]


def _reflect(
    on: Schedule, c: Matrices, v: Matrices, taus: Matrices, products: Matrices, adjoint: bool
) -> None:
    """Multiply c by a block, or by its adjoint. `products` holds V^H V and then V^H C."""
    gram, y = products[:, : v.columns], products[:, v.columns :]
    inverses = taus.adjoint() if adjoint else taus.transposed()
    solve(on, gram, y, LOWER if adjoint else UPPER, inverses=inverses)
    subtract_product(on, c, v, y)


def multiply_by_q(
    on: Schedule, c: Matrices, v: Matrices, taus: Matrices, adjoint: bool, is_identity: bool
) -> None:
    blocks = _blocks(taus.columns)
    space = on.allocate(blocks[0].stop, blocks[0].stop + c.columns)
    for own in blocks[:: 1 if adjoint else -1]:
        block, part = v[own.start :, own], c[own.start :, own.start * is_identity :]
        products = space[: block.columns, : block.columns + part.columns]
        multiply(on, products[:, : block.columns], block.adjoint(), block)
        multiply(on, products[:, block.columns :], block.adjoint(), part)
        _reflect(on, part, block, taus[:, own], products, adjoint)


def _factor(on: Schedule, r: Matrices, taus: Matrices, checks: Checks) -> Matrices:
    (source,) = on.inputs
    a = load(on, on.allocate(source.rows, source.columns), source, checks=checks)
    return factor_in_place(on, a, r, taus)


def factor_in_place(on: Schedule, a: Matrices, r: Matrices, taus: Matrices) -> Matrices:
    """Turn a into V, and return it. In geqrf, r gets its entries too."""
    count = taus.columns
    blocks = _blocks(count)
    space = on.allocate(blocks[0].stop, a.columns)

    def update(start: int, middle: int, stop: int) -> None:
        """V lies beside C, so one product serves for both."""
        if middle < stop:
            v, products = a[start:, start:middle], space[: middle - start, : stop - start]
            multiply(on, products, v.adjoint(), a[start:, start:stop])
            _reflect(on, a[start:, middle:stop], v, taus[:, start:middle], products, adjoint=True)

    def factor(start: int, stop: int) -> None:
        how = panel(on.call, on.device, a.rows - start)
        assert how
        if stop - start <= how["constants"]["width"]:
            operands = [x[:, start:stop] for x in (a, r, taus)]
            on.launch("qr:QrPanel", operands, (start, on.call.routine == "geqrf"), **how)
            return
        middle = start + halves(stop - start)[0].stop
        factor(start, middle)
        update(start, middle, stop)
        factor(middle, stop)

    for own in blocks:
        factor(own.start, own.stop)
        update(own.start, own.stop, a.columns)
    if count < a.columns:
        load(on, r[:, count:], a[:, count:])
    return a


def geqrf(on: Schedule) -> None:
    (packed, taus), checks = on.outputs, Checks(on)
    _factor(on, packed, taus, checks)
    finish(on, packed, checks)
    finish(on, taus, checks)


def qr(on: Schedule) -> None:
    (q, r), checks = on.outputs, Checks(on)
    taus = on.allocate(1, min(r.rows, r.columns))
    v = _factor(on, r, taus, checks)
    multiply_by_q(on, load(on, q, wanted=IDENTITY), v, taus, adjoint=False, is_identity=True)
    finish(on, q, checks)
    finish(on, r, checks)


def reflect(on: Schedule) -> None:
    """orgqr and ormqr. From the right, C Q = (conj(Q)^H C^T)^T."""
    (packed, taus, *given), (result,), checks = on.inputs, on.outputs, Checks(on)
    variant, count = variant_constants(on.call), taus.columns
    if variant["right"]:
        packed, taus = packed.conjugate(), taus.conjugate()
    v = load(on, on.allocate(packed.rows, count), packed, (ENTRY, ONE, ZERO), checks)
    taus = load(on, on.allocate(1, count), taus, checks=checks)
    c = load(on, result, given[0]) if given else load(on, result, wanted=IDENTITY)
    c = c.transposed() if variant["right"] else c
    multiply_by_q(on, c, v, taus, variant["adjoint"] != variant["right"], is_identity=not given)
    finish(on, result, checks)
