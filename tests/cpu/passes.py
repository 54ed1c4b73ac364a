"""What the tests of the CPU's fused programs share."""

from ..support import targets

EACH_SET = [name for name in targets.SIMD if name.startswith("numpy")]
on_one_set = targets.only(["numpy-cpu-simd"])
on_torch = targets.only(["torch-cpu-simd"])


def passes(target):
    """Return the threads of each pass since the last look, none of which may be a plain call."""
    found = [*target.launched]
    target.launched.clear()
    assert all(isinstance(x, targets.Pass) for x in found)
    return found
