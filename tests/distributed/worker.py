"""Compares calls on DTensors with the same calls on whole tensors, in each of four processes."""

import sys
from datetime import timedelta
from functools import partial

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.debug import CommDebugMode

from xla_linalg import accelerate, linalg, namespace

from ..support.calls import CALLS, outputs
from ..support.families import gaussian, invertible

PROCESSES = 4
NO_GRADIENT = ("geqrf", "schur", "ldl_factor", "matrix_rank")


def loss(results):
    """It does not depend on the sign of a vector."""
    return sum(y.abs().square().mul(y.abs() + 1).sum() for y in results if y.requires_grad)


def compare(mesh, function, arrays, placements, expected_placements, differentiate=True):
    wholes = [torch.as_tensor(x) for x in arrays]
    parts = [
        distribute_tensor(x, mesh, own, src_data_rank=None)
        for x, own in zip(wholes, placements, strict=True)
    ]
    for x in (*wholes, *parts):
        x.requires_grad_(differentiate and x.dtype != torch.int32)
    results, expected = outputs(function(*parts)), outputs(function(*wholes))
    assert [y.placements for y in results] == [tuple(expected_placements)] * len(expected)
    gathered = [y.full_tensor() for y in results]
    torch.testing.assert_close(gathered, expected)
    if differentiate:
        loss(gathered).backward()
        loss(expected).backward()
        for part, whole in zip(parts, wholes, strict=True):
            if whole.requires_grad:
                torch.testing.assert_close(part.grad.full_tensor(), whole.grad)


def every_function(line):
    """Five matrices leave the last process with none."""

    def on_dtensors(call, function, *arrays, **options):
        if call.name == "einsum":
            function, arrays = partial(function, arrays[0]), arrays[1:]
        count = sum(map(torch.is_tensor, arrays))
        placements = [[Shard(0) if x.ndim > 1 else Replicate()] for x in arrays[:count]]
        whole = call.name == "outer" or str(call) in ("norm", "vector_norm")
        compare(
            line,
            lambda *operands: function(*operands, *arrays[count:], **options),
            arrays[:count],
            placements,
            [Replicate() if whole else Shard(0)],
            call.name not in NO_GRADIENT,
        )

    for call in CALLS:
        try:
            call.on(partial(on_dtensors, call), map(torch.tensor, call.arrays((5,), 3, "float64")))
        except Exception as error:
            error.add_note(f"in {call}")
            raise


def other_placements(line, grid):
    a, b = invertible((4, 6, 4, 4), "float64"), gaussian((4, 6, 4, 2), "float64")
    whole, first, second = Replicate(), Shard(0), Shard(1)
    compare(line, linalg.inv, [a], [[Shard(3)]], [whole])
    compare(line, linalg.inv, [invertible((8, 3, 3), "complex64")], [[first]], [first])
    compare(line, linalg.solve, [a[0, 0], b], [[first], [second]], [second])
    compare(line, linalg.solve, [a[0], b], [[first], [first]], [second])
    compare(line, linalg.solve, [a[:1], b], [[first], [first]], [first])
    compare(grid, linalg.solve, [a, b], [[first, Shard(2)], [whole, second]], [first, second])
    compare(grid, linalg.slogdet, [a], [[second, second]], [second, second])
    compare(line, partial(linalg.vector_norm, axis=0), [a], [[second]], [first])
    compare(line, partial(linalg.norm, axis=(0, 2), keepdims=True), [a], [[second]], [second])
    compare(line, partial(linalg.vecdot, axis=-3), [a, a[0]], [[whole], [second]], [second])
    compare(line, partial(linalg.cross, axis=1), [a[:, :3]] * 2, [[Shard(2)]] * 2, [Shard(2)])
    compare(line, linalg.outer, [b[0, 0, 0], a[0, :, 0, 0]], [[whole], [first]], [second])
    compare(line, partial(linalg.einsum, "abij,bjk->kba"), [a, b[0]], [[second], [whole]], [second])
    compare(line, partial(linalg.einsum, "abii->ib"), [a], [[Shard(2)]], [whole])

    quarters = DTensor.from_local(torch.tensor(a) / PROCESSES, line, [Partial()])
    torch.testing.assert_close(linalg.det(quarters).full_tensor(), linalg.det(torch.tensor(a)))


def programs(line):
    a = torch.tensor(invertible((8, 3, 3), "float32"))
    x = distribute_tensor(a, line, [Shard(0)], src_data_rank=None).requires_grad_()
    with CommDebugMode() as traffic:
        namespace(x).linalg.eigvalsh(x).sum().backward()
    assert traffic.get_total_counts() == 0
    compiled = torch.compile(linalg.inv, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x).full_tensor(), linalg.inv(a))
    with accelerate("torch"):
        everywhere = distribute_tensor(a, line, [Replicate()], src_data_rank=None)
        torch.testing.assert_close(torch.linalg.svd(everywhere).U.to_local(), torch.linalg.svd(a).U)
    a[5] = 0
    info = linalg.inv_ex(distribute_tensor(a, line, [Shard(0)], src_data_rank=None)).info
    assert info.full_tensor().tolist() == [0, 0, 0, 0, 0, 1, 0, 0]
    with pytest.raises(TypeError, match="solve: got a DTensor and a plain tensor"):
        linalg.solve(x, a)


def work(rank, store):
    torch.set_num_threads(1)
    patience = timedelta(minutes=3)
    dist.init_process_group("gloo", f"file://{store}", patience, PROCESSES, rank)
    line, grid = (dist.init_device_mesh("cpu", shape) for shape in [(PROCESSES,), (2, 2)])
    every_function(line)
    other_placements(line, grid)
    programs(line)
    dist.barrier()
    dist.destroy_process_group()
    print("passed", flush=True)


if __name__ == "__main__":
    import torch._dynamo  # Once, for all the processes.

    torch.multiprocessing.start_processes(work, sys.argv[1:], PROCESSES, start_method="fork")
