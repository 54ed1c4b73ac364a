"""Loads the compiled kernels. They are plain libraries, so one build serves every Python."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from typing import Any

VECTOR_BYTES = {"avx512": 64, "avx2": 32, "baseline": 16}  # by instruction set, the best first


@cache
def instruction_sets() -> tuple[str, ...]:
    """Return those that were built and that this processor runs, the best first."""
    return tuple(
        name
        for name in VECTOR_BYTES
        if is_built() and path(name) and getattr(library("baseline"), f"supports_{name}")()
    )


def is_built() -> bool:
    return path("baseline") is not None


def entry(instruction_set: str, dtype: str) -> Callable[..., int]:
    """Return `DEFINE_ENTRY` of driver.hpp. ctypes releases the GIL while it runs."""
    function = library(instruction_set)[f"run_{dtype}"]
    function.argtypes = [ctypes.c_char_p, ctypes.c_int, *[ctypes.c_void_p] * 6]
    return function


def interpreter(instruction_set: str) -> Callable[..., int]:
    """Return `run_program` of fused.cpp."""
    function = library(instruction_set).run_program
    function.argtypes = [ctypes.c_void_p, ctypes.c_int, ctypes.c_char_p]
    return function


def instruction(instruction_set: str, name: str, dtype: str) -> int:
    """Return the address of one of the interpreter's functions."""
    find = library(instruction_set).find_instruction
    find.restype = ctypes.c_void_p
    address: int | None = find(name.encode(), dtype.encode())
    if address is None:
        raise LookupError(f"the CPU extension has no instruction for {name} of {dtype}")
    return address


def has_lapack_entries() -> bool:
    return path("lapack") is not None


def lapack_entry(name: str) -> Callable[..., int]:
    """Return a function of native/lapack/entries.cpp."""
    return library("lapack")[f"run_{name}"]


def has_handlers() -> bool:
    """Say whether those of jax/foreign/native were built."""
    return is_built() and path("foreign") is not None


def lapack_loop(table: str, row: int, column: int) -> int:
    """Return the address of a function of native/lapack/loops.hpp."""
    find = library("lapack")[f"find_{table}"]
    find.restype = ctypes.c_size_t
    address: int = find(row, column)
    return address


def builtin(name: str, bound_to: object = None) -> Callable[..., Any] | None:
    """Return a function of native/accelerate/, if that was built. It keeps the GIL."""
    if path("accelerate") is None:
        return None
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)((name, library("accelerate")))
    function: Callable[..., Any] = make(bound_to)
    return function


@cache
def path(name: str) -> str | None:
    spec = find_spec(f"{__package__}._{name}")
    return spec.origin if spec else None


@cache
def library(name: str) -> ctypes.CDLL:
    return ctypes.CDLL(path(name))
