// Which instruction sets the processor and its operating system support.
#pragma once

#ifdef __x86_64__

// `__builtin_cpu_supports` would need a runtime library that clang does not link on Windows.
#include <cpuid.h>

namespace xla_linalg {

// The registers that the operating system saves for each thread, as bits of XCR0.
constexpr unsigned ymm_registers = 0x06, zmm_registers = 0xe6;

inline bool supports(unsigned extended_features, unsigned registers) {
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return false;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has(b, extended_features)) return false;
  asm volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return has(a, registers);
}

inline bool has_avx2() { return supports(bit_AVX2, ymm_registers); }

inline bool has_avx512() {
  return supports(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL, zmm_registers);
}

}  // namespace xla_linalg

#endif
