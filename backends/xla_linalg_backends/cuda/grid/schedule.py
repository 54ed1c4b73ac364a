"""Lays out the buffers of a call, and collects its launches. kernels/grid/task.hpp reads them."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ...core.dtypes import ITEM_BYTES, real_of
from ...core.plan.operands import batched
from ...core.types import dense_strides
from ..device import Device
from ..launch_plan import Launch, Launcher, Start
from ..source import TYPES, Source
from ..spec import Request, rounded_up, snake_case
from ..tuning.grid import overlaps_launches
from .matrices import ABSENT, Matrices

STATIC_BYTES = 10 * 1024  # of shared memory, at most
_ITEM_BYTES = {**ITEM_BYTES, "int32": 4}


class Schedule:
    """The call's pointers are those of its inputs, its outputs, the scratch and the codes."""

    def __init__(self, request: Request, device: Device) -> None:
        self.call, _, primitive, problem, layouts, _ = request
        self.device, self.scratch_bytes, self._bytes_in_use = device, 0, 0
        # Blocks for each matrix. A cooperative launch can count on one for each multiprocessor.
        self.most_cooperating = max(1, device.multiprocessors // self.call.count)
        self._alignments = [x.alignment for x in layouts]
        self.free_bytes = device.shared_bytes - STATIC_BYTES  # of dynamic shared memory
        self.launches: list[tuple[Launch, list[int]]] = []  # with the buffer of each operand
        self._condition = ABSENT
        self._extents, operands = batched(primitive, problem, layouts)
        self.inputs = [
            Matrices(
                k,
                _ITEM_BYTES[layout.dtype],
                *(x.shape[0], x.shape[1], x.strides[0], x.strides[1], x.batch_strides),
                conjugated=layout.conjugated,
            )
            for k, (x, layout) in enumerate(zip(operands, layouts, strict=True))
        ]
        self.outputs = []
        for k, output in enumerate(primitive.outputs, len(operands)):
            *_, rows, columns = 1, *(problem.sizes[axis] for axis in output.core)
            item_bytes = _ITEM_BYTES[output.dtype(self.call.dtype)]
            self.outputs.append(_dense(k, item_bytes, rows, columns))
        self._scratch = len(self.inputs) + len(self.outputs)
        self.codes = _dense(self._scratch + 1, 4, 1, 1)

    def allocate(self, rows: int, columns: int, dtype: str = "") -> Matrices:
        """Return scratch matrices with aligned rows, by default of the call's dtype."""
        item_bytes = _ITEM_BYTES[dtype or self.call.dtype]
        padded = _dense(self._scratch, item_bytes, rows, rounded_up(columns, 32 // item_bytes))
        start = self._bytes_in_use
        self._bytes_in_use += rounded_up(self.call.count * padded.batch[0] * item_bytes, 256)
        self.scratch_bytes = max(self.scratch_bytes, self._bytes_in_use)
        return replace(padded, columns=columns, offset=start)

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """What is allocated within this is free again after it."""
        before = self._bytes_in_use
        yield
        self._bytes_in_use = before

    @contextmanager
    def only_where(self, flags: Matrices) -> Iterator[None]:
        """The launches within this pass over each matrix whose flag, if it has one, is zero."""
        before, self._condition = self._condition, flags
        yield
        self._condition = before

    def reads_in_place(self, x: Matrices) -> bool:
        """Whether an input lies as our own matrices do, which are indexed in 32 bits."""
        is_aligned = x.is_aligned and self._alignments[x.buffer] >= 16
        return is_aligned and x.by_rows and abs(x.down) * x.rows < 2**31 and not x.conjugated

    def in_real_numbers(self) -> "Schedule":
        """Return one that adds launches of the real dtype to this one. It must not allocate."""
        real = copy.copy(self)
        real.call = replace(self.call, dtype=real_of(self.call.dtype))
        return real

    def launch(
        self,
        kernel: str,
        operands: Sequence[Matrices],
        numbers: Sequence[int] = (),
        *,
        warps: int,
        parts: int = 1,
        shared_bytes: int = 0,
        constants: Mapping[str, int] = {},
        cooperative: bool = False,
    ) -> None:
        """`kernel` is the stem of a header and a class, as in "lu:LuPanel"."""
        rank = max(len(x.batch) for x in operands)
        extents = self._extents if rank > 1 else (math.prod(self._extents),)
        tasks = self.call.count * parts
        condition = self._condition.offset, self._condition.batch[0]
        sizes = [tasks, parts, *condition, *numbers, *[0] * (4 - len(numbers)), *extents]
        for x in operands:
            batch = (
                x.batch if len(x.batch) > 1 else [x.batch[0] * k for k in dense_strides(extents)]
            )
            sizes += x.offset, x.rows, x.columns, x.down, x.across, x.conjugated, *batch
        constants = {"operands": len(operands), "batch_rank": rank, **constants}
        source = _source(kernel, self.call.dtype, constants)
        buffers = [*(x.buffer for x in operands), self._scratch]
        launch = Launch(
            source, tasks, warps, shared_bytes, 0, len(buffers), tuple(sizes), cooperative
        )
        if self.launches and not (cooperative or self.launches[-1][0].cooperative):
            launch = launch._replace(begins_early=overlaps_launches(self.call))
        self.launches.append((launch, buffers))

    def bind(self, launcher: Launcher) -> Start:
        return launcher.bind_series(self.launches)


def _dense(buffer: int, item_bytes: int, rows: int, columns: int) -> Matrices:
    return Matrices(buffer, item_bytes, rows, columns, columns, 1, (rows * columns,))


def _source(kernel: str, dtype: str, constants: Mapping[str, int]) -> Source:
    stem, name = kernel.split(":")
    lines = [
        f'#include "grid/{stem}.hpp"',
        "namespace xla_linalg {",
        "struct Config {",
        f"  using T = {TYPES[dtype]};",
        *(f"  static constexpr int {key} = {value:d};" for key, value in constants.items()),
        "};",
        "}",
        f"using Instance = xla_linalg::grid::{name}<xla_linalg::Config>;",
        f"static_assert(sizeof(Instance::Shared) <= {STATIC_BYTES});",
        "DEFINE_BLOCK_ENTRY(Instance)",
    ]
    return Source(f"xla_linalg_grid_{snake_case(name)}_{dtype}", "\n".join(lines) + "\n")
