"""The kernels avoid C++ that NVRTC compiles wrongly, which no run on the host would show."""

import re

import pytest

from xla_linalg_backends.cuda.source import HEADERS

# In an arm of `?:`, NVRTC 13 does not zero the members that braces leave out, unless all that they
# hold is constant. `from_real` is safe there.
ONE_VARIABLE_IN_AN_ARM = re.compile(r"\s[?:]\s+[A-Z][\w<>]*\{(?!-?\d*\})(?:[^,{}()]|\([^()]*\))*\}")


@pytest.mark.parametrize(
    ("code", "unsafe"),
    [
        ("i < j ? a(i, j) : T{i == j ? values[j] : 0}", True),
        ("inside ? T{vectors(i, j) + 0} : T{}", True),
        ("i == j ? T{1} : T{}", False),
        ("i == j ? T{x, y} : from_real<T>(x)", False),
    ],
)
def test_the_pattern_finds_an_unset_imaginary_part(code, unsafe):
    assert bool(ONE_VARIABLE_IN_AN_ARM.search(code)) == unsafe


def test_no_conditional_leaves_an_imaginary_part_unset():
    headers = list(HEADERS.rglob("*.hpp"))
    assert headers
    assert not [(x.name, y) for x in headers for y in ONE_VARIABLE_IN_AN_ARM.findall(x.read_text())]
