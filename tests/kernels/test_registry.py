"""What the registry chooses on real cards. It needs no GPU."""

import itertools

import pytest
import torch

from xla_linalg_backends.cuda import registry
from xla_linalg_backends.cuda.grid.schedule import Schedule
from xla_linalg_backends.cuda.spec import MOST_WARPS, GridSpec, KernelSpec

from ..support.devices import CARDS, H100, LARGE_BATCH, first_choice, square_call
from ..support.families import DTYPES
from . import routing_tables
from .calls import KernelCall

ORDERS = (1, 7, 17, 32, 33, 70, 128, 129, 300, 512, 513, 4000)


@pytest.mark.parametrize("card", CARDS)
def test_every_launch_fits_the_card(card):
    device, reached = CARDS[card], set()
    routines = {routine for spec in registry.KERNELS for routine in spec.routines}
    for routine, dtype, n, count, nrhs in itertools.product(
        routines, DTYPES, ORDERS, (1, 999), (1, 9)
    ):
        call = square_call(routine, dtype, n, count, nrhs)
        if isinstance(spec := first_choice(call, device), KernelSpec):
            config = spec.configure(call, device)
            assert config.shared_bytes + spec.static_bytes <= device.shared_bytes, call
            assert config.warps <= MOST_WARPS, call
            reached.add(spec)
    assert reached == set(registry.KERNELS)


@pytest.mark.parametrize(
    ("routine", "n", "count", "fast", "slow"),
    [
        ("det", 40, LARGE_BATCH, "Det", None),
        ("lu_factor", 180, 1, "BlockLu", "cuSOLVER"),
    ],
)
@pytest.mark.parametrize("card", CARDS)
def test_slow_float64_changes_only_the_choices_in_double(card, routine, n, count, fast, slow):
    def chosen(dtype):
        choice = first_choice(square_call(routine, dtype, n, count), CARDS[card])
        return choice and getattr(choice, "name", choice.summary[: len("cuSOLVER")])

    assert chosen("float32") == fast
    assert chosen("float64") == (slow if card in ("T4", "RTX 4090") else fast)


@pytest.mark.parametrize(("card", "fits"), [("H100", True), ("A100", True), ("RTX 4090", False)])
def test_a_matrix_lies_in_shared_memory_where_the_card_has_enough(card, fits):
    (launch,) = KernelCall(
        "eigh", "float32", [(180, 180)], route="blocks", device=CARDS[card]
    ).launches()
    assert (launch.scratch_bytes == 0) == fits


def test_right_hand_sides_are_shared_out_among_the_multiprocessors():
    call = square_call("lu_solve", "float32", 64, count=4, nrhs=1024)
    blocks = [first_choice(call, x).configure(call, x).nrhs_per_task for x in (H100, CARDS["T4"])]
    assert blocks == [32, 128]


@pytest.mark.parametrize(
    ("routine", "size"),
    [("eigh", 2048), ("svdvals", 2048), ("pinv", 2048), ("eigvals", 128), ("lu_factor", None)],
)
def test_the_size_above_which_a_routine_blocks(routine, size):
    assert registry.blocks_host_above(routine) == size
    assert first_choice(square_call(routine, "float32", (size or 9999) + 1, 1)).blocks_host == bool(
        size
    )


def test_the_tables_of_the_manual_are_current():
    remedy = "Run `python -m tests.kernels.routing_tables`."
    assert routing_tables.PAGE.read_text() == routing_tables.current_page(), remedy


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["eigvalsh", "eigh", "svdvals", "svd"])
def test_the_least_spectral_orders_of_the_grid_tier_keep_its_scratch_bounded(
    name, dtype, monkeypatch
):
    """Its panels weigh most beside a small matrix, and the padding just after a multiple of 8."""
    ratios = []

    def bind(self, launcher):
        given = sum(x.rows * x.columns * x.item_bytes for x in self.inputs + self.outputs)
        ratios.append(self.scratch_bytes / (self.call.count * given))
        return lambda *arguments: None

    monkeypatch.setattr(Schedule, "bind", bind)
    monkeypatch.setattr(
        KernelCall,
        "_operands",
        lambda self, count, device: [
            torch.empty(count, *self.shapes[0], dtype=getattr(torch, dtype))
        ],
    )
    choices = ((n, first_choice(square_call(name, dtype, n, 300))) for n in range(33, 513))
    least = next(n for n, choice in choices if isinstance(choice, GridSpec))
    KernelCall(name, dtype, [(least + 1, least + 1)], count=300).launches()
    assert ratios[0] < 4


@pytest.mark.parametrize(("card", "n"), [("T4", 150), ("H100", 300)])
def test_repeated_ldl_factors_take_no_scratch_memory(card, n, monkeypatch):
    sizes = []
    operands = [torch.empty(n, n), torch.empty(n, dtype=torch.int32), torch.empty(50, n, 1)]
    monkeypatch.setattr(KernelCall, "_operands", lambda *arguments: operands)
    monkeypatch.setattr(
        Schedule, "bind", lambda on, launcher: sizes.append(on.scratch_bytes) or (lambda *_: None)
    )
    KernelCall("ldl_solve", "float32", [], device=CARDS[card]).launches()
    assert sizes == [0]
