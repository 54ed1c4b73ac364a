"""Runs an expression with and without a target, and compares all that a caller can see."""

import warnings
from types import SimpleNamespace

import numpy as np

from xla_linalg import accelerate

DTYPES = ["float32", "float64", "complex64", "complex128"]


def operands(dtype, convert=np.asarray):
    """Return batches of 2 x 5 matrices, by the names that the expressions use."""
    rng = np.random.default_rng(0)

    def random(*core):
        x = rng.normal(size=(2, 5, *core))
        return x + 1j * rng.normal(size=x.shape) if "complex" in dtype else x

    a = random(4, 4) + 4 * np.eye(4)
    definite = a @ a.mT.conj() / 16 + np.diag([1, 2, 4, 8])
    arrays = SimpleNamespace(a=a, b=random(4, 2), v=random(4)[0, 0], wide=random(3, 4), p=definite)
    # Each is `p` to a function that reads the right triangle.
    arrays.low, arrays.up = definite + np.triu(a, 1), definite + np.tril(a, -1)
    arrays.tall, arrays.real = arrays.wide.mT, a.real
    real = np.finfo(dtype).dtype
    return {k: convert(x.astype(real if k == "real" else dtype)) for k, x in vars(arrays).items()}


def outcome(expression, names):
    """Return the result or the exception, and the warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(expression, names)
        except Exception as error:
            result = error
    return result, [(warning.category, str(warning.message)) for warning in caught]


def check(target, expression, names, may_raise=False):
    """Return the names of our functions that served it."""
    expected, their_warnings = outcome(expression, names)
    assert may_raise or not isinstance(expected, Exception), expected
    with accelerate(target) as served:
        found, our_warnings = outcome(expression, names)
    assert our_warnings == their_warnings
    _assert_alike(found, expected, expression)
    return " ".join(served.calls)


def _assert_alike(found, expected, expression):
    assert type(found) is type(expected), found
    if isinstance(expected, Exception):
        assert found.args == expected.args
    elif isinstance(expected, tuple | list):
        if "eig(" in expression:
            found, expected = _sorted(*found), _sorted(*expected)
        has_free_signs = any(name in expression for name in ("eig(", "eigh(", "svd("))
        # On the CPU, QR has LAPACK's signs. cuSOLVER promises none.
        has_free_signs |= "qr(" in expression and hasattr(expected[0], "get")
        for position, (x, y) in enumerate(zip(found, expected, strict=True)):
            assert type(x) is type(y)
            is_values = "qr(" not in expression and position == ("svd(" in expression)
            _assert_close(x, y, up_to_phase=has_free_signs and not is_values)
    elif "eigvals(" in expression:
        _assert_close(_sorted(found)[0], _sorted(expected)[0])
    else:
        _assert_close(found, expected, up_to_phase="qr(" in expression and hasattr(found, "get"))


def _on_host(x):
    x = x.resolve_conj() if hasattr(x, "resolve_conj") else x
    return x.get() if hasattr(x, "get") else np.asarray(x)


def _sorted(values, *vectors):
    values = _on_host(values)
    order = np.argsort(values.real + values.imag / 3, axis=-1)
    columns = [np.take_along_axis(_on_host(x), order[..., None, :], -1) for x in vectors]
    return np.take_along_axis(values, order, -1), *columns


def _assert_close(found, expected, up_to_phase=False):
    found, expected = _on_host(found), _on_host(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if up_to_phase:
        found, expected = abs(found), abs(expected)
    if expected.dtype.kind not in "fc":
        return np.testing.assert_array_equal(found, expected)
    scale = np.max(abs(expected), where=np.isfinite(expected), initial=0)
    tolerance = 1000 * np.finfo(expected.dtype).eps * scale
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)
