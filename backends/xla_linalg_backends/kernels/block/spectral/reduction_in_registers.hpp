// A block's reduction of a Hermitian matrix to a real tridiagonal one, with the matrix in
// registers.
//
// The steps are those of tridiagonalization.hpp, with two barriers each. All threads make the last
// update and multiply by the next column, and then one warp does all the work on vectors. The
// product does not wait for the reflector: if x is the column without its head, and e the head's
// unit vector, then v = e + c x for a number c, and B v = B e + c B x.
//
// Rows and columns are counted from the last, so that those which are left come first.
#pragma once

#include "../../spectral/grading.hpp"
#include "workspace.hpp"

namespace xla_linalg::block {

// The threads form a grid of eight columns, over which the matrix is spread cyclically both ways.
template <class Workspace, int Capacity, int Warps, bool KeepsReflectors>
class ReductionInRegisters {
  using T = typename Workspace::T;
  using Real = RealOf<T>;
  using Warp = Block::Warp;

 public:
  // It allocates from a copy of the workspace, so the caller can use the same memory afterwards.
  INLINE explicit ReductionInRegisters(Workspace workspace)
      : workspace_(workspace),
        n_(workspace.arguments.columns),
        shared_(*workspace.template allocate<Vectors>(1)) {}

  // This and the next are collective, and end with a barrier. The triangle passes through
  // `staging`, which has room for the matrix. The first row and column are repeated to fill the
  // slots.
  INLINE Normalization<T> load(T* staging) {
    const auto input = workspace_.template input<0>();
    const int last = n_ - 1, pitch = last | 1;
#pragma unroll 1
    for (int i = Block::warp_index(); i < n_; i += Warps) {
      Warp::each(0, i + 1, [&](int j) {
        warp::start_copy(staging[(last - i) * pitch + last - j], input.stored(i, j));
      });
    }
    warp::finish_copies();
    Block::sync();
    const auto upper = [&](int i, int j) { return input.value_of(staging[i * pitch + j]); };
    const auto lower = [&](int i, int j) { return conjugate(upper(j, i)); };
    each_slot([&](int r, int c) {
      const int i = r + 1 < row_slots ? row(r) : min(row(r), last);
      const int j = c + 1 < column_slots ? column(c) : min(column(c), last);
      if ((r + 1) * grid_rows <= c * grid_columns) {
        at_[r][c] = upper(i, j);
      } else if ((c + 1) * grid_columns <= r * grid_rows) {
        at_[r][c] = lower(i, j);
      } else {
        at_[r][c] = hermitian_entry(lower, i, j);
      }
    });
    int bits = 0;
    each_slot([&](int r, int c) { bits = max(bits, exponent_bits(at_[r][c])); });
    T* const entries = reinterpret_cast<T*>(&shared_);
    Block::each(0, sizeof(Vectors) / sizeof(T), [&](int k) { entries[k] = T{}; });
    const auto normalization = Normalization<T>::for_exponent(workspace_.shared.exponents.of(bits));
    each_slot([&](int r, int c) { at_[r][c] = normalization.applied_to(at_[r][c]); });
    return normalization;
  }

  // The vector of reflector k goes to column k of q, from row k + 2 on. Each number of row slots
  // that are left has its own code.
  template <int Rows = ceil_div(Capacity, 4 * Warps)>
  INLINE void run(Row<Real>* rows, View<T> q, T* taus) {
    constexpr int most = Rows * grid_rows, share = most <= 32 ? 1 : most <= 64 ? 2 : 4;
#pragma unroll 1
    for (int order = min(n_, most); order > most - grid_rows; --order) {
      update_and_multiply<Rows>(order);
      Block::sync();
      if (Block::warp_index() == unsigned(order) % Warps) reflect<share>(order, rows, q, taus);
      Block::sync();
    }
    if constexpr (Rows > 1) run<Rows - 1>(rows, q, taus);
  }

 private:
  static constexpr int grid_columns = 8, grid_rows = 4 * Warps;
  static constexpr int row_slots = ceil_div(Capacity, grid_rows);
  static constexpr int column_slots = Capacity / grid_columns;
  static constexpr int length = row_slots * grid_rows <= 64 ? 64 : 128;
  static_assert(row_slots * grid_rows <= length && grid_rows % grid_columns == 0);

  template <class Value, int Share>
  struct alignas(Share * sizeof(Value) < 16 ? Share * sizeof(Value) : 16) Piece {
    Value at[Share];
  };

  struct alignas(sizeof(T) == 4 ? 8 : 16) Update {
    T v, w;
  };

  struct alignas(16) Vectors {
    Update updates[length];
    T sums[grid_columns][length + 4];  // of B x. The padding spreads them over the banks.
    T x[length];                       // at the working scale
    T last_column[length];
    T heads[2];  // Steps take these in turn.
  };
  static_assert(sizeof(Vectors) <= 12 * (length + 4) * sizeof(T));  // as cuda/specs/ assumes

  Workspace workspace_;
  int n_;
  Vectors& shared_;
  T at_[row_slots][column_slots];

  static INLINE int row(int slot) {
    return slot * grid_rows + unsigned(Block::rank()) / grid_columns;
  }
  static INLINE int column(int slot) {
    return slot * grid_columns + unsigned(Block::rank()) % grid_columns;
  }

  // This lane's neighbouring entries of a vector.
  template <int Share, class Value>
  static INLINE Piece<Value, Share>& piece(Value* vector) {
    return reinterpret_cast<Piece<Value, Share>*>(vector)[warp::lane()];
  }

  template <class Visit>
  static INLINE void each_slot(Visit visit) {
    Exactly<column_slots>{}.each_from(
        0, [&](int c) { Exactly<row_slots>{}.each_from(0, [&](int r) { visit(r, c); }); });
  }

  template <int Rows>
  INLINE void update_and_multiply(int order) {
    constexpr int needed = ceil_div(Rows * grid_rows, grid_columns);
    constexpr Exactly<Rows> rows{};
    constexpr Exactly<(needed < column_slots ? needed : column_slots)> columns{};
    Update own[Rows];
    rows.each_from(0, [&](int r) { own[r] = shared_.updates[row(r)]; });
    columns.each_from(0, [&](int c) {
      const Update other = shared_.updates[column(c)];
      rows.each_from(0, [&](int r) {
        const T entry = subtract_product(at_[r][c], own[r].v, conjugate(other.w));
        at_[r][c] = subtract_product(entry, own[r].w, conjugate(other.v));
      });
    });
    T sums[Rows] = {};
    columns.each_from(0, [&](int c) {
      const T x = shared_.x[column(c)];
      rows.each_from(0, [&](int r) { sums[r] = add_product(sums[r], at_[r][c], x); });
    });
    rows.each_from(0, [&](int r) { shared_.sums[column(0)][row(r)] = sums[r]; });
    if (row(Rows - 1) != order - 1) return;
    columns.each_from(0,
                      [&](int c) { shared_.last_column[column(c)] = conjugate(at_[Rows - 1][c]); });
  }

  // Collective in one warp. Finds the update that a column's reflector makes, and the next column.
  // The first step has no column yet, so its reflector does nothing.
  template <int Share>
  INLINE void reflect(int order, Row<Real>* rows, View<T> q, T* taus) const {
    const int lane = warp::lane(), last = order - 1, k = n_ - 1 - order;
    constexpr Exactly<Share> share{};
    auto x = piece<Share>(shared_.x), y = piece<Share>(shared_.sums[0]);
    Exactly<grid_columns>{}.each_from(1, [&](int c) {
      const auto part = piece<Share>(shared_.sums[c]);
      share.each_from(0, [&](int e) { y.at[e] = add(y.at[e], part.at[e]); });
    });
    const auto old = piece<Share>(shared_.last_column);
    const T head = shared_.heads[order & 1];
    const Real corner = real_part(shared_.last_column[last]);
    Real tail = 0, form = 0;
    T y_last{};
    share.each_from(0, [&](int e) {
      tail += squared_modulus(x.at[e]);
      form += real_part(multiply(conjugate(x.at[e]), y.at[e]));
      y_last = choose(e == unsigned(last) % Share, y.at[e], y_last);
    });
    y_last = Warp::broadcast(y_last, unsigned(last) / Share);
    const Complex<Real> both = Warp::sum(Complex<Real>{tail, form});
    const auto reflector = reflector_of(head, both.re);

    const T beside = multiply(y_last, reflector.inverse);
    form =
        fma(squared_modulus(reflector.inverse), both.im, fma(Real(2), real_part(beside), corner));
    const Real excess = Real(0.5) * squared_modulus(reflector.tau) * form;
    const T w_last = add(multiply(reflector.tau, add(beside, T{corner})), T{-excess});
    Piece<Update, Share> updates;
    share.each_from(0, [&](int e) {
      const int i = lane * Share + e;
      const T v = multiply(x.at[e], reflector.inverse);
      const T product = add_product(old.at[e], y.at[e], reflector.inverse);
      const T w = add_scaled(multiply(reflector.tau, product), v, -excess);
      const T next = subtract_product(add(old.at[e], negate(w)), v, conjugate(w_last));
      updates.at[e] = {v, choose(i < last, w, T{})};
      x.at[e] = choose(i < last - 1, scale(next, working_scale<Real>()), T{});
      if (i == last - 1) shared_.heads[last & 1] = next;
      if (KeepsReflectors && k >= 0 && i < last) q(n_ - 1 - i, k) = v;
    });
    piece<Share>(shared_.updates) = updates, piece<Share>(shared_.x) = x;
    if (lane != 0) return;
    rows[k + 1] = {fma(Real(-2), real_part(w_last), corner), 0};
    if (k >= 0) rows[k].e = reflector.beta;
    if (KeepsReflectors && k >= 0) taus[k] = reflector.tau;
  }

  // A column whose squares are near underflow is far below the rounding errors, and is left alone.
  static INLINE Reflector<T> reflector_of(T head, Real tail) {
    const Real squares = squared_modulus(scale(head, working_scale<Real>())) + tail;
    const bool is_tiny = squares < Real(is_single<T> ? 0x1p-100 : 0x1p-980);
    return Reflector<T>::of(choose(is_tiny, from_real<T>(real_part(head)), head),
                            is_tiny ? 0 : tail, working_scale<Real>());
  }
};

}  // namespace xla_linalg::block
