"""Runs an operation's portable implementation, and gives its results their contractual form."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..arrays import at_full_precision, device_of, is_complex
from ..dtypes import Domain
from ..operation import Decomposition, Output, Primitive
from ..shapes import Problem
from ..types import Array, Options, Outcome

if TYPE_CHECKING:
    from ..backend import Backend


def run_composite(
    backend: Backend,
    decomposition: Decomposition,
    returns_view: bool,
    device: str,
    options: Options,
    arrays: Sequence[Array],
    with_codes: bool,
) -> Outcome:
    with backend.scope(device):
        outputs, codes = decomposition(backend, *map(backend.adopt, arrays), *options)
        if callable(codes):
            codes = codes() if with_codes else None
        return outputs if returns_view else [backend.finish(y) for y in outputs], codes


def run_primitive(
    backend: Backend,
    primitive: Primitive,
    device: str,
    problem: Problem,
    empty: bool,
    options: Options,
    arrays: Sequence[Array],
    with_codes: bool,
) -> Outcome:
    if empty:
        arrays = [backend.adopt(x) for x in arrays]
        with backend.scope(device):
            outputs = [_empty_result(backend, y, problem, arrays) for y in primitive.outputs]
            if not (with_codes and primitive.can_fail):
                return outputs, None
            xp = backend.xp
            return outputs, xp.zeros(problem.batch, dtype=xp.int32, device=device_of(arrays[0]))

    def routine(*operands: Array) -> Outcome:
        portable = partial(primitive.portable, backend)
        if primitive.domain is Domain.EXACT:  # Only products are, and they cannot fail.
            return at_full_precision(backend, lambda *xs: portable(*xs)[0], *operands), None
        outputs, codes = portable(*operands, *options)
        if codes is None:
            return outputs, None
        outputs = [nan_where_failed(backend, y, codes) for y in outputs]
        return outputs, backend.convert(codes, "int32")

    return run_routine(backend, primitive, device, problem, routine, (), arrays, with_codes)


def run_routine(
    backend: Backend,
    primitive: Primitive,
    device: str,
    problem: Problem,
    routine: Callable[..., Outcome],
    options: Options,
    arrays: Sequence[Array],
    with_codes: bool,
) -> Outcome:
    """Run a routine that takes a 1-D operand as a matrix, and returns its results in any layout."""
    arrays = [backend.adopt(x) for x in arrays]
    with backend.scope(device):
        if problem.missing:
            arrays = [
                x[tuple(None if axis in problem.missing else slice(None) for axis in core)]
                if x.ndim == 1
                else x
                for x, core in zip(arrays, primitive.cores, strict=True)
            ]
        outputs, codes = routine(*arrays, *options)
        if problem.missing:
            outputs = [backend.xp.reshape(outputs[0], problem.shape(primitive.outputs[0].core))]
        return [*map(backend.finish, outputs)], None if codes is None else backend.finish(codes)


def nan_where_failed(backend: Backend, y: Array, codes: Array | None) -> Array:
    xp = backend.xp
    if codes is None or y.dtype == xp.int32:
        return y
    failed = xp.reshape(codes != 0, (*codes.shape, *[1] * (y.ndim - codes.ndim)))
    return xp.where(failed, complex(math.nan, math.nan) if is_complex(xp, y) else math.nan, y)


def _empty_result(
    backend: Backend, output: Output, problem: Problem, arrays: Sequence[Array]
) -> Array:
    xp, first = backend.xp, arrays[0]
    shape = problem.shape(output.core)
    dtype = backend.dtype(output.dtype(backend.dtype_name(first.dtype)))
    result = xp.zeros(shape, dtype=dtype, device=device_of(first))
    if output.when_empty == "ones":
        result = result + 1
    elif output.when_empty == "eye":
        result = result + xp.eye(*shape[-2:], dtype=dtype, device=device_of(first))
    elif output.when_empty == "range":
        result = result + xp.arange(shape[-1], dtype=dtype, device=device_of(first))
    elif output.when_empty == "operand":
        result = result + arrays[-1]
    return backend.finish(result)
