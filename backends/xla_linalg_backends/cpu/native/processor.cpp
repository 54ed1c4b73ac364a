// Which instruction sets the processor and its operating system support. Part of the baseline.

#define EXPORTED extern "C" __attribute__((visibility("default")))

#ifdef __x86_64__

EXPORTED int supports_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

EXPORTED int supports_avx512() {
  return supports_avx2() && __builtin_cpu_supports("avx512f") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}

#endif

EXPORTED int supports_baseline() { return true; }
