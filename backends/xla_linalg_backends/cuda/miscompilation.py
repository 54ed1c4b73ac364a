"""Finds a known fault of ptxas in its output.

For sm_90, ptxas 13.0 merges `max(min(x, n), 0)` of signed integers into one VIMNMX.RELU. If
`min(x, n)` is also compared with zero, it takes the answer from that instruction's predicate, which
holds another comparison. Version 13.5 does not. Our kernels avoid the pattern, but the optimiser
may yet form it.
"""

import struct

# In the two words of an instruction.
_OPCODE, _VIMNMX = 0x1FF, 0x048
_MODIFIERS, _SIGNED_RELU = 0xFFFF, 0x1100
_PREDICATES = 0x7E0000  # all ones if it writes none
_FIRST_ARCHITECTURE = 90  # that has the instruction


def is_miscompiled(cubin: bytes, architecture: int) -> bool:
    words = struct.iter_unpack("<QQ", cubin[: len(cubin) // 16 * 16])
    return architecture >= _FIRST_ARCHITECTURE and any(
        low & _OPCODE == _VIMNMX and high & _MODIFIERS == _SIGNED_RELU and ~high & _PREDICATES
        for low, high in words
    )
