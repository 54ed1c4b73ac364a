"""Builds of the CPU kernels with other flags or sources than the installed ones have."""

import os
import subprocess

from ..support.processes import ROOT

PACKAGE = ROOT / "backends" / "xla_linalg_backends"


def build_baseline(library, parts, flags, package=PACKAGE):
    native = package / "cpu" / "native"
    sources = [native / f"{name}.cpp" for name in ("processor", *parts)]
    common = [
        "-std=c++17",
        "-shared",
        "-fPIC",
        "-pthread",
        "-pipe",
        "-DQUICK_BUILD",
        f"-I{package}",
    ]
    warnings = ["-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-sign-compare"]
    command = ["g++", *common, *warnings, *flags, f"-include{native / 'platform.hpp'}", *sources]
    subprocess.run([*command, "-o", library], check=True, env={**os.environ, "LD_PRELOAD": ""})
    return str(library)
