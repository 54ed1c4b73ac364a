"""The GPUs that torch and CuPy find."""

from importlib import import_module

LIBRARIES = ("torch", "cupy")


def gpus_of(library: str) -> tuple[list[str], int]:
    """Return the GPUs' names and CUDA's major version, which is 0 for a build without CUDA."""
    return _of_torch() if library == "torch" else _of_cupy()


def _of_torch() -> tuple[list[str], int]:
    torch = import_module("torch")
    if torch.version.cuda is None:
        return [], 0
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    names = [torch.cuda.get_device_name(index) for index in range(count)]
    return names, int(torch.version.cuda.split(".")[0])


def _of_cupy() -> tuple[list[str], int]:
    cuda = import_module("cupy").cuda
    runtime = cuda.runtime
    if runtime.is_hip:
        return [], 0
    count = runtime.getDeviceCount() if cuda.is_available() else 0
    names = [runtime.getDeviceProperties(index)["name"].decode() for index in range(count)]
    return names, runtime.runtimeGetVersion() // 1000
