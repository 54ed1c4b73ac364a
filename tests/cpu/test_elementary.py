"""The vectorised elementary functions keep their digits over the whole range."""

import mpmath
import numpy as np
import pytest
import torch

import xla_linalg
from xla_linalg import fuse

from ..support import targets

TARGETS = [name for name in targets.SIMD if name.startswith("numpy")]
CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
ANALYTIC = ("sqrt", "exp", "log", "log2", "log10", *CIRCULAR, *(f"{x}h" for x in CIRCULAR))
EXACT = ("round", "floor", "ceil", "trunc", "remainder", "floor_divide", "nextafter", "copysign")
MOST_ULPS = 4

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def special(dtype):
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.tiny, limits.max, np.inf, np.nan]
    values = np.array([0, 0.5, 1, 1 + limits.eps, 2, 2.5, 3, 1 + 1 / limits.eps, *ends], dtype)
    return np.concat([values, -values])


def numbers(dtype, count, seed):
    """Any bits, and the places where the reduced argument cancels or the result overflows."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    signs = rng.choice([-1, 1], (2, count))
    families = [
        np.frombuffer(rng.bytes(count * limits.dtype.itemsize), dtype),
        rng.uniform(-3, 3, count),
        rng.uniform(-0.85, 0.75, count) * limits.maxexp,
        signs[0] * 2 ** rng.uniform(-35, 35, count),
        signs[0] * (1 + signs[1] * 2 ** rng.uniform(-limits.nmant, 0, count)),
        rng.integers(-5000, 5000, count) * (np.pi / 2),
        rng.integers(-20, 20, count) / 2,
    ]
    return rng.permutation(np.concat(families, dtype=dtype, casting="unsafe"))


def pairs(dtype, count):
    grid = np.meshgrid(special(dtype), special(dtype))
    return [np.concat([x.ravel(), numbers(dtype, count, seed)]) for seed, x in enumerate(grid)]


def as_complex(x, y):
    return np.stack([x, y], axis=-1).view(np.result_type(x, 1j))[:, 0]


def applied(names, x, y):
    xp = xla_linalg.namespace(x)
    return [getattr(xp, name)(*operands(name, x, y)) for name in names]


def operands(name, x, y):
    return (x, y)[: 1 if name == "round" else getattr(np, name).nin]


def results(target, names, x, y):
    found = fuse(applied)(names, x, y)
    assert {type(launch) for launch in target.launched} == {targets.Pass}
    return zip(names, found, strict=True)


def exact(name, x, y):
    wide = np.result_type(x, np.longdouble)
    return getattr(np, name)(*operands(name, x.astype(wide), y.astype(wide)))


def assert_within(ulps, found, expected, name):
    """The error is relative to the modulus. NaN, inf and the signs of zeros must agree."""
    rounded = expected.astype(found.dtype)
    is_finite, limits = np.isfinite(rounded), np.finfo(found.dtype)
    ulp = np.spacing(np.minimum(abs(rounded), limits.max / 2))
    assert (abs(found - expected) <= ulps * ulp)[is_finite].all(), name
    for part in (np.real, np.imag):
        np.testing.assert_array_equal(
            *(np.where(np.isfinite(part(z)), 0, part(z)) for z in (found, rounded)), name
        )
        zeros = (part(rounded) == 0) & ~np.isnan(rounded)
        assert (np.signbit(part(found)) == np.signbit(part(rounded)))[zeros].all(), name


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_real_functions(target, dtype):
    x, y = pairs(dtype, 500)
    names = (*ANALYTIC, "expm1", "log1p", "pow", "atan2", "hypot")
    for name, found in results(target, names, x, y):
        assert_within(MOST_ULPS, found, exact(name, x, y), name)
    for name, found in results(target, EXACT, x, y):
        assert_within(0, found, getattr(np, name)(*operands(name, x, y)), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers_near_the_ends_of_the_range(target, dtype):
    """There the error of the logarithm is multiplied most."""
    rng = np.random.default_rng(0)
    x = np.concat([rng.uniform(0.7, 1.42, 3000).astype(dtype), abs(numbers(dtype, 100, 0))])
    y = (rng.uniform(-1.2, 1.02, len(x)) * np.finfo(dtype).maxexp / np.log2(x)).astype(dtype)
    (_, found), _ = results(target, ("pow", "exp"), x, y)
    assert_within(2, found, exact("pow", x, y), "pow")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_complex_functions(target, dtype):
    z = as_complex(*pairs(dtype, 100))
    for name, found in results(target, (*ANALYTIC, "abs"), z, z):
        assert_within(MOST_ULPS + 1, found, exact(name, z, z), name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_number_does_not_depend_on_its_neighbours(target, dtype):
    """Some lanes take the scalar function, and some packs skip the special cases."""
    x, y = pairs(dtype, 50)
    order = np.argsort(abs(x))
    for a, b in ((x, y), (as_complex(x, y), as_complex(y, x))):
        names = (*ANALYTIC, "abs") if a.dtype.kind == "c" else ("log", "sin", "pow", "remainder")
        reordered = dict(results(target, names, a[order], b[order]))
        for name, found in results(target, names, a, b):
            np.testing.assert_array_equal(found[order], reordered[name], name)


@targets.only(["torch-cpu-simd"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_error_functions(target, dtype):
    spread = [np.linspace(-6, 28, 200) + 0.01, np.linspace(-1.1, 1.1, 100)]
    x = np.concat([special(dtype), *spread], dtype=dtype, casting="unsafe")
    found = fuse(lambda x: (torch.erf(x), torch.erfc(x)))(torch.from_numpy(x))
    assert {type(launch) for launch in target.launched} == {targets.Pass}
    for function, y in zip((mpmath.erf, mpmath.erfc), found, strict=True):
        expected = np.array([float(function(number)) for number in x.clip(-40, 40).tolist()])
        expected = np.copysign(expected, x) if function is mpmath.erf else expected
        assert_within(MOST_ULPS, y.numpy(), expected, function.__name__)
