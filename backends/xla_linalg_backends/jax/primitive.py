"""The primitive that stands for a `Step` in JAX's programs, and its rule for each transform."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval
from jax.sharding import PartitionSpec

from ..core.derivative import Derivatives
from ..core.types import Array
from . import _compat, sharding
from .arrays import default_promotion
from .executor import OTHER, WITH_KERNELS, executor
from .steps import Function, MappedAxes, Step, given, jvp_of, like, spread, varying, vjp_of

STEP = Primitive("xla_linalg")
STEP.multiple_results = True


def bind(step: Step, arrays: Sequence[Array]) -> Sequence[Array]:
    kinds = [*map(jax.typeof, arrays)]
    if sharding.is_explicitly_sharded(*kinds):
        if not (division := sharding.typed_division(step, kinds)):
            return step.recorded(*arrays)
        arrays = jax.sharding.reshard(tuple(arrays), division.operands)
    mesh_axes = frozenset().union(*(x.manual_axis_type.varying for x in kinds))
    return tuple(STEP.bind(*(varying(x, mesh_axes) for x in arrays), step=step))


def without_zeros(derivatives: Sequence[Any]) -> Derivatives:
    return [None if type(d) is ad.Zero else d for d in derivatives]


def with_zeros(outputs: Sequence[Array], tangents: Derivatives) -> tuple[list[Array], list[Any]]:
    """Return what JAX wants from a rule of forward mode."""
    filled = [*tangents, *[None] * (len(outputs) - len(tangents))]
    return [*outputs], [
        ad.Zero(jax.typeof(y).to_tangent_aval()) if d is None else like(jax.typeof(y), d)
        for y, d in zip(outputs, filled, strict=True)
    ]


@lru_cache(1024)
def _compiled(step: Step) -> Function:
    return _compat.jit_primitive(lambda *arrays: STEP.bind(*arrays, step=step), step.name)


def _evaluate(*arrays: Array, step: Step) -> Any:
    with jax.disable_jit(False):
        return _compiled(step)(*arrays)


def _output_types(*operands: Any, step: Step) -> list[Any]:
    model = next((x for x in operands if not x.sharding.mesh.empty), operands[0])
    outputs = step.outputs([x.shape for x in operands])
    division = sharding.is_explicitly_sharded(*operands) and sharding.typed_division(step, operands)
    whole = [model.sharding.update(spec=PartitionSpec())] * len(outputs)
    return [
        model.update(
            shape=shape,
            dtype=jax.dtypes.canonicalize_dtype(dtype),
            weak_type=False,
            sharding=placement,
        )
        for (shape, dtype), placement in zip(
            outputs, division.results if division else whole, strict=True
        )
    ]


def _lower(platform: str, ctx: Any, *operands: Any, step: Step) -> Any:
    if sharding.is_explicitly_sharded(*ctx.avals_in):
        return mlir.lower_fun(partial(sharding.by_types, bind, step))(ctx, *operands)
    # An exported program may run where we are not installed.
    is_exported = ctx.module_context.lowering_parameters.for_export
    on = executor(OTHER if is_exported else platform)
    # Beneath the primitive there is one device, and so no mesh.
    taken, made = (
        [jax.core.ShapedArray(x.shape, x.dtype) for x in kinds]
        for kinds in (ctx.avals_in, ctx.avals_out)
    )
    plain = ctx.replace(avals_in=taken, avals_out=made)

    def compute(*arrays: Array) -> list[Array]:
        return [like(*pair) for pair in zip(made, step.compute(on, arrays), strict=True)]

    if sharding.is_left_to_xla(ctx) and not is_exported:
        divided = partial(sharding.by_partitioner, bind, step, sharding.mesh_around(ctx))
        return mlir.lower_fun(divided)(plain, *operands)
    with on.lowering():
        return mlir.lower_fun(compute)(plain, *operands)


@default_promotion()
def _jvp(arrays: Sequence[Array], tangents: Sequence[Any], *, step: Step) -> Any:
    derivatives = without_zeros(tangents)
    if not given(derivatives):
        return with_zeros(bind(step, arrays), ())
    if sharding.is_explicitly_sharded(*map(jax.typeof, arrays)):  # The rules see one shard.
        return with_zeros(*jvp_of(partial(sharding.by_types, bind, step), arrays, derivatives))
    return with_zeros(*step.jvp(arrays, derivatives))


def not_linear(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name}: it is not linear in these operands, and so has no transpose. Use jax.vjp."
    )


def _transpose(cotangents: Sequence[Any], *operands: Any, step: Step) -> Derivatives:
    """A step that is linear in some operands, as `solve` is in `b`, has one derivative anywhere."""
    linear = [place for place, x in enumerate(operands) if ad.is_undefined_primal(x)]
    arrays = [ad.zeros_like_aval(x.aval) if ad.is_undefined_primal(x) else x for x in operands]
    incoming = without_zeros(cotangents)
    if not given(incoming):
        return [None] * len(operands)
    if not step.is_linear(arrays, linear, given(incoming)):
        raise not_linear(step.name)
    found = vjp_of(lambda *xs: bind(step, xs), arrays, linear, incoming)
    return spread(linear, found, len(operands))


def _map(arrays: Sequence[Array], axes: MappedAxes, *, step: Step) -> Any:
    return step.mapped(arrays, axes)


def _without_dead_code(used: Sequence[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # Newer versions of JAX first say which mutable operands are live.
    if not any(used):
        return [False] * len(equation.invars), None
    if not all(used) and (step := equation.params["step"].pruned(used)):
        kept = [y for y, is_used in zip(equation.outvars, used, strict=True) if is_used]
        equation = equation.replace(outvars=kept, params={"step": step})
    return [True] * len(equation.invars), equation


STEP.def_impl(_evaluate)
STEP.def_abstract_eval(_output_types)
mlir.register_lowering(STEP, partial(_lower, OTHER))
for _platform in WITH_KERNELS:
    mlir.register_lowering(STEP, partial(_lower, _platform), platform=_platform)
_compat.lower_with_devices(STEP)
ad.primitive_jvps[STEP] = _jvp
ad.primitive_transposes[STEP] = _transpose
batching.primitive_batchers[STEP] = _map
partial_eval.dce_rules[STEP] = _without_dead_code
