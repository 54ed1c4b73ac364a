"""Real cards, by their published figures, and what the registry chooses on them."""

from xla_linalg_backends.core.plan.call import Call
from xla_linalg_backends.cuda import registry
from xla_linalg_backends.cuda.device import Device

KIB = 1024
H100 = Device(90, 227 * KIB, multiprocessors=132, float64_ratio=2)
CARDS = {
    "V100": Device(70, 96 * KIB, 80, 2),
    "T4": Device(75, 64 * KIB, 40, 32),
    "A100": Device(80, 163 * KIB, 108, 2),
    "RTX 4090": Device(89, 99 * KIB, 128, 64),
    "H100": H100,
}
LARGE_BATCH = 10_000


def square_call(routine, dtype, n, count, nrhs=1):
    sizes = dict.fromkeys("mnkt", n)
    return Call(routine, dtype, (None,), sizes, nrhs, count, count, square_order=0)


def first_choice(call, device=H100):
    """Return None where the routine is decomposed, or left to the library."""
    return next(registry.accepting(call, device), None)
