"""Calls that between them reach every kernel of the registry, found by trying the real routing.

A new kernel needs nothing here. A new routine needs a line in `RECIPES`.
"""

import re
from functools import cache

from xla_linalg_backends.cuda import registry

from ..support.devices import H100, KIB
from ..support.families import DTYPES
from .calls import KernelCall


def _recipe(name, shapes, route="kernels", **options):
    """A shape has a letter or a digit for each axis. m is a little more than n, e one less."""
    return name, shapes, tuple(options.items()), route


RECIPES = {
    "inv": [_recipe("inv", "nn"), _recipe("strict_inv", "nn")],
    "inv_slogdet": [_recipe("inv_slogdet", "nn")],
    "det": [_recipe("det", "nn")],
    "slogdet": [_recipe("slogdet", "nn")],
    "solve": [
        _recipe("solve", "nn n1"),
        _recipe("solve", "nn nm"),
        _recipe("strict_solve", "nn nm"),
    ],
    "lu_factor": [_recipe("lu_factor", "nn"), _recipe("lu_factor", "m7")],
    "lu_solve": [_recipe("lu_solve", f"nn n n{k}", adjoint=k == 1) for k in (1, 3)],
    "lu_inverse": [_recipe("inv", "nn")],
    "lu_det": [_recipe("det", "nn")],
    "lu_slogdet": [_recipe("slogdet", "nn")],
    "lu_repair": [_recipe("lu_factor", "nn", "vendor")],
    "cholesky": [_recipe("cholesky", "nn", upper=upper) for upper in (False, True)],
    "cholesky_solve": [_recipe("cholesky_solve", "n3 nn")],
    "solve_triangular": [_recipe("solve_triangular", "nn n1", upper=True)],
    "cholesky_update": [_recipe("cholesky_update", "nn n2")],
    "cholesky_downdate": [_recipe("cholesky_update", "nn n2", downdate=True)],
    "ldl_factor": [_recipe("ldl_factor", "nn")],
    "ldl_solve": [_recipe("ldl_solve", "nn n n3")],
    "solve_tridiagonal": [_recipe("solve_tridiagonal", "e n e n3")],
    "qr_pivoted": [_recipe("qr_pivoted", "mn")],
    "qr": [_recipe("qr", "mn", mode="complete")],
    "geqrf": [_recipe("geqrf", "nn")],
    "orgqr": [_recipe("orgqr", "mn n")],
    "ormqr": [_recipe("ormqr", "nn n 2n", left=False)],
    "matmul": [_recipe("matmul", "mn n2"), _recipe("matmul", "nn nn")],
    **{x: [_recipe(x, "nn")] for x in ("eigh", "eigvalsh", "eig", "eigvals", "matrix_exp")},
    **{f"{x}_subset": [_recipe(x, "nn", subset_by_index=(0, 1))] for x in ("eigh", "eigvalsh")},
    "schur": [_recipe("schur", "nn")],
    "schur_where_marked": [_recipe("schur_where_marked", "nn 1")],
    "triangular_sylvester": [_recipe("triangular_sylvester", "mm nn mn")],
    "triangular_stein": [_recipe("triangular_stein", "nn 22 n2 11")],
    **{x: [_recipe(x, "nn")] for x in ("triangular_root", "triangular_log")},
    "denman_beavers": [_recipe("denman_beavers", "nn")],
    "smith_sylvester": [_recipe("smith_sylvester", "nn 22 n2")],
    **{x: [_recipe(x, "nn nn")] for x in ("smith_lyapunov", "smith_stein")},
    "svd": [_recipe("svd", "nn")],
    "svdvals": [_recipe("svdvals", "n3")],
    "pinv": [_recipe("pinv", "2n")],
    "lstsq": [_recipe("lstsq", "mn m1")],
    "turn_vectors": [_recipe("turn_vectors", "mm nn m1")],
    "lstsq_factors": [_recipe("lstsq", "mn m9")],
    **dict.fromkeys(
        ("stage", "unstage"),
        tuple(
            _recipe(*x, "vendor") for x in (("qr", "nn"), ("solve", "nn n2"), ("cholesky", "nn"))
        ),
    ),
}

# An order, a device and a batch, the cheapest first. With little shared memory, small matrices take
# the paths through global memory. Odd batches leave the last warp ragged.
SMALL = (
    *((n, H100._replace(shared_bytes=64 * KIB), 5) for n in (3, 9, 17, 33)),
    *((n, H100._replace(shared_bytes=kib * KIB), 3) for n, kib in ((40, 12), (40, 4), (60, 12))),
)
ANY_SIZE = (*SMALL, (70, H100, 3), (200, H100, 3))
ANY_BATCH = (*ANY_SIZE, *((n, H100, 531) for n in (17, 29, 33)))

_VIEWS = dict(zip(DTYPES, ("dense", "three_batch_axes", "adjoint", "sliced"), strict=True))
_SIZES = {"n", "m", "k", "nrhs", "rows", "rounds", "q_columns", "reflectors", "patch_rows"}
_MEMORY = {"lanes", "memory", "warps"}


def launches_of(spec, launches):
    return [launch for launch in launches if f"xla_linalg::{spec.name}<" in launch.source.body]


def _features(launch):
    """Return what selects the code that a launch runs, as pairs of a name and a value."""
    found = {name: int(x) for name, x in re.findall(r"int (\w+) = (\d+)", launch.source.body)}
    lanes = found.get("lanes", 0)
    features = {name: x for name, x in found.items() if name not in _SIZES}
    features["lanes"] = lanes > 1, lanes == 32, found.get("n", 0) > 32
    features["batch_rank"] = found["batch_rank"] > 1
    features["conjugated"] = ", 1>;" in launch.source.body
    features["memory"] = found.get("resident"), launch.scratch_bytes > 0
    return {*features.items(), ("warps", launch.warps > 1)}


@cache
def _tried(recipe, dtype, setting):
    (name, letters, options, route), (n, device, count) = recipe, setting
    sizes = {"n": n, "m": n + 2, "e": n - 1}
    shapes = [tuple(sizes.get(x) or int(x) for x in shape) for shape in letters.split()]
    view = "dense" if count > 100 else _VIEWS[dtype]  # A view can multiply the batch.
    call = KernelCall(name, dtype, shapes, view, dict(options), route, device, count)
    return call, call.launches()


@cache
def samples(spec, settings=ANY_SIZE, thorough=True):
    """Return a few calls in which each dtype, recipe and value of a constant occurs.

    If not `thorough`, they cover only the ways in which the kernel lays out its threads and memory.
    """
    recipes = dict.fromkeys(x for routine in spec.routines for x in RECIPES[routine])
    first = registry.KERNELS.index(spec) % len(DTYPES)  # Different kernels prefer different dtypes.
    offers = []
    for setting in settings:
        for dtype in DTYPES[first:] + DTYPES[:first]:
            for recipe in recipes:
                call, launches = _tried(recipe, dtype, setting)
                if own := launches_of(spec, launches):
                    features = {("dtype", dtype), ("recipe", recipe)}.union(*map(_features, own))
                    offers.append((call, {x for x in features if thorough or x[0] in _MEMORY}))
    wanted, chosen = set().union(*(features for _, features in offers)), []
    while wanted:
        call, features = max(offers, key=lambda offer: len(offer[1] & wanted))
        chosen.append(call)
        wanted -= features
    return chosen


def sources_of(spec):
    launches = (x for call in samples(spec) for x in launches_of(spec, call.launches()))
    return list(dict.fromkeys(launch.source for launch in launches))


def grid_samples(dtype, device=H100):
    """Return calls that reach every kernel of the grid tier, with ragged tiles and panels."""
    recipes = [
        *(("cholesky", [(72, 72)], {"upper": upper}) for upper in (False, True)),
        ("inv", [(67, 67)], {}),
        ("qr", [(72, 70)], {}),
        ("eigh", [(67, 67)], {}),
        ("eigh", [(134, 134)], {}),  # Its blocks wait for each other.
        ("qr", [(810, 40)], {}),  # Its long sums are cut.
        ("svd", [(70, 35)], {}),
        ("matrix_exp", [(107, 107)], {}),
        ("qr_pivoted", [(40, 35)], {}),
        ("cholesky_update", [(67, 67), (67, 5)], {}),
        ("ldl_factor", [(35, 35)], {}),
        ("ldl_solve", [(35, 35), (35,), (35, 3)], {}),
        ("solve_tridiagonal", [(4100,), (4101,), (4100,), (4101, 2)], {}),
    ]
    return [
        KernelCall(x, dtype, shapes, "sliced", options, "grid", device)
        for x, shapes, options in recipes
    ]


def grid_sources(dtype, device=H100):
    """Return one source of each kernel, by its name."""
    calls = (x for sample in grid_samples(dtype, device) for x in sample.launches())
    return {launch.source.entry: launch.source for x in calls for launch in x.launches}
