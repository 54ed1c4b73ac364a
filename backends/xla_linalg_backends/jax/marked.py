"""Gives more care to the few matrices that need it, in a program that cannot select them."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp

from ..core.types import Array

Index = tuple[Array, ...]
_State = tuple[Array, list[Array]]


def amended(
    marks: Array, outputs: Sequence[Array], solve: Callable[[Index], Sequence[Array]]
) -> list[Array]:
    """Overwrite the outputs at each mark with what `solve` returns for its index.

    The loop usually has no round. XLA runs it in place, as it would not a conditional.
    """

    def amend_first(state: _State) -> _State:
        flat, wholes = state
        first = jax.lax.argmax(flat, 0, jnp.int32)
        index = jnp.unravel_index(first, marks.shape) if marks.ndim else ()
        # Without the branch, XLA would hoist the work on a lone matrix, and always do it.
        parts = jax.lax.cond(
            flat[first], lambda: [*solve(index)], lambda: [y[index] for y in wholes]
        )
        wholes = [y.at[index].set(part) for y, part in zip(wholes, parts, strict=True)]
        return flat.at[first].set(False), wholes

    start = marks.ravel(), [*outputs]
    return [*jax.lax.while_loop(lambda state: state[0].any(), amend_first, start)[1]]
