// A tile's LU factorisation, and substitution with triangular factors.
#pragma once

#include "elementary.hpp"
#include "operands.hpp"
#include "kernels/thread_warp/lu.hpp"
#include "kernels/group.hpp"
#include "kernels/thread_warp/substitution.hpp"

namespace xla_linalg {

template <class T, class Size>
using Rows = T (*)[Size::most];

template <class T, int Most>
View<T> view_of(T (*rows)[Most], int count, int length) {
  return {rows[0], count, length, Most, 1};
}

template <class T, class Size>
struct TileLu : Lu<T, Size::most, Thread, 0, Size> {
  TileLu(const Task& task, Size n) : input(task, 0, view_of(this->rows, n, n)) { this->n = n; }

  // Returns false, and keeps its factors, if the tile has the same matrices as the last.
  ROUTINE bool update(const TileOf<T>& tile) {
    if (!input.load_if_new(tile)) return false;
    const Size n = this->n;
    T last_column[Size::most];
    for (int r = 0; r < n; ++r) {
      this->reset(r);
      last_column[r] = this->rows[r][n - 1];
    }
    this->factor_rows([&](int i) { return last_column[i]; });
    return true;
  }

  Input<T> input;
};

// What `substitute` reads.
template <class T, class Size>
class Triangles {
 public:
  Triangles(Rows<T, Size> rows, Size n) : rows_(rows), n_(n) {}

  INLINE void prepare_divisors() {
    for (int i = 0; i < n_; ++i) divisors_[i] = Divisor<T>::of(rows_[i][i]);
  }

  // Each row of x is a right-hand side. Taking several at once hides the latency of the sums.
  template <class Sweeps>
  ROUTINE void solve(Rows<T, Size> x, int nrhs) const {
    constexpr int together = is_complex<T> ? 2 : 4;
    int side = 0;
    if constexpr (!Size::unrolls) {
      for (; side + together <= nrhs; side += together)
        substitute<Sweeps, together>(*this, x + side, n_);
    }
    for (; side < nrhs; ++side) substitute<Sweeps, 1>(*this, x + side, n_);
  }

  INLINE void read_row(int i, const T*& row) const { row = rows_[i]; }
  INLINE void read_row(int i, T (&row)[Size::most]) const {
    for (int j = 0; j < n_; ++j) row[j] = rows_[i][j];
  }

  INLINE const Divisor<T>& divisor(int i) const { return divisors_[i]; }

 private:
  Rows<T, Size> rows_;
  Size n_;
  Divisor<T> divisors_[Size::most];
};

}  // namespace xla_linalg
