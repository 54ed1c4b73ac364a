import pytest

from ..support.gpu import gpu_of


@pytest.fixture
def gpu(target):
    gpu = gpu_of(target)
    yield gpu
    gpu.synchronize()
    gpu.release_memory()
