"""Parses the command line and runs a command."""

from argparse import PARSER, ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType

from .._accelerate import TARGETS
from ._arguments import UsageError, batch_and_size, new_file, new_plot
from ._bench._cases import CASES
from ._bench._grid import DTYPES
from ._bench._lists import FUNCTIONS
from ._bench._steps import STEPS
from ._bench._sweep_cases import SWEEP_CASES
from ._libraries import KINDS


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = vars(parser.parse_args(argv))
    command, module = options.pop("command"), options.pop("module")
    try:
        status: int = _imported(module).run(**options)
    except UsageError as error:
        parser.exit(2, f"{parser.prog} {command}: error: {error}\n")
    return status


def _imported(module: str) -> ModuleType:
    """A command is imported late, so that `info` and `--help` do not need the bench extra."""
    try:
        return import_module(module, __package__)
    except ModuleNotFoundError as error:
        raise UsageError(f"it needs {error.name}. Install xla_linalg's bench extra.") from None


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="xla-linalg", description="Batched linear algebra for NumPy, torch, CuPy and JAX."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module, summary, add_arguments in (
        ("demo", "._demo._command", "run a microphone-array beamformer", _demo_arguments),
        ("bench", "._bench._command", "time our functions beside their peers", _bench_arguments),
        ("info", "._info", "show the libraries, devices and fast routes", _info_arguments),
        ("run", "._run", "run a program with our routines serving its libraries", _run_arguments),
    ):
        # An abbreviation that works today would break when a flag is added.
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(module=module)
        add_arguments(command)
    return parser


def _info_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--check",
        action="store_true",
        help="compile and run a kernel too, and fail if an installed part does not work",
    )


def _run_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--target",
        dest="targets",
        action="append",
        default=[],
        choices=TARGETS,
        help="may be repeated (default: every one that the program imports)",
    )
    parser.add_argument(
        "--report",
        action="store_true",
        help="at the end, list the calls that were served and declined",
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="run a module, as python -m does"
    )
    # As one argument: a positional of its own would swallow a `--` that follows the script.
    parser.add_argument(
        "words", nargs=PARSER, metavar="PROGRAM", help="a script or a module, and its arguments"
    )


def _demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recording",
        nargs="?",
        type=Path,
        metavar="FILE.wav",
        help="a multichannel recording (default: a simulated one)",
    )
    parser.add_argument(
        "--output", type=new_file, metavar="FILE.wav", help="write the result to a new file"
    )


def _bench_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--device", choices=("cpu", "cuda"), help="default: the best present")
    parser.add_argument("--full", action="store_true", help="run the whole grid")
    functions = f"any of {', '.join(CASES)}; --sweep has more"
    for name, kind, choices, metavar, summary in (
        ("function", str, {**CASES, **SWEEP_CASES}, "NAME", functions),
        ("dtype", str, DTYPES, "DTYPE", "any of %(choices)s"),
        ("shape", batch_and_size, None, "BxNxN", "such as 100000x4x4; need not be in the grid"),
    ):
        parser.add_argument(
            f"--{name}",
            dest=f"{name}s",
            nargs="+",
            action="extend",
            default=[],
            type=kind,
            choices=choices,
            metavar=metavar,
            help=summary,
        )
    parser.add_argument(
        "--csv", type=new_file, metavar="FILE", help="write every measurement to a new file"
    )
    parser.add_argument(
        "--plot", type=new_plot, metavar="FILE", help="draw the times in a new PNG, SVG or PDF"
    )
    parser.add_argument(
        "--steps",
        nargs="*",
        choices=STEPS,
        metavar="STEP",
        help="instead, time whole steps under fuse: all, or any of %(choices)s",
    )
    parser.add_argument(
        "--foreach",
        nargs="*",
        choices=FUNCTIONS,
        metavar="NAME",
        help="instead, time a transformer's preconditioners: eigh, or any of %(choices)s",
    )
    parser.add_argument(
        "--library",
        dest="only",
        nargs="+",
        action="extend",
        default=[],
        choices=KINDS,
        metavar="NAME",
        help="time only these: any of %(choices)s",
    )
    parser.add_argument(
        "--sweep",
        action="store_true",
        help="instead, find the calls that are slower than in the arrays' own library",
    )
    parser.add_argument(
        "--latency",
        action="store_true",
        help="instead, measure Python overhead, first calls and the import",
    )
