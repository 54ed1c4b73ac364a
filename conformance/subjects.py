"""The namespaces and devices that the suite runs on."""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import xla_linalg


class Subject(NamedTuple):
    library: str
    device: str

    @property
    def skipped_dtypes(self) -> str:
        """Torch has these dtypes, but hardly any kernels for them."""
        return "uint16,uint32,uint64" if self.library == "torch" else ""

    @property
    def variables(self) -> dict[str, str]:
        """The standard needs 64-bit dtypes."""
        is_jax = self.library == "jax"
        return {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": self.device} if is_jax else {}

    def why_absent(self) -> str:
        if find_spec(self.library) is None:
            return f"{self.library} is not installed"
        if self.device == "cuda" and not self._has_gpu():
            return f"{self.library} finds no GPU"
        return ""

    def _has_gpu(self) -> bool:
        if self.library == "jax":
            return bool(find_spec("jax_plugins") and _jax().default_backend() == "gpu")
        return bool(import_module(self.library).cuda.is_available())

    def version(self) -> str:
        return f"{self.library} {import_module(self.library).__version__}"

    def route(self) -> str:
        """Return the route of a small inverse, which shows whether our kernels are under test."""
        device = _jax().devices(self.device)[0] if self.library == "jax" else self.device
        xp = import_module(f"xla_linalg.{self.library}")
        x = xp.eye(2, device=device) if self.library in ("torch", "jax") else xp.eye(2)
        return xla_linalg.explain(xp.linalg.inv, x).route

    def script(self, package: str) -> str:
        """Return one line of Python that binds `xp` to this library's namespace in `package`."""
        # Hypothesis draws constants from the modules that are loaded, so a seed gives us and
        # array-api-compat the same examples only if both runs load the same modules.
        statements = [f"import xla_linalg.{self.library}, xla_linalg_backends.{self.library}"]
        if self.library == "torch":
            statements.append(f'import torch; torch.set_default_device("{self.device}")')
        module = f"{package}.{self.library}"
        if module == "array_api_compat.jax":  # JAX needs no wrapper.
            module = "jax.numpy"
        return "; ".join([*statements, f"import {module} as xp"])


def _jax() -> Any:
    """This process and the suite's share the GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    return import_module("jax")


SUBJECTS = {
    "numpy": Subject("numpy", "cpu"),
    "torch-cpu": Subject("torch", "cpu"),
    "torch-cuda": Subject("torch", "cuda"),
    "cupy": Subject("cupy", "cuda"),
    "jax": Subject("jax", "cpu"),
    "jax-cuda": Subject("jax", "cuda"),
}
