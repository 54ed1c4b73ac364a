"""The QR iteration in XLA's operations, for a platform on which JAX has no Schur form."""

import numpy as np
import pytest

from xla_linalg import linalg
from xla_linalg_backends.jax import foreign
from xla_linalg_backends.jax.schur import form, qr_iteration

from ..digits.test_schur import assert_small_values_kept, graded_definite
from ..support import targets
from ..support.hard_eigenproblems import hard_eigenproblems
from ..test_accuracy_schur import assert_schur_form


@targets.only(["jax-cpu-library", "jax-cuda-kernels"])
@pytest.mark.parametrize(("dtype", "n"), [("float32", 7), ("complex128", 4)])
def test_hard_matrices(target, monkeypatch, dtype, n):
    monkeypatch.setattr(form, "_by_lapack", qr_iteration.schur_form)
    monkeypatch.setattr(foreign, "kernels", lambda platform: "no kernels")
    a, labels = hard_eigenproblems(n, dtype, count=3)
    t, z = target.run(linalg.schur, a)
    assert_schur_form(a, t, z, labels)
    values = np.linalg.diagonal(t)
    assert not values[labels == "nilpotent"].any()
    if dtype == "float32":
        assert (np.sort(values) == np.sort(values.conj())).all()


@targets.only(["jax-cpu-library"])
def test_graded_rows_and_columns_keep_their_small_eigenvalues(target):
    a, values, _ = graded_definite(40, 8)
    t, _ = qr_iteration.schur_form(target.put(a))
    assert_small_values_kept(a, target.get(t).diagonal(0, -2, -1), values)
