// The first write to each 4 KiB page of a fresh result costs more than many kernels do.
#pragma once

#include <cstdint>

#ifdef __linux__
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace xla_linalg {

// If the first of these pages is fresh, one call maps them all sooner than their faults would.
inline void map_fresh_pages([[maybe_unused]] char* start, [[maybe_unused]] char* end) {
#ifdef __linux__
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which manylinux's headers lack
  const std::intptr_t page = sysconf(_SC_PAGESIZE);
  start += -reinterpret_cast<std::uintptr_t>(start) % page;
  unsigned char is_mapped;
  if (end - start >= page && mincore(start, page, &is_mapped) == 0 && !(is_mapped & 1)) {
    madvise(start, (end - start) / page * page, populate_write);
  }
#endif
}

// NumPy gives this advice for its large arrays, and torch does not. Linux is free to ignore it.
// Small pages remain at both ends. Several threads share their faults, and one maps them ahead.
inline void prefer_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::uintptr_t bytes,
                              [[maybe_unused]] bool has_one_writer = false) {
#ifdef MADV_HUGEPAGE
  constexpr std::uintptr_t huge_page = 2 << 20;
  char* first = static_cast<char*>(start);
  if (bytes < 2 * huge_page) {
    if (has_one_writer && bytes >= huge_page / 2) map_fresh_pages(first, first + bytes);
    return;
  }
  const std::uintptr_t skipped = -reinterpret_cast<std::uintptr_t>(start) % huge_page;
  const std::uintptr_t whole = (bytes - skipped) / huge_page * huge_page;
  madvise(first + skipped, whole, MADV_HUGEPAGE);
  if (!has_one_writer) return;
  map_fresh_pages(first, first + skipped);
  map_fresh_pages(first + skipped + whole, first + bytes);
#endif
}

}  // namespace xla_linalg
