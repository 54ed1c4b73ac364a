import pytest

from ..support import targets


@pytest.fixture(params=[targets.parameter(f"torch-{x}-shipped") for x in ("cpu", "cuda")])
def device(request):
    """Each of torch's devices, with the routing as it ships."""
    return request.param.split("-")[1]
