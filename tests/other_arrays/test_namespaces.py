"""Our namespaces stand in for the libraries' own, in array-api-extra too."""

import pickle

import array_api_compat as compat
import array_api_extra as xpx
import array_api_strict as strict
import dask.array as da
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from xla_linalg import linalg, namespace

LIBRARIES = {
    "numpy": np.asarray,
    "torch": torch.asarray,
    "dask": da.from_array,
    "jax": jnp.asarray,
    "array_api_strict": strict.asarray,
}
MATRIX = np.array([[3, 1, 2], [5, 4, 9]], "float32")

# Each gets the function with its `xp` bound, a matrix, a vector, and a vector of indices.
USES = {
    **dict.fromkeys(
        ("angle", "cov", "create_diagonal", "deg2rad", "nan_to_num", "nunique", "rad2deg", "sinc"),
        lambda f, x, v, i: f(x),
    ),
    **dict.fromkeys(("nanmax", "nanmean", "nanmin", "nansum"), lambda f, x, v, i: f(x, axis=0)),
    **dict.fromkeys(("isclose", "isin", "kron", "union1d"), lambda f, x, v, i: f(x, v)),
    **dict.fromkeys(("argpartition", "pad", "partition"), lambda f, x, v, i: f(v, 1)),
    **dict.fromkeys(("diag_indices", "tril_indices", "triu_indices"), lambda f, x, v, i: f(3)),
    "apply_where": lambda f, x, v, i: f(x > 2, x, lambda x: -x, fill_value=0),
    "atleast_nd": lambda f, x, v, i: f(x, ndim=3),
    "broadcast_shapes": lambda f, x, v, i: f(x.shape, v.shape),
    "expand_dims": lambda f, x, v, i: f(x, axis=(0, 2)),
    "lazy_apply": lambda f, x, v, i: f(np.negative, x, as_numpy=True),
    "one_hot": lambda f, x, v, i: f(i, 3),
    "searchsorted": lambda f, x, v, i: f(i, i),
    "setdiff1d": lambda f, x, v, i: f(i, i[:1], assume_unique=True),
    "unravel_index": lambda f, x, v, i: f(i, (2, 2)),
}


@pytest.fixture(params=LIBRARIES)
def library(request):
    return request.param


def test_it_is_the_librarys_namespace_with_our_functions(library):
    x = LIBRARIES[library](MATRIX)
    xp, own = namespace(x), compat.array_namespace(x)
    assert xp is namespace(1.0, x, None, x, api_version=own.__array_api_version__)
    assert xp.__array_api_version__ == own.__array_api_version__
    assert getattr(compat, f"is_{library}_namespace")(xp)
    assert pickle.loads(pickle.dumps(xp)) is xp
    assert xp.linalg is linalg
    assert own.linalg is not linalg
    for name in ("einsum", "matmul", "matrix_transpose", "tensordot", "vecdot"):
        assert getattr(xp, name) is getattr(linalg, name)
    for name in ("asarray", "float32", "sum", "__array_namespace_info__"):
        assert getattr(xp, name) is getattr(own, name)
        assert name in dir(xp)
    with pytest.raises(ValueError, match=r"(?i)version"):
        namespace(x, api_version="2030.12")


def test_dask_may_stand_beside_numpy():
    x = da.from_array(MATRIX)
    assert namespace(MATRIX, x, api_version="2025.12") is namespace(x)


@pytest.mark.filterwarnings("ignore:.*deprecated:DeprecationWarning")
@pytest.mark.parametrize("name", USES)
def test_array_api_extra_gives_what_it_does_for_the_librarys_own(library, name):
    arrays = [LIBRARIES[library](x) for x in (MATRIX, MATRIX[0], np.arange(3))]

    def result(xp):
        y = USES[name](lambda *args, **kwargs: getattr(xpx, name)(*args, **kwargs, xp=xp), *arrays)
        return [np.asarray(part) for part in (y if isinstance(y, tuple) else [y])]

    ours, own = result(namespace(*arrays)), result(compat.array_namespace(*arrays))
    for y, expected in zip(ours, own, strict=True):
        np.testing.assert_array_equal(y, expected, strict=True)


def test_at_and_default_dtype(library):
    x = LIBRARIES[library](MATRIX)
    xp = namespace(x)
    assert np.asarray(xpx.at(x)[0, :].add(1, copy=True, xp=xp)).tolist() == [[4, 2, 3], [5, 4, 9]]
    assert xpx.default_dtype(xp) == xp.asarray(1.0).dtype
