"""The QR iteration of kernels/eig/schur.hpp, for the platforms on which JAX has no Schur form.

A batch goes in lockstep. Each matrix lies above its Schur vectors in one array, so that a
reflection of the columns takes both.
"""

import jax.numpy as jnp
from jax import lax

from ...core.arrays import largest_part, power_of_two_below, taxicab
from ...core.types import Array
from ..namespace import Namespace
from .two_by_two import offsets

_MOST_SWEEPS = 30  # for each row
_SWEEPS_UNTIL_STALLED, _SWEEPS_UNTIL_NORM_TEST, _EXCEPTIONAL_SHIFT_PERIOD = 6, 30, 8

# The sweeps so far, the matrices, the ends of each active block, and the sweeps since it shrank
_State = tuple[Array, Array, tuple[Array, Array], Array]


def schur_form(x: Array) -> tuple[Array, Array]:
    """Return what LAPACK does, but for the form of a 2x2 block. Without convergence, it is NaN."""
    n, shifts = x.shape[-1], 1 if jnp.iscomplexobj(x) else 2
    largest = jnp.max(largest_part(jnp, x), axis=(-2, -1), keepdims=True)
    scale = power_of_two_below(Namespace(False), largest)
    order = _isolating_order(x)[..., None]
    x = jnp.take_along_axis(jnp.take_along_axis(x, order, -2), order.mT, -1)
    z = (order.mT == jnp.arange(n)[:, None]).astype(x.dtype)
    if n <= shifts:
        return x, z
    # The last reflector of a real sweep reaches one row and one column too far.
    padding = [(0, 0)] * (x.ndim - 2) + [(0, 1)] * 2
    both = jnp.concat([jnp.pad(y, padding) for y in (x * (1 / scale), z)], axis=-2)
    noise = _noise(x * (1 / scale))
    both = lax.fori_loop(0, n - 2, _reduce_column, both)

    def goes_on(state: _State) -> Array:
        return (state[0] < _MOST_SWEEPS * max(n, 10)) & jnp.any(state[2][1] > 0)

    def step(state: _State) -> _State:
        sweeps, both, earlier, stalled = state
        both = _deflated(both, stalled, noise)
        first, last = _last_block(both, shifts)
        stalled = jnp.where((first == earlier[0]) & (last == earlier[1]), stalled + 1, 0)
        column = _first_column(both, first, _shift(both, last, stalled, sweeps), shifts)
        return sweeps + 1, _swept(both, first, last, column), (first, last), stalled

    zeros = jnp.zeros(x.shape[:-2], jnp.int32)
    start = jnp.int32(0), both, (zeros, zeros + n), zeros
    _, both, (_, last), _ = lax.while_loop(goes_on, step, start)
    both = jnp.where(last[..., None, None] > 0, jnp.nan, both)
    return both[..., :n, :n] * scale, both[..., n + 1 : -1, :n]


def _isolating_order(x: Array) -> Array:
    """Order the rows and columns so that eigenvalues which stand on the diagonal stay exact."""
    n = x.shape[-1]
    pattern = (x != 0) & ~jnp.eye(n, dtype=bool)

    def isolate(state: tuple[Array, Array]) -> tuple[Array, Array]:
        """A row with no entry among those that remain goes last, and such a column first."""
        distance, places = state
        remains = places == 0
        goes_last = remains & ~jnp.any(pattern & remains[..., None, :], axis=-1)
        goes_first = remains & ~jnp.any(pattern & remains[..., None], axis=-2)
        places = jnp.where(goes_last, distance, jnp.where(goes_first, -distance, places))
        return jnp.where(jnp.any(goes_first | goes_last), distance - 1, 0), places

    start = jnp.int32(n), jnp.zeros(x.shape[:-1], jnp.int32)
    return jnp.argsort(lax.while_loop(lambda state: state[0] > 0, isolate, start)[1], axis=-1)


def _reflector(x: Array, head: Array) -> tuple[Array, Array, Array]:
    """Return v, tau and y, with (I - tau v v^H) x = y. Entries ahead of the head take no part."""
    places = jnp.arange(x.shape[-1])
    used = jnp.where(places >= head, x, 0)
    size = jnp.max(abs(used), axis=-1, keepdims=True)
    used = used / jnp.where(size > 0, size, 1)
    lead = jnp.take(used, head, axis=-1)[..., None]
    norm = jnp.sqrt(jnp.sum(jnp.real(used * jnp.conj(used)), axis=-1, keepdims=True))
    phase = jnp.where(abs(lead) > jnp.finfo(x.dtype).eps ** 2, jnp.sign(lead), 1)
    acts = jnp.any((places > head) & (x != 0), axis=-1, keepdims=True)
    v = jnp.where(places == head, 1, jnp.where(acts, used / (lead + phase * norm), 0))
    y = jnp.where(places == head, -phase * (norm * size), 0)
    return v, jnp.where(acts, 1 + abs(lead) / norm, 0), jnp.where(acts & (places >= head), y, x)


def _reflected(columns: Array, v: Array, tau: Array) -> Array:
    sums = jnp.sum(jnp.conj(v)[..., None] * columns, axis=-2, keepdims=True)
    return columns - (tau * v)[..., None] * sums


def _reduce_column(k: Array, both: Array) -> Array:
    h, z = jnp.split(both, 2, axis=-2)
    v, tau, column = _reflector(jnp.take(h, k, axis=-1), k + 1)
    h = lax.dynamic_update_index_in_dim(_reflected(h, v, tau), column, k, -1)
    return _reflected(jnp.concat([h, z], axis=-2).mT, jnp.conj(v), tau).mT


def _noise(x: Array) -> Array:
    """A graded matrix's eigenvalues can be as small as the square of its smallest row."""
    limits, rows = jnp.finfo(x.dtype), jnp.max(largest_part(jnp, x), axis=-1)
    least = jnp.min(jnp.where(rows > 0, rows, 1), axis=-1, keepdims=True)
    return jnp.clip(limits.eps * least**2, limits.tiny / limits.eps, limits.eps**2)


def _deflated(both: Array, stalled: Array, noise: Array) -> Array:
    """Zero the negligible entries of the subdiagonal, by the test of Ahues and Tisseur."""
    limits, stalled = jnp.finfo(both.dtype), stalled[..., None]
    h = jnp.split(both, 2, axis=-2)[0]
    diagonal = jnp.linalg.diagonal(h)
    top, bottom = diagonal[..., :-1], diagonal[..., 1:]
    below, above = (taxicab(jnp, jnp.linalg.diagonal(h, offset=k)) for k in (-1, 1))
    rounding = limits.eps * taxicab(jnp, bottom)
    is_small = below <= limits.eps * taxicab(jnp, top) + rounding
    is_harmless = below * above <= rounding * taxicab(jnp, top - bottom)
    is_stalled = stalled >= _SWEEPS_UNTIL_STALLED
    floor = jnp.where(is_stalled, noise, limits.tiny / limits.eps)
    floor = jnp.where(stalled >= _SWEEPS_UNTIL_NORM_TEST, limits.eps, floor)
    negligible = (below <= floor) | (is_small & (is_harmless | is_stalled))
    marks = jnp.concat([negligible, negligible[..., :1]], axis=-1)[..., None, :]
    return jnp.where(marks & jnp.eye(both.shape[-2], both.shape[-1], -1, bool), 0, both)


def _last_block(both: Array, shifts: int) -> tuple[Array, Array]:
    """Find the last unreduced block that has more rows than a sweep has shifts, or else zeros."""
    coupled = jnp.linalg.diagonal(both, offset=-1)[..., :-1] != 0  # The padding ends each of these.
    rows = jnp.arange(1, coupled.shape[-1] + 1, dtype=jnp.int32)
    last = jnp.max(jnp.where(coupled & jnp.roll(coupled, shifts - 1, -1), rows, 0), axis=-1)
    return jnp.max(jnp.where(~coupled & (rows < last[..., None]), rows, 0), axis=-1), last


def _window(both: Array, start: Array, size: int) -> Array:
    """Return each matrix's square block from this place on its diagonal, with the batch last."""
    places = start[..., None] + jnp.arange(size)
    rows = jnp.take_along_axis(both, places[..., None], axis=-2, mode="clip")
    block = jnp.take_along_axis(rows, places[..., None, :], axis=-1, mode="clip")
    return jnp.moveaxis(block, (-2, -1), (0, 1))


def _shift(both: Array, last: Array, stalled: Array, sweeps: Array) -> Array:
    """Wilkinson's. A permutation does not move under it, so a stalled block gets others too."""
    _, (above, a, b), (_, c, d) = _window(both, last - 2, 3)
    turn = sweeps.astype(abs(d).dtype)
    arbitrary = lax.complex(0.83 - 0.37 * (turn % 5), 0.29 + 0.17 * (turn % 3))
    reach = taxicab(jnp, c) + (0 if jnp.iscomplexobj(both) else abs(above))
    is_exceptional = (stalled > 0) & (stalled % _EXCEPTIONAL_SHIFT_PERIOD == 0)
    return d + jnp.where(is_exceptional, reach * arbitrary, offsets(a, b, c, d)[1])


def _first_column(both: Array, first: Array, shift: Array, shifts: int) -> Array:
    """A multiple of that of h - shift, or for a real h of its product with h - conj(shift)."""
    (a, b, _), (c, d, _), (_, e, _) = _window(both, first, 3)
    if shifts == 1:
        return jnp.stack([a - shift, c], axis=-1)
    gap, imaginary = a - shift.real, shift.imag
    size = abs(gap) + abs(imaginary) + abs(c)
    lead = c / size * b + gap / size * gap + imaginary / size * imaginary
    return jnp.stack([lead, c / size * (gap + (d - shift.real)), c / size * e], axis=-1)


def _swept(both: Array, first: Array, last: Array, column: Array) -> Array:
    """Make a bulge at the top of each block, and chase it out at the bottom."""
    width, (first, last) = column.shape[-1], (first[..., None], last[..., None])

    def step(k: Array, both: Array) -> Array:
        rows = lax.dynamic_slice_in_dim(both, k, width, -2)
        bulge = jnp.take(rows, k - 1, axis=-1, mode="clip")
        x = jnp.where((first <= k) & (k < last), jnp.where(first == k, column, bulge), 0)
        v, tau, chased = _reflector(x, 0)
        is_bulge = ((first < k) & (k < last) & (jnp.arange(both.shape[-1]) == k - 1))[..., None, :]
        rows = jnp.where(is_bulge, chased[..., None], _reflected(rows, v, tau))
        both = lax.dynamic_update_slice_in_dim(both, rows, k, -2)
        columns = _reflected(lax.dynamic_slice_in_dim(both, k, width, -1).mT, jnp.conj(v), tau).mT
        return lax.dynamic_update_slice_in_dim(both, columns, k, -1)

    begin = jnp.min(jnp.where(last > 0, first, both.shape[-1]))
    return lax.fori_loop(begin, jnp.max(last), step, both)
