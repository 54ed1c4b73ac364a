"""What a child Python needs in order to import this checkout."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PATHS = [str(ROOT), str(ROOT / "backends"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, _PATHS))}


def sanitized_environment():
    # ASan must find the C++ runtime at the start, and Python does not link it.
    libraries = (
        subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so")
    )
    return {
        **ENVIRONMENT,
        "LD_PRELOAD": " ".join(libraries),
        # Python does not free everything at exit, and its allocations' stacks say nothing.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:handle_sigill=1:handle_sigtrap=1",
        "CUDA_VISIBLE_DEVICES": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTEST_ADDOPTS": "-p no:faulthandler",  # It would take a trap before ASan does.
    }
