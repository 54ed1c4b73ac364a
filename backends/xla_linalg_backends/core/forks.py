"""Whether this process is a fork of the one that imported us."""

import os

_FIRST_PROCESS = os.getpid()


def is_forked() -> bool:
    return os.getpid() != _FIRST_PROCESS
