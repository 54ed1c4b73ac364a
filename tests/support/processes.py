"""What a child Python needs in order to import this checkout."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PATHS = [str(ROOT), str(ROOT / "backends"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
ENVIRONMENT = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, _PATHS))}
