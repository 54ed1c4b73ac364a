// The order of a matrix. A GPU knows it at compile time, and a CPU mostly at run time.
#pragma once

namespace xla_linalg {

template <int N>
struct Exactly {
  static constexpr int most = N;

  // What a row of a matrix is read into.
  template <class T>
  using Row = T[N];

  INLINE constexpr operator int() const { return N; }

  // If so, a branch around work that no lane needs would not pay.
  static constexpr bool unrolls = true;

  // A loop with constant bounds unrolls even before `first` is known.
  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i >= first) visit(i);
    }
  }
};

template <int Most>
struct AtMost {
  static constexpr int most = Most;
  int value;

  template <class T>
  using Row = const T*;

  INLINE operator int() const { return value; }

  static constexpr bool unrolls = false;

  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
    for (int i = first; i < value; ++i) visit(i);
  }
};

}  // namespace xla_linalg
