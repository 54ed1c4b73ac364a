"""Compiles a routine once that a long program calls several times.

Compile time follows a program's length after inlining, and the number of routines inlined.
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from ..tuning import fused as tuning
from .places import Shared, Statement

# Each generated name ends in a number.
_VARIABLE = re.compile(r"(?<!::)\b[a-z]+\d+\b|task\.\w+(?:\(\))?")


def length(statements: Sequence[Statement]) -> int:
    """Measure the compiler's task, in instructions."""
    return sum(x.work + tuning.LENGTH_OF_A_CALL * bool(x.call) for x in statements)


def outline(statements: Sequence[Statement]) -> list[str]:
    """Change the statements that make such calls, and return the lines that define the routines."""
    if length(statements) <= tuning.OUTLINED_FROM_LENGTH:
        return []
    alike = defaultdict[tuple[str, str, int], list[Statement]](list)
    for statement in (x for x in statements if x.call):
        alike[*_as_function(statement), statement.work].append(statement)
    lines: list[str] = []
    repeated = ((key, sites) for key, sites in alike.items() if len(sites) > 1)
    for number, ((parameters, body, work), sites) in enumerate(repeated):
        types = ", ".join(f"class A{k}" for k in range(len(_arguments(sites[0]))))
        lines += [
            f"template <{types}>",
            f"static OUT_OF_LINE auto routine{number}({parameters}) {{",
            "  [[maybe_unused]] const int group = Lanes::index();",
            f"  return {body};",
            "}",
            "",
        ]
        for site in sites:
            call = f"routine{number}({', '.join(_arguments(site))})"
            site.lines = [line.replace(site.call, call) for line in site.lines]
        for site in sites[1:]:
            site.work, site.repeated_work = min(work, site.scratch_words), site.repeated_work + work
            site.call = ""
    return lines


def _arguments(statement: Statement) -> list[str]:
    return [*dict.fromkeys(_VARIABLE.findall(statement.call))]


def _as_function(statement: Statement) -> tuple[str, str]:
    """Return the parameters and the expression. What is in registers is passed by value."""
    shared = {x.name for x in (*statement.reads, *statement.writes) if isinstance(x, Shared)}
    arguments = _arguments(statement)
    parameters = (f"A{k}{'&' * (x in shared)} a{k}" for k, x in enumerate(arguments))
    body = _VARIABLE.sub(lambda found: f"a{arguments.index(found[0])}", statement.call)
    return ", ".join(parameters), body
