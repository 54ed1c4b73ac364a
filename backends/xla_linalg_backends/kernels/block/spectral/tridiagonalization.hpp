// A group's reduction of a Hermitian matrix to a real tridiagonal one.
//
// A reflector H = I - tau v v^H takes the trailing matrix B to H^H B H = B - v w^H - w v^H, for
// p = tau B v and w = p - (conj(tau) v^H p / 2) v. That update is put off until the next v is
// known, so that one pass over B makes it and finds the next B v.
#pragma once

#include "workspace.hpp"

namespace xla_linalg::block {

// A thread takes 16 bytes of a column at once, so `a` is from `new_aligned_matrix`.
template <class Workspace>
struct Tridiagonalization {
  using T = typename Workspace::T;
  using Real = RealOf<T>;
  using Threads = typename Workspace::Threads;

  T* column;  // the column being reduced, which ends up holding the diagonal

  // Collective, and ends with a barrier. It allocates from a copy of the workspace, so that the
  // caller can use the same memory afterwards.
  INLINE Tridiagonalization(Workspace workspace, View<T> a, T* v)
      : workspace_(workspace), a_(a), n_(a.rows), chunks_(ceil_div(n_, width)), v_(v) {
    column = workspace_.template allocate<T>(n_);
    updates_ = workspace_.template allocate<Update>(chunks_ * width);
    sums_ = workspace_.template allocate<Piece>(max(chunks_, Threads::threads()));
    Threads::each(0, chunks_ * width, [&](int i) { updates_[i] = {}; });
    for (int i = n_; i < chunks_ * width; ++i) Threads::each(0, n_, [&](int j) { a(i, j) = T{}; });
    Threads::sync();
  }

  // Collective, and ends with a barrier. Returns the reflector of column k below the diagonal, and
  // leaves its vector in `v`, from entry k + 1.
  INLINE Reflector<T> step(int k) {
    update_column(k);
    if (k + 1 == n_) return {};
    const typename Workspace::Reflections reflections{{v_ + k + 1, 1}};
    const auto reflector =
        reflections.make_normalized({column + k + 1, n_ - k - 1, 1, 1, 1}, workspace_.shared.sums);
    const int first = (k + 1) / width, count = chunks_ - first;
    const int parts = max(1, min(most_parts, Threads::threads() / count));
    Threads::each(0, parts * count, [&](int task) {
      sums_[task] = update_and_multiply(first + task % count, k + 1 + task / count, parts);
    });
    Threads::sync();
    Real form = 0;
    Threads::each(k + 1, n_, [&](int i) {
      const T* sums = reinterpret_cast<const T*>(sums_) + (i - first * width);
      T product = sums[0];
#pragma unroll 4
      for (int part = 1; part < parts; ++part) product = add(product, sums[part * count * width]);
      updates_[i] = {v_[i], multiply(reflector.tau, product)};
      form += real_part(multiply(conjugate(v_[i]), product));
    });
    excess_ =
        Real(0.5) * squared_modulus(reflector.tau) * Threads::sum(form, workspace_.shared.sums);
    if (!Threads::has_several_warps()) Threads::sync();
    return reflector;
  }

 private:
  static constexpr int width = widest_chunk<T>;
  using Piece = Chunk<T, width>;
  static constexpr int most_parts = Workspace::resident ? 8 : 16;  // threads for one chunk of rows

  struct alignas(sizeof(T) == 4 ? 8 : 16) Update {
    T v, w;

    INLINE T applied(T entry, const Update& of_column) const {
      return subtract_product(subtract_product(entry, v, conjugate(of_column.w)), w,
                              conjugate(of_column.v));
    }
  };

  Workspace workspace_;
  View<T> a_;
  int n_, chunks_;
  T* v_;
  Update* updates_;
  Piece* sums_;
  Real excess_ = 0;  // Between steps, `updates_` holds p, which is w plus this much of v.

  INLINE void update_column(int k) const {
    const auto finished = [&](Update x) { return Update{x.v, add_scaled(x.w, x.v, -excess_)}; };
    const Update first = finished(updates_[k]);
    Threads::each(k, n_, [&](int i) {
      const Update own = finished(updates_[i]);
      column[i] = own.applied(a_(i, k), first);
      if (i > k) updates_[i] = own;
    });
    Threads::sync();
  }

  // For one chunk of rows, in every `step`-th column from `begin`. Rows above the trailing matrix
  // may be spoiled, and are not read again.
  INLINE Piece update_and_multiply(int chunk, int begin, int step) const {
    struct OfColumn {
      Update update;
      T v;
    };
    Update own[width];
#pragma unroll
    for (int e = 0; e < width; ++e) own[e] = updates_[chunk * width + e];
    Piece* pieces = reinterpret_cast<Piece*>(a_.entries) + chunk;
    const int pitch = int(a_.across) / width;
    Piece sum{};
    stream_entries<T, Workspace::resident>(
        begin, n_, step, [&](int j) { return pieces[j * pitch]; },
        [&](int j) { return OfColumn{updates_[j], v_[j]}; },
        [&](int j, Piece piece, OfColumn x) {
#pragma unroll
          for (int e = 0; e < width; ++e) {
            piece.at[e] = own[e].applied(piece.at[e], x.update);
            sum.at[e] = add_product(sum.at[e], piece.at[e], x.v);
          }
          pieces[j * pitch] = piece;
        });
    return sum;
  }
};

}  // namespace xla_linalg::block
