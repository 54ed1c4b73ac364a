"""Makes 100,000 mixed calls from several threads, and fails if memory or the kernel cache grows.

The first half of the calls fills the caches. The second half has other batch sizes, and must fit in
the same memory. It runs on a GPU if there is one, which nothing else should be using.
"""

import gc
import itertools
import random
import resource
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from xla_linalg import LinAlgError, accelerate, errstate, foreach, fuse, linalg, namespace
from xla_linalg.cli._bench._steps import Draw
from xla_linalg.cli._libraries import Library, backends, best_device
from xla_linalg_backends import registry
from xla_linalg_backends.core.types import Array
from xla_linalg_backends.cuda import disk_cache

CALLS, ROUNDS, THREADS = 100_000, 10, 4
REPEATS = 10  # calls on one batch size, of which the first makes a plan
MOST_PLANS = 4096
CACHED = type(cache(abs))
GENERATOR = random.Random(0)


class Usage(NamedTuple):
    peak_host_mib: float
    python_objects: int
    device_mib: float
    kernels: int  # the files of the disk cache that this run has read or written
    kernel_mib: float


# A leak of one object for each new shape would exceed these.
ALLOWED_GROWTH = Usage(16, 2500, 16, 0, 0)


class Case(NamedTuple):
    function: Callable[[Array], Array]  # of a batch of positive definite matrices
    n: int
    dtype: str = "float32"
    largest_batch: int = 1000
    weight: float = 1


def loss(x: Array) -> Array:
    xp = namespace(x)
    column = x[..., :1] + 1
    return linalg.slogdet(x).logabsdet + xp.sum(column * linalg.solve(x, column), axis=(-2, -1))


def with_a_failure(x: Array) -> Array:
    with suppress(LinAlgError), errstate("raise"):
        linalg.cholesky(-x)
        raise AssertionError("a negative definite matrix has passed")
    return linalg.cholesky(x)


def gradient(library: Library, function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    gradients = library.trainer(lambda x: (function(x),), [0])
    return lambda x: gradients(x)[0]


def cases_of(library: Library) -> list[Case]:
    factors = itertools.count(1.0, 1e-3)
    scaled = fuse(lambda x, factor: factor * (x @ linalg.inv(x + 1)))
    cases = [
        Case(linalg.inv, 4, "complex64"),
        Case(lambda x: linalg.inv(x.mT), 3, "float64"),
        Case(lambda x: linalg.solve(x, x[..., :2] + 1), 6),
        Case(lambda x: linalg.slogdet(x).logabsdet, 40, largest_batch=20),
        Case(lambda x: abs(linalg.qr(x).R), 5),
        Case(linalg.eigvalsh, 4),
        Case(linalg.svdvals, 3),
        Case(linalg.matrix_exp, 2),
        Case(lambda x: linalg.funmh(x, lambda w: w * w), 3, weight=0.3),
        Case(lambda x: linalg.einsum("bij,bkj->bik", x, x), 4),
        Case(lambda x: foreach(linalg.inv, [x, x, x[:, :2, :2]])[1], 3, weight=0.3),
        Case(with_a_failure, 4, largest_batch=100),
        # `accelerate` serves or declines this one.
        Case(lambda x: library.module.linalg.inv(x), 4, largest_batch=100),
        Case(fuse(loss), 4, largest_batch=5000, weight=2),  # It gets more shapes than it keeps.
        Case(lambda x: scaled(x, factor := next(factors)) / factor, 2, largest_batch=16),
        Case(lambda x: fuse(lambda y: loss(y))(x), 4, weight=0.02),  # A new function each time.
    ]
    if library.differentiates:
        cases.append(Case(gradient(library, fuse(loss)), 4, largest_batch=16))
        cases.append(Case(gradient(library, linalg.eigvalsh), 4, weight=0.5))
    return cases


class Workload:
    """A case on the first matrices of one batch, whose results for the whole are known."""

    def __init__(self, library: Library, case: Case) -> None:
        self.library, self.case = library, case
        matrices = Draw().definite(case.largest_batch, case.n, complex_="complex" in case.dtype)
        self.x = library.put(matrices.astype(case.dtype))
        self.expected = library.get(case.function(self.x))
        self.visit(1)  # A batch of one is rare, and may have a kernel of its own.

    def visit(self, batch: int) -> None:
        for _ in range(REPEATS):
            found = self.case.function(self.x[:batch])
        error = abs(self.library.get(found) - self.expected[:batch]).max()
        assert error <= 1e-4 * abs(self.expected).max(), (self.library.name, self.case, batch)


def measure(libraries: Sequence[Library], workloads: Sequence[Workload], since: float) -> Usage:
    """Caches of a fixed size fill and empty at their own pace, so objects are counted without."""
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for workload in workloads:
        backend: Any = registry.find(type(workload.x))
        assert len(backend.planner.plans) <= MOST_PLANS
        backend.planner.plans.clear()
    for cached in gc.get_objects():
        if type(cached) is CACHED and cached.cache_parameters()["maxsize"]:
            cached.cache_clear()
    gc.collect()
    for library in libraries:
        library.release_memory()
    files = [path.stat() for path in disk_cache.directory().glob("*")]
    sizes = [file.st_size for file in files if file.st_mtime >= since]
    return Usage(
        peak / (2**20 if sys.platform == "darwin" else 2**10),
        sys.getallocatedblocks(),
        device_bytes() / 2**20 if libraries[0].device == "cuda" else 0,
        len(sizes),
        sum(sizes) / 2**20,
    )


def device_bytes() -> int:
    """Count loaded kernels and the vendor's handles too, which no library's pool knows of."""
    from cuda.bindings import driver

    _, free, total = driver.cuMemGetInfo()
    return int(total - free)


def run_round(workloads: Sequence[Workload]) -> None:
    """Each round has new threads. This one helps, since `accelerate` serves torch only here."""
    weights = [workload.case.weight for workload in workloads]
    chosen = GENERATOR.choices(workloads, weights, k=CALLS // (ROUNDS * REPEATS))
    visits = [(x, GENERATOR.randint(1, x.case.largest_batch)) for x in chosen]

    def take_share(thread: int) -> None:
        for workload, batch in visits[thread::THREADS]:
            workload.visit(batch)

    with ThreadPoolExecutor(THREADS - 1) as pool:
        others = pool.map(take_share, range(1, THREADS))
        take_share(0)
        list(others)


def main() -> int:
    start, libraries, usages = time.time(), list(backends(best_device())), []
    print(f"On {libraries[0].device_name()}, through", *(x.name for x in libraries))
    with accelerate(*(library.name for library in libraries)):
        workloads = [Workload(library, case) for library in libraries for case in cases_of(library)]
        for calls in (CALLS // 2, CALLS):
            for _ in range(ROUNDS // 2):
                run_round(workloads)
            usages.append(measure(libraries, workloads, start))
            print(f"{calls} calls, {time.time() - start:.0f} s", flush=True)
    grown = False
    for name, before, after, allowed in zip(Usage._fields, *usages, ALLOWED_GROWTH, strict=True):
        verdict = "GROWS" if after - before > allowed else "ok"
        grown |= verdict != "ok"
        print(f"{name:<16}{before:>12.0f}{after:>12.0f}  {verdict}")
    return grown


if __name__ == "__main__":
    sys.exit(main())
