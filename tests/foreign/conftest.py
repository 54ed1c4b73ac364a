import jax
import pytest


@pytest.fixture(autouse=True)
def _on_the_cpu():
    """A lowering has 64-bit types too."""
    with jax.default_device(jax.devices("cpu")[0]), jax.enable_x64(True):
        yield
