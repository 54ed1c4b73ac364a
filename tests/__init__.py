import os

from .support import jax_settings

jax_settings.export()
os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it as it is imported, and `accelerate` needs it.
