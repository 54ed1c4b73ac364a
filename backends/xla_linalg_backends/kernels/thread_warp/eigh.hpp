// The eigenvalues and eigenvectors of a Hermitian fragment: reduction to a real tridiagonal, then
// the QR iteration. Every thread of a group runs the same iteration, and rotates its own rows of
// the vectors. Only a graded matrix leaves the registers, for Jacobi's method in shared memory.
#pragma once

#include "../spectral/jacobi.hpp"
#include "band_qr.hpp"
#include "tridiagonalize.hpp"

namespace xla_linalg {

template <class T, int N, class Threads>
struct Eigensystem {
  Fragment<RealOf<T>, 1, N, Thread> values;  // in rising order
  Fragment<T, N, N, Threads> vectors;
  int info;
};

// A warp's shared memory for graded matrices. It may overlay data that is no longer needed.
template <class T, int N, class Threads, bool Vectors>
class EighWorkspace {
 public:
  // Collective in the warp. `marks` has a bit for the first lane of each group to be solved.
  INLINE void solve(Fragment<T, N, N, Threads>& a, unsigned marks) {
    const View<T> own = matrix(Threads::index());
    warp::sync();
    a.each([&](int i, int j, T x) {
      if (i < N) own(i, j) = x;
    });
#pragma unroll 1
    while (marks != 0) {
      unsigned next = 0;
#pragma unroll 1
      for (int wide = 0; wide < Wide::per_warp; ++wide, marks &= marks - 1) {
        if (wide == Wide::index()) next = marks;
      }
      solve_one(next ? lowest_one(next) / Threads::size : 0, next ? N : 0);
    }
    warp::sync();
    // Since `a` is read back here, its registers are free during the loop above.
    a.fill([&](int i, int j) { return own(i, j); });
  }

  INLINE void read(Eigensystem<T, N, Threads>& result) {
    const T* values = matrices_[Threads::index()];
    result.values.fill([&](int, int k) { return real_part(values[k]); });
    if constexpr (Vectors) result.vectors.fill(matrix(Threads::index()));
    const RealOf<T> first = result.values.at[0][0];
    result.info = Normalization<T>{true, 1}.code(first == first, N);
  }

 private:
  // Four groups join for each graded matrix, so that a warp needs scratch for only a quarter.
  using Wide = Group < Threads::size<8 ? 4 * Threads::size : 32>;

  // Each ends as its eigenvalues, or NaN if they did not converge, followed by its eigenvectors.
  T matrices_[Threads::per_warp][N * (N + Vectors) | 1];
  struct {
    T vectors[Vectors ? N * N : 1];
    RealOf<T> values[N];
    union {
      JacobiRotation<T> rotations[N / 2 + 1];
      int pivots[N];
    };
  } scratch_[Wide::per_warp];

  INLINE View<T> matrix(int group) { return {matrices_[group] + N * Vectors, N, N, 1, N}; }

  // A group that has no matrix takes part with no rows.
  INLINE void solve_one(int group, int rows) {
    auto& scratch = scratch_[Wide::index()];
    const View<T> a = matrix(group).first_rows(rows), v{scratch.vectors, Vectors * rows, N, 1, N};
    Wide::sync();
    const bool converged =
        Jacobi<T, Wide>{a, v, scratch.values, scratch.rotations, scratch.pivots}.solve();
    Wide::each(0, rows, [&](int k) {
      matrices_[group][k] = from_real<T>(converged ? scratch.values[k] : not_a_number<RealOf<T>>());
    });
    Wide::each(0, v.rows * N, [&](int k) { a.entries[k] = v.entries[k]; });
  }
};

// Collective in the warp. `a` has both triangles. A group that is not `active` may hold anything.
template <class T, int N, class Threads, bool Vectors>
INLINE Eigensystem<T, N, Threads> eigh(Fragment<T, N, N, Threads> a,
                                       EighWorkspace<T, N, Threads, Vectors>& workspace,
                                       bool active = true) {
  clear_padding(a);
  int row_bits[a.slots] = {}, bits = 0;
  bool both_signs = false, graded = false;
  const T corner = a.entry(0, 0);
  a.each_index([&](int r, int j) { row_bits[r] = max(row_bits[r], exponent_bits(a.at[r][j])); });
  a.slots_from(0, [&](int r) {
    bits = max(bits, row_bits[r]);
    both_signs |= a.holds(r) && differ_in_sign(a.diagonal(r), corner);
  });
  bits = Threads::maximum(bits);
  const Grading<T> grading(bits, binades_for_jacobi<T>(N, Threads::any(both_signs)));
  a.slots_from(0, [&](int r) {
    graded |= grading.is_small_row(exponent_bits(real_part(a.diagonal(r))), row_bits[r]);
  });
  graded = Threads::any(graded) && active && N > 1;
  if (const unsigned marks = warp::ballot(graded && Threads::rank() == 0))
    workspace.solve(a, marks);

  auto normalization = Normalization<T>::for_exponent(bits);
  normalization.finite &= !graded;  // It becomes zero, and so costs no sweeps.
  a.each([&](int, int, T& x) { x = normalization.applied_to(x); });
  Eigensystem<T, N, Threads> result;
  RealOf<T>*d = result.values.at[0], e[N];
  result.vectors.set_identity();
  tridiagonalize(a, d, e, [&](const auto& v, int first, T tau) {
    if constexpr (Vectors) v.apply_right(first, tau, result.vectors, 1);
  });
  RealRows<T, a.slots, N> rows(result.vectors);
  result.info = normalization.code(Band<RealOf<T>>{d, e, N}.tridiagonal_qr(rows.view(Vectors)), N);
  rows.copy_to(result.vectors);
  result.values.scale_by(1 / normalization.factor);
  if (graded) workspace.read(result);
  return result;
}

}  // namespace xla_linalg
