import pytest

from xla_linalg._accelerate import _wins

from ..support import targets


@pytest.fixture(params=[targets.parameter(f"torch-{x}-shipped") for x in ("cpu", "cuda")])
def device(request):
    """Each of torch's devices, with the routing as it ships."""
    return request.param.split("-")[1]


@pytest.fixture
def any_size():
    """Serve small calls too, so that our routes run."""
    with _wins.forced():
        yield
