// Neighbouring elements that one instruction loads or stores.
#pragma once

namespace xla_linalg {

template <class T, int Width>
struct alignas(Width * sizeof(T)) Chunk {
  T at[Width];
};

template <class T>
constexpr int widest_chunk = 16 / sizeof(T);

}  // namespace xla_linalg
