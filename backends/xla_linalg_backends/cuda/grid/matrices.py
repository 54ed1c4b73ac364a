"""A batch of matrices in one of a call's buffers, which is sliced before the buffer exists."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...core.types import Shape


@dataclass(frozen=True)
class Matrices:
    buffer: int  # its place among the call's pointers
    item_bytes: int
    rows: int
    columns: int
    down: int  # The strides count elements.
    across: int
    batch: Shape  # a single stride, or one for each of the call's batch axes
    offset: int = 0  # in bytes
    conjugated: bool = False

    def __getitem__(self, index: slice | tuple[slice, slice]) -> Matrices:
        down, across = index if isinstance(index, tuple) else (index, slice(None))
        rows, columns = range(self.rows)[down], range(self.columns)[across]
        shift = rows.start * self.down + columns.start * self.across
        return replace(
            self,
            rows=len(rows),
            columns=len(columns),
            down=self.down * rows.step,
            across=self.across * columns.step,
            offset=self.offset + shift * self.item_bytes,
        )

    def transposed(self) -> Matrices:
        return replace(
            self, rows=self.columns, columns=self.rows, down=self.across, across=self.down
        )

    def conjugate(self) -> Matrices:
        return replace(self, conjugated=not self.conjugated)

    def adjoint(self) -> Matrices:
        return self.transposed().conjugate()

    def viewed_as(self, item_bytes: int) -> Matrices:
        """Return as many smaller items, from the start of each row. The rows must be contiguous."""
        ratio = self.item_bytes // item_bytes
        batch = tuple(ratio * stride for stride in self.batch)
        return replace(self, item_bytes=item_bytes, down=self.down * ratio, batch=batch)

    @property
    def by_rows(self) -> bool:
        return self.across == 1

    @property
    def is_aligned(self) -> bool:
        """Whether each contiguous line starts at a multiple of 16 bytes, if the buffer does."""
        strides = self.down if self.by_rows else self.across, *self.batch
        return self.offset % 16 == 0 and all(x * self.item_bytes % 16 == 0 for x in strides)


ABSENT = Matrices(0, 0, 0, 0, 0, 0, (0,))
