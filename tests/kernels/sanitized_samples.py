"""Runs each kernel on the host. Only test_sanitizers does so, since it is they that judge it."""

import pytest

from xla_linalg_backends.cuda import registry

from .samples import SMALL, launches_of, samples


@pytest.mark.parametrize("spec", registry.KERNELS, ids=lambda spec: spec.stem)
def test_samples(host_launcher, spec):
    calls = samples(spec, SMALL, thorough=False)
    assert calls
    for call in calls:
        assert launches_of(spec, call.launches(host_launcher))
