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

  template <class Visit>
  INLINE void each_from(int first, Visit visit) const {
    for (int i = first; i < value; ++i) visit(i);
  }

  // The same in groups, as `visit(i, Exactly<count>{})`, whose sums hide each other's latency.
  template <int Together, class Visit>
  INLINE void each_group_from(int first, Visit visit) const {
    static_assert(Together == 2 || Together == 4);
    for (; first + Together <= value; first += Together) visit(first, Exactly<Together>{});
    if (Together > 2 && first + 2 <= value) visit(first, Exactly<2>{}), first += 2;
    if (first < value) visit(first, Exactly<1>{});
  }
};

// As a template argument, `at_most(n)` stands for a size that is known only at run time.
constexpr int at_most(int n) { return -n; }
constexpr int capacity(int size) { return size < 0 ? -size : size; }

template <int N>
INLINE auto size_type() {
  if constexpr (N < 0) {
    return AtMost<capacity(N)>{};
  } else {
    return Exactly<N>{};
  }
}

template <int N>
using SizeOf = decltype(size_type<N>());

}  // namespace xla_linalg
