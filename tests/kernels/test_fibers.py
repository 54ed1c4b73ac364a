"""The host's fibers expose the mistakes that a GPU would only sometimes punish."""

import numpy as np
import pytest

from xla_linalg_backends.cuda.launch_plan import Launch
from xla_linalg_backends.cuda.source import Source

KERNEL = """
using namespace xla_linalg;
struct Instance {
  struct Arguments { int* seen; long long tasks; };
  struct Shared { int posted[64]; };
  static void run(const Arguments& arguments, Shared& shared, char* dynamic, long long task) {
    const int me = block::thread();
    shared.posted[me] = 1;
    BARRIER;
    arguments.seen[64 * task + me] = shared.posted[me & ~STRIDE];
  }
};
DEFINE_BLOCK_ENTRY(Instance)
"""


def every_post_is_seen(launcher, barrier, stride):
    body = KERNEL.replace("BARRIER", barrier).replace("STRIDE", str(stride))
    seen = np.zeros((2, 64), np.int32)
    launcher.bind(Launch(Source("posts", body), 2, 2, 0, 0, 1, (2,)))(None, [seen.ctypes.data])
    return (seen == 1).all()


@pytest.mark.parametrize(
    ("barrier", "stride", "enough"),
    [("", 1, False), ("warp::sync()", 1, True), ("warp::sync()", 32, False)],
)
def test_a_missing_barrier_shows_in_any_launch(host_launcher, barrier, stride, enough):
    for _ in range(2):
        assert every_post_is_seen(host_launcher, barrier, stride) == enough


@pytest.mark.parametrize("barrier", ["if (me != 7) warp::sync()", "if (me < 32) block::sync()"])
def test_a_barrier_that_some_threads_miss_fails_that_launch_alone(host_launcher, barrier):
    with pytest.raises(AssertionError, match="disagreed"):
        every_post_is_seen(host_launcher, barrier, 1)
    assert every_post_is_seen(host_launcher, "block::sync()", 32)


def test_a_write_past_the_dynamic_shared_memory_fails_the_launch(host_launcher):
    with pytest.raises(AssertionError, match="overran"):
        every_post_is_seen(host_launcher, "dynamic[0] = 0", 1)
