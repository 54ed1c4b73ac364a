"""Which dtype an operation computes in. Dtypes go by their NumPy names."""

from enum import Enum, auto

ITEM_BYTES = {"float32": 4, "float64": 8, "complex64": 8, "complex128": 16}
SINGLE_OF_HALF = {"float16": "float32", "bfloat16": "float32", "complex32": "complex64"}
HALF_EPS = {"float16": 2.0**-10, "complex32": 2.0**-10, "bfloat16": 2.0**-7}
DOUBLE_OF_SINGLE = {"float32": "float64", "complex64": "complex128"}
SINGLE_OF_DOUBLE = {double: single for single, double in DOUBLE_OF_SINGLE.items()}
INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
SUPPORTED = frozenset({"bool", *INTEGERS, *SINGLE_OF_HALF, *ITEM_BYTES})

_REAL_OF_COMPLEX = {"complex32": "float16", "complex64": "float32", "complex128": "float64"}


class Domain(Enum):
    """What an operation does with dtypes other than the four of `ITEM_BYTES`."""

    FLOATING = auto()  # integers become the default float; half is computed in single
    EXACT = auto()  # integers stay; half is computed in single
    PRODUCT = auto()  # integers and half stay, and the library's precision switches apply
    ANY = auto()  # the input is passed on as it is


def real_of(dtype: str) -> str:
    return _REAL_OF_COMPLEX.get(dtype, dtype)


def complex_of(dtype: str) -> str:
    return "complex128" if real_of(dtype) == "float64" else "complex64"


def computed_in(domain: Domain, promoted: str, default_float: str) -> str:
    if domain is Domain.FLOATING and (promoted in INTEGERS or promoted == "bool"):
        promoted = default_float
    if domain is Domain.ANY:
        return promoted
    if promoted == "bool":
        raise TypeError("needs a numeric dtype, but got bool. Convert it with astype.")
    return promoted if domain is Domain.PRODUCT else SINGLE_OF_HALF.get(promoted, promoted)


def rounded_back(half: str) -> dict[str, str]:
    """Map the dtypes of results computed in single precision to those that `half` input gets."""
    return {"float32": real_of(half), SINGLE_OF_HALF[half]: half}


def index_of(dtype: str) -> str:
    return "int32"
