"""Where the registry chooses cuSOLVER or cuBLAS, JAX calls them, on handles of its own.

Our kernels then solve again, in place, what cuSOLVER may have spoiled, as in cuda/vendor/.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax.numpy as jnp

from ...core.backend import Backend
from ...core.fallback import spectra
from ...core.operation import Primitive
from ...core.shapes import Problem
from ...core.types import Array, Layout, Outcome, Route
from ...cuda.spec import Fallback, Request
from ...cuda.tuning import spectral as tuning
from ...cuda.vendor import eigh_repair, lu_repair


class JaxRoutines:
    def product(
        self, backend: Backend, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | str:
        return "XLA's product is as fast as any at this size and dtype"

    def solver(self, request: Request, fallback: Fallback) -> Route:
        call, run = request.call, _by_jax
        if call.routine == "lu_factor" and lu_repair.has_kernel(call.rows, call.columns):
            run = _lu_factor
        elif call.routine in ("eigh", "eigvalsh") and call.columns <= tuning.LARGEST:
            run = _eigh
        name = f"{request.backend.name}:{call.routine}"
        reason = "at this size cuSOLVER is the faster, so JAX's routine runs"
        return Route(name, reason, fallback.blocks_host, lambda: partial(run, request))

    eigensolver = solver


def _by_jax(request: Request, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    planner = request.backend.without_kernels.planner
    return planner.plan(request.primitive, arrays, request.call.options).run(arrays, with_codes)


def _lu_factor(request: Request, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    outputs, codes = _by_jax(request, arrays, with_codes)
    spoiled = ~jnp.isfinite(outputs[0]).all(axis=(-2, -1))
    return _repair(request, lu_repair.LU_WHERE_MARKED, arrays[0], spoiled, outputs)[0], codes


def _eigh(request: Request, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    """The kernel finds the graded matrices itself, and gives a failed one its NaN and its code."""
    routine = replace(getattr(spectra, request.call.routine), graded=None)
    (values, *vectors), screened = routine(request.backend.without_kernels, arrays[0])
    trusted = (screened == 0) & jnp.isfinite(values).all(axis=-1)
    trusted &= (values[..., 1:] >= values[..., :-1]).all(axis=-1)
    if vectors:
        trusted &= eigh_repair.are_orthonormal(request.backend, vectors[0].mT)
    given = values, *(vectors or [jnp.zeros_like(arrays[0])])
    outputs, codes = _repair(request, eigh_repair.EIGH_WHERE_MARKED, arrays[0], ~trusted, given)
    return outputs[: 1 + len(vectors)], codes


def _repair(
    request: Request, primitive: Primitive, x: Array, marks: Array, outputs: Sequence[Array]
) -> Outcome:
    operands = x, marks.astype(jnp.int32)[..., None]
    plan = request.backend.planner.plan(primitive, operands, ())
    return plan.run((*operands, *outputs), primitive.can_fail)
