"""Iterations on matrices too large for registers, by the block tier's kernels: block_entry.hpp."""

from collections.abc import Mapping, Sequence

from ..specs.exponential import block_bytes
from ..specs.spectral import memory_config
from . import values
from .calls import COLUMNS, ROWS, Invocation, Site
from .direct import multiply_adds
from .values import TYPES, Value
from .writer import Writer

_STATIC_BYTES = 320  # a bound on an entry's `Shared` and the codes, which the compiler checks
_SCRATCH_WORDS = {"float32": 40, "float64": 64, "complex64": 64, "complex128": 96}


def spectral(site: Site, *operands: Value) -> Sequence[Value]:
    """It serves eigh, the SVD and least squares, in all their forms."""
    call, slots = site.call, site.writer.slots
    config, (n, m) = memory_config(call, site.writer.lanes), sorted((call.rows, call.columns))
    is_hermitian, has_vectors = call.routine.startswith("eig"), config.constants["vectors"]
    reduction = (2 + has_vectors) * n * (m * slots(n) * multiply_adds(operands[0]) + 100)
    iteration = n * n * (50 + 8 * slots(m)) if has_vectors else 200 * n * slots(n)
    name = "BlockEigh" if is_hermitian else "BlockSvd"
    work = 2500 + 1500 * has_vectors + 2500 * (len(operands) - 1)
    repeated_work = (reduction + iteration) * (1 if is_hermitian else 2)
    return _run(site, name, config.constants, config.shared_bytes, operands, work, repeated_work)


def matrix_exp(site: Site, a: Value) -> Sequence[Value]:
    work = 10 * a.size * a.shape[0] * multiply_adds(a) // 32
    return _run(site, "BlockExponential", {}, block_bytes(site.call), [a], 2500, work)


def matrix_exp_frechet(site: Site, a: Value, direction: Value) -> Sequence[Value]:
    """It uses the block tier's products, but is no launch."""
    run, n = Invocation(site.writer, "frechet"), a.shape[0]
    operands = ", ".join(run.fragment(x, COLUMNS) for x in (a, direction))
    size = 9 * block_bytes(site.call) // 5 + 2 * _STATIC_BYTES
    workspace = run.workspace(f"PairedExponentialWorkspace<{TYPES[a.dtype]}, {n}>", size)
    result, site.writer.block_warps = run.member("", a.shape, a.dtype, COLUMNS), 1
    work = 30 * a.size * n * multiply_adds(a) // 32
    run.write(f"exponential_along({operands}, {workspace})", 3500, _SCRATCH_WORDS[a.dtype], work)
    return (result,)


def _run(
    site: Site,
    name: str,
    constants: Mapping[str, int],
    shared_bytes: int,
    operands: Sequence[Value],
    work: int,
    repeated_work: int,
) -> Sequence[Value]:
    writer, call, run = site.writer, site.call, Invocation(site.writer, "code")
    counts = {
        "batch_rank": 1,
        "in_scratch": 0,
        "inputs": len(operands),
        "outputs": len(site.shapes),
    }
    members = [
        f"  using T = {TYPES[call.dtype]};",
        "  using A = Access<T, Order::by_rows, false>;",
        "  using B = A;",
        *(f"  static constexpr int {key} = {x:d};" for key, x in {**counts, **constants}.items()),
    ]
    config = writer.configs.setdefault("\n".join(members), writer.name("Config"))
    writer.block_warps = int(writer.lanes == 32)
    stem = name.removeprefix("Block").lower()
    writer.includes |= {"fused/block_entry.hpp", f"launch/entries/block_{stem}.hpp"}
    inputs = [run.tile(x, split=0) for x in operands]
    kind = f"BlockEntryWorkspace<{name}, {config}, Lanes, {shared_bytes}>"
    workspace = run.workspace(kind, shared_bytes + _STATIC_BYTES)
    # A result may take the place of a lone input, which leaves room for more warps.
    spare = {(x.shape, x.dtype): x for x in inputs if len(inputs) == 1}
    results = [
        spare.pop(own) if own in spare else writer.in_tile(*own, split=0)
        for own in zip(site.shapes, site.dtypes, strict=True)
    ]
    sources = [f"{{{run.object(x)}.chunks, {x.shape[1]}}}" for x in inputs]
    targets = [f"as_batch({run.object(x)})" for x in results]
    for x in results:
        run.also_writes(x)
    tolerance = values.literal(call.tolerance, "float64")
    sizes = call.rows, call.columns, call.nrhs, str(bool(call.square_order)).lower(), tolerance
    lists = ", ".join(f"{{{', '.join(map(str, x))}}}" for x in (sizes, sources, targets))
    code = run.member("", (), "int32")
    expression = f"run_block_entry({workspace}, task.count, {lists})"
    run.write(expression, work, _SCRATCH_WORDS[call.dtype], repeated_work)
    return *(_in_registers(writer, x) for x in results), code


def _in_registers(writer: Writer, x: Value) -> Value:
    """Its rows are not padded, so each later read of a matrix could meet bank conflicts."""
    if len(x.shape) < 2:
        return x
    return writer.fragment(x, ROWS if x.shape[0] > 2 * x.shape[1] else COLUMNS)
