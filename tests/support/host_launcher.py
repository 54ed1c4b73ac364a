"""Runs the GPU kernels on the CPU, from the same source and the same launch plans."""

import ctypes
import hashlib
import os
import re
import shutil
import struct
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from numpy._core._multiarray_umath import __cpu_features__ as features

from xla_linalg_backends.cuda.device import Device
from xla_linalg_backends.cuda.launch_plan import Launcher
from xla_linalg_backends.cuda.source import HEADERS

FLAGS = [
    *("-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off"),
    *("-Wall", "-Werror", "-Wno-unknown-pragmas", "-Wno-maybe-uninitialized", "-Wno-sign-compare"),
    *["-fuse-ld=gold"] * bool(shutil.which("ld.gold")),
    *("-pipe", "-fno-use-linker-plugin", "-fno-exceptions"),
]
# Unoptimised code builds sooner, and keeps every access for them to check.
SANITIZERS = ["-O0", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# UBSan's messages take a quarter of a build. ASan reports the trap as ILL, with its file and line.
SANITIZERS += ["-fsanitize-undefined-trap-on-error"]
SANITIZERS += ["-fno-sanitize=null,pointer-overflow"]  # ASan reports an access through either.
# The tests build some 1500 kernels, and these save a fifth of that time. Python has loaded libc.
LEAN = ["-nostdlib", "-fno-asynchronous-unwind-tables", "-fstack-reuse=none", "-fno-lifetime-dse"]
# The same bits as from libm, without a call for each product and root.
LEAN += ["-fno-math-errno", *["-mfma"] * features.get("FMA3", False)]
# Without these passes, inlined code builds sooner than the many small functions of -O0.
IDLE_PASSES = """
    cprop-registers dse forward-propagate guess-branch-probability if-conversion if-conversion2
    ipa-modref ipa-pure-const move-loop-invariants reorder-blocks thread-jumps tree-bit-ccp tree-ch
    tree-copy-prop tree-dominator-opts tree-dse tree-forwprop tree-fre tree-loop-optimize tree-pta
    tree-reassoc tree-sink tree-slsr
"""
LEAN += [f"-fno-{name}" for name in IDLE_PASSES.split()]


class HostLauncher(Launcher):
    name = "host"
    shared_bytes = 64 * 1024  # the least of any GPU that we support

    def __init__(self, directory, sanitize):
        self.directory = directory
        self.flags = FLAGS + (SANITIZERS if sanitize else LEAN)
        self.reverse_lanes = False
        self.fibers = None
        self.precompiled, self.scratch = {}, tempfile.TemporaryDirectory()
        # Past the dynamic shared memory that a spec asks for. ASan needs none, and sees reads too.
        self.guard_bytes = 0 if sanitize else 4096

    @property
    def device(self):
        return Device(70, self.shared_bytes, multiprocessors=8, float64_ratio=2)

    def build(self, launch):
        """Return the path of a kernel's library, which can then be loaded."""
        assert launch.shared_bytes < type(self).shared_bytes
        if self.fibers is None:
            self.fibers = ctypes.PyDLL(
                self._library('#include "platform/fibers.cpp"'), os.RTLD_GLOBAL
            )
        # A generated kernel is long, and runs too briefly to repay any optimisation.
        is_brief = launch.source.entry.startswith("xla_linalg_fused")
        return self._library(launch.source.text("host"), *["-O0"] * is_brief)

    def bind(self, launch):
        entry = ctypes.PyDLL(self.build(launch))[launch.source.entry]
        entry.restype = ctypes.c_bool

        def start(stream, pointers):
            arguments = struct.pack(
                f"{len(pointers)}Q{len(launch.sizes)}q", *pointers, *launch.sizes
            )
            self.reverse_lanes ^= True  # A missing barrier shows in one order or the other.
            size = launch.shared_bytes
            memory = np.full(size + self.guard_bytes, 0xA5, np.uint8)
            address = ctypes.c_void_p(memory.ctypes.data)
            agreed = entry(arguments, launch.warps, address, size, self.reverse_lanes)
            assert agreed, "threads disagreed on their collective calls"
            assert (memory[size:] == 0xA5).all(), "the kernel overran its spec's shared memory"

        return start

    def _library(self, text, *more_flags):
        flags = [*self.flags, *more_flags]
        key = hashlib.sha256(f"{flags} {_digest(text, HEADERS)}".encode()).hexdigest()
        path = self.directory / f"{key}.so"
        if not path.exists():
            flags.append(f"-I{HEADERS}")
            draft = path.with_suffix(f".{os.getpid()}")
            flags += self._headers(text, flags)
            _compile(*flags, "-xc++", "-", "-lgcc", "-o", draft, text=text)
            draft.replace(path)
        return str(path)

    def _headers(self, text, flags):
        """From the second kernel that starts with the same headers, include them precompiled."""
        includes = "".join(re.findall(r"#include .*\n", text)[:3])
        key = includes, *flags
        if key not in self.precompiled:
            self.precompiled[key] = []
        elif not self.precompiled[key]:
            header = Path(tempfile.mkdtemp(dir=self.scratch.name), "first.hpp")
            header.write_text(includes)
            _compile(*flags, "-c", header)
            self.precompiled[key] = ["-include", header]
        return self.precompiled[key]


@cache
def _digest(text, directory):
    """It covers all that the text includes, so a header's edit rebuilds only its own kernels."""
    paths = [(directory / name).resolve() for name in re.findall(r'#include "(.*)"', text)]
    included = [_digest(path.read_text(), path.parent) for path in paths]
    return hashlib.sha256(f"{text} {included}".encode()).hexdigest()


def _compile(*arguments, text=""):
    environment = {**os.environ, "LD_PRELOAD": ""}
    subprocess.run(["g++", *arguments], input=text, text=True, check=True, env=environment)
