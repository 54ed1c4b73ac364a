// The first write to each 4 KiB page of a fresh result costs more than many kernels do.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace xla_linalg {

// NumPy gives this advice for its large arrays, and torch does not. Linux is free to ignore it.
inline void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::uintptr_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge_page = 2 << 20;
  if (bytes < 2 * huge_page) return;
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  const std::uintptr_t whole_pages = (bytes - skipped) / huge_page;
  madvise(static_cast<char*>(start) + skipped, whole_pages * huge_page, MADV_HUGEPAGE);
#endif
}

}  // namespace xla_linalg
