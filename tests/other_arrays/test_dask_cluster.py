"""A scheduler and two worker processes, on loopback."""

import os
import signal

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, Event, LocalCluster, Queue

from xla_linalg import LinAlgError, errstate, linalg, namespace

from ..support import ratios
from ..support.calls import CALLS, assert_all_nan, assert_close, directly, outputs
from ..support.families import well_conditioned
from .lazy import lazily

PATIENCE = 120  # seconds; it only keeps a broken test from hanging


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.mark.slow
def test_fresh_workers_know_every_function(client):
    arguments = [(call, call.arrays((3,), 2, "float64")) for call in CALLS]
    lazy = [tuple(outputs(call.on(lazily(2), arrays))) for call, arrays in arguments]
    for (call, arrays), y in zip(arguments, dask.compute(*lazy, scheduler=client), strict=True):
        assert_close(y, call.on(directly, arrays))


@pytest.mark.parametrize("mode", ["auto", "raise", "defer"])
def test_an_error_comes_back_with_its_indices(client, mode):
    x = well_conditioned((8, 3, 3), "float64")
    x[5] *= -1
    with errstate(mode):
        y = linalg.cholesky(da.from_array(x, 2))
    with pytest.raises(LinAlgError, match=r"^cholesky: matrix \[5\] is not positive") as caught:
        y.compute(scheduler=client)
    assert caught.value.indices == ((5,),)


def test_a_namespace_keeps_our_functions_on_a_worker(client):
    xp = namespace(np.eye(2))
    future = client.submit(lambda xp: xp.linalg.inv_ex(xp.zeros((2, 2))).info, xp)
    assert future.result(PATIENCE) == 1


@pytest.mark.slow
def test_a_worker_is_killed_midway(client, tmp_path):
    x = well_conditioned((48, 3, 3), "float64")
    failed = np.arange(48) % 4 == 1  # One in each block, so the mode must reach the reruns too.
    x[failed] *= -1
    stalled, resume = Queue(client=client), Event(client=client)

    def load(block, block_id=None):
        """Let a worker finish two blocks, and hold it at its third."""
        (tmp_path / f"{os.getpid()}-{block_id[0]}").touch()
        if len(list(tmp_path.glob(f"{os.getpid()}-*"))) == 3:
            stalled.put((os.getpid(), block_id[0]))
            resume.wait(PATIENCE)
        return block

    lazy = da.from_array(x, (4, 3, 3)).map_blocks(load, meta=x[:0])
    xp = namespace(lazy)
    with errstate("nan"):
        futures = client.compute([xp.linalg.cholesky(lazy), *xp.linalg.eigh(lazy)])

    victim, interrupted = stalled.get(PATIENCE)
    assert victim in client.run(os.getpid).values()
    assert not any(future.done() for future in futures)
    os.kill(victim, signal.SIGKILL)
    resume.set()

    factor, values, vectors = (future.result(PATIENCE) for future in futures)
    assert len(list(tmp_path.glob(f"*-{interrupted}"))) == 2
    assert_all_nan(factor[failed])
    ratios.assert_small(ratios.reconstruction(x[~failed], factor[~failed], factor[~failed].mT))
    ratios.assert_small(ratios.eigenpairs(x, values, vectors))
    ratios.assert_small(ratios.orthonormality(vectors))
    client.wait_for_workers(2, PATIENCE)  # Its nanny replaces it.
    assert victim not in client.run(os.getpid).values()
