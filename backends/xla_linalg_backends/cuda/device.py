"""What the choice of a route knows of a GPU."""

from typing import NamedTuple


class Device(NamedTuple):
    architecture: int  # that its kernels are compiled for: 90 for sm_90
    shared_bytes: int  # the most that a block may have
    multiprocessors: int
    float64_ratio: int  # float32's rate over float64's: 2 on an H100, 32 or 64 on a consumer card

    @property
    def has_slow_float64(self) -> bool:
        return self.float64_ratio >= 16
