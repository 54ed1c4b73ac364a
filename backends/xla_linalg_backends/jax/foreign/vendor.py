"""Where the registry chooses cuSOLVER or cuBLAS, JAX calls them, on handles of its own.

Our kernel then factors again, in place, what cuSOLVER's LU may have spoiled, as in cuda/vendor/.
"""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp

from ...core.backend import Backend
from ...core.operation import Primitive
from ...core.shapes import Problem
from ...core.types import Array, Layout, Outcome, Route
from ...cuda.spec import Fallback, Request
from ...cuda.vendor import lu_repair


class JaxRoutines:
    def product(
        self, backend: Backend, primitive: Primitive, problem: Problem, layouts: Sequence[Layout]
    ) -> Route | str:
        return "XLA's product is as fast as any at this size and dtype"

    def solver(self, request: Request, fallback: Fallback) -> Route:
        call, run = request.call, _by_jax
        if call.routine == "lu_factor" and lu_repair.has_kernel(call.rows, call.columns):
            run = _lu_factor
        name = f"{request.backend.name}:{call.routine}"
        reason = "at this size cuSOLVER is the faster, so JAX's routine runs"
        return Route(name, reason, fallback.blocks_host, lambda: partial(run, request))


def _by_jax(request: Request, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    planner = request.backend.without_kernels.planner
    return planner.plan(request.primitive, arrays, request.call.options).run(arrays, with_codes)


def _lu_factor(request: Request, arrays: Sequence[Array], with_codes: bool) -> Outcome:
    outputs, codes = _by_jax(request, arrays, with_codes)
    spoiled = ~jnp.isfinite(outputs[0]).all(axis=(-2, -1))
    operands = arrays[0], spoiled.astype(jnp.int32)[..., None]
    plan = request.backend.planner.plan(lu_repair.LU_WHERE_MARKED, operands, ())
    return plan.run((*operands, *outputs), False)[0], codes
