"""What JAX reads as it starts. Its tests share a GPU, shard over CPUs, and run a program once."""

import os
from importlib.metadata import version
from importlib.util import find_spec


def export():
    # Without these, XLA takes four times as long over a program.
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    if find_spec("jax_plugins"):
        flags += ["--xla_gpu_autotune_level=0", "--xla_gpu_enable_triton_gemm=false"]
    else:
        flags += ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
    if find_spec("jaxlib") and version("jaxlib").startswith("0.10."):  # Later ones refuse it.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
    os.environ.setdefault("JAX_ENABLE_COMPILATION_CACHE", "false")
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
