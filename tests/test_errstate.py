import asyncio
import contextvars
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from xla_linalg import LinAlgError, errstate, linalg

from .support import targets
from .support.families import well_conditioned

TARGETS = targets.DISPATCH


@pytest.fixture
def batch():
    a = well_conditioned((2, 3, 4, 4), "float32")
    a[1, 2, :, 2] = a[1, 2, 2] = 0
    return a


def failed(y):
    return np.argwhere(np.isnan(y).all(axis=(-2, -1))).tolist()


def test_auto_raises_on_the_cpu_only(target, batch):
    if not target.raises_by_default:
        assert failed(target.run(linalg.inv, batch)) == [[1, 2]]
    else:
        batch[0, 0] = np.nan
        with pytest.raises(LinAlgError) as raised:
            target.run(linalg.inv, batch)
        assert raised.value.indices == ((1, 2),)


def test_nan(target, batch):
    with errstate("nan"):
        assert failed(target.run(linalg.inv, batch)) == [[1, 2]]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (linalg.inv, r"^inv: matrix \[1, 2\] is singular \(pivot 3 is zero\)"),
        (linalg.cholesky, r"^cholesky: matrix \[1, 2\] is not positive definite \(pivot 3\)"),
    ],
)
def test_raise(target, batch, function, message):
    with errstate("raise"), pytest.raises(LinAlgError, match=message) as raised:
        target.run(function, batch)
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.indices, str(error)) == (((1, 2),), str(raised.value))
        assert isinstance(error, np.linalg.LinAlgError)
        assert isinstance(error, torch.linalg.LinAlgError) == (target.library == "torch")


def test_indices_follow_the_broadcast_batch(target, batch):
    with errstate("raise"), pytest.raises(LinAlgError, match="1 more failed") as raised:
        target.run(linalg.solve, batch[1], np.ones((2, 1, 4, 1), "float32"))
    assert raised.value.indices == ((0, 2), (1, 2))


def test_a_lone_matrix_has_the_empty_index(target, batch):
    with (
        errstate("raise"),
        pytest.raises(LinAlgError, match=r"^matrix_power: the matrix is") as raised,
    ):
        target.run(linalg.matrix_power, batch[1, 2], -2)
    assert raised.value.indices == ((),)


def test_defer_raises_when_the_block_ends(target, batch):
    results = []

    def block():
        with errstate("defer"):
            target.run(linalg.inv, batch[0])
            results.extend(target.run(linalg.inv, batch) for _ in range(35))
            results.append(target.run(linalg.cholesky, batch))

    with pytest.raises(
        LinAlgError, match=r"^inv: matrix \[1, 2\].*: 36, in inv, cholesky"
    ) as raised:
        block()
    assert raised.value.indices == ((1, 2),)
    assert [failed(y) for y in results] == [[[1, 2]]] * 36


def test_defer_is_quiet_without_failures(target, batch):
    with errstate("defer"):
        assert failed(target.run(linalg.inv, batch[0])) == []
        assert target.run(linalg.inv_ex, batch).info[1, 2] == 3


def test_defer_does_not_hide_another_exception(batch):
    def block():
        with errstate("defer"):
            linalg.inv(batch)
            raise KeyError

    with pytest.raises(KeyError):
        block()
    with pytest.raises(LinAlgError):
        linalg.inv(batch)


def test_modes_nest_and_stay_in_their_thread(batch):
    with errstate("nan"):
        with errstate("raise"), pytest.raises(LinAlgError):
            linalg.inv(batch)
        with ThreadPoolExecutor(1) as pool, pytest.raises(LinAlgError):
            pool.submit(linalg.inv, batch).result()
        assert failed(linalg.inv(batch)) == [[1, 2]]


def test_a_thread_that_inherits_the_context_starts_from_auto(batch):
    """Every thread does so on free-threaded Python."""
    with errstate("nan"), ThreadPoolExecutor(1) as pool, pytest.raises(LinAlgError):
        pool.submit(contextvars.copy_context().run, linalg.inv, batch).result()


def test_a_mode_stays_in_its_asyncio_task(batch):
    async def lenient():
        with errstate("nan"):
            await asyncio.sleep(0)
            assert failed(linalg.inv(batch)) == [[1, 2]]

    async def strict():
        with pytest.raises(LinAlgError):
            linalg.inv(batch)

    async def both():
        await asyncio.gather(lenient(), strict())

    asyncio.run(both())


def test_an_unknown_mode_is_refused():
    with pytest.raises(ValueError, match=r"errstate: mode must be one of .* got 'ignore'"):
        errstate("ignore")
