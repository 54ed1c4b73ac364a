// Householder QR, in place and in LAPACK's packed form, by a block.
#pragma once

#include "../householder.hpp"
#include "panel.hpp"
#include "register_window.hpp"

namespace xla_linalg::block {

// Applies all the reflectors of a panel at once, as LAPACK's larfb. It lives in shared memory.
//
// The panel holds V whole, with its zeros and ones. Applying its reflectors one after another
// subtracts V y from a column c, where y solves a triangular system: that of V^H V, with 1 / tau
// on the diagonal and V^H c on the right. This is known as the UT transform.
template <class T, int Width, int Span>
class BlockReflector {
 public:
  // Collective, with a barrier at each end. Thread k gives tau k, and the others are ignored.
  template <bool Adjoint>
  INLINE void apply(const Panel<T, Width>& v, T tau, NarrowView<T> c) {
    if (Block::rank() < Width) taus_[Block::rank()] = {conjugate_if(Adjoint, tau)};
    Block::sync();
    if (c.columns <= 0) return;
    const Panel<T, Width> gram(reinterpret_cast<char*>(gram_));
    each_column_slice<1>(Width, [&](const ColumnSlice<1>& slice) {
      T products[1][Width];
      project(v, v, slice, products);
      Exactly<Width>{}.each_from(0, [&](int k) {
        if (slice.writes(0)) gram(k, slice.j(0)) = products[0][k];
      });
    });
    Block::sync();
    using Order =
        Sweeps<Adjoint ? Sweep::general : Sweep::none, Adjoint ? Sweep::none : Sweep::general>;
    each_column_slice<Span>(c.columns, [&](const ColumnSlice<Span>& slice) {
      T y[Span][Width];
      project(v, c, slice, y);
      substitute<Order, Span>(gram.top(taus_), y);
      v.subtract(y, c, slice, 0, v.rows, [](int, int) { return true; });
    });
    Block::sync();
  }

  // Collective, with a barrier at each end. Multiplies c by Q, or by Q^H, which `packed(i, j)` and
  // `tau(k)` give. Returns whether they are finite. If c starts as the columns of the identity from
  // `first_unit` on, that spares work.
  template <bool Adjoint, class Packed, class Tau>
  INLINE bool multiply_by_q(Packed packed, Tau tau, int count, NarrowView<T> c, char* workspace,
                            int first_unit) {
    Panel<T, Width> v(workspace);
    bool finite = true;
    const int panels = ceil_div(count, Width);
    for (int step = 0; step < panels; ++step) {
      const int k = Width * (Adjoint ? step : panels - 1 - step);
      const T own = Block::rank() < min(Width, count - k) ? tau(k + Block::rank()) : T{};
      finite &= v.load(c.rows - k, count - k, [&](int i, int j) {
        return i > j ? packed(k + i, k + j) : choose(i == j, T{1}, T{});
      });
      finite &= is_zero(scale(own, 0));
      apply<Adjoint>(v, own, c.from(k, min(c.columns, max(0, k - first_unit))));
    }
    return Block::all(finite);
  }

 private:
  // The diagonal of the system, as `substitute` uses it. A tau may be zero.
  struct InverseTau {
    T tau;
    INLINE T divide(T x) const { return multiply(tau, x); }
    INLINE InverseTau conjugated_if(bool condition) const { return {conjugate_if(condition, tau)}; }
  };

  Chunk<T, widest_chunk<T>> gram_[Width * Panel<T, Width>::pitch];
  InverseTau taus_[Width];

  // w = V^H c
  template <int Count, class Matrix>
  static INLINE void project(const Panel<T, Width>& v, const Matrix& c,
                             const ColumnSlice<Count>& slice, T (&w)[Count][Width]) {
    Exactly<Count * Width>{}.each_from(0, [&](int k) { w[k / Width][k % Width] = T{}; });
    slice.each_row(c, 0, v.rows, [&](int i, T(&values)[Count], bool) {
      T row[Width];
      v.read_row(i, row);
#pragma unroll
      for (int s = 0; s < Count; ++s) {
#pragma unroll
        for (int k = 0; k < Width; ++k)
          w[s][k] = add_product(w[s][k], conjugate(row[k]), values[s]);
      }
    });
    Exactly<Count>{}.each_from(0, [&](int s) { slice.sum(w[s]); });
  }
};

// With panels of `Width` columns, as LAPACK's geqrf. It lives in shared memory.
template <class T, int Width, int Span, bool InRegisters>
class Qr {
 public:
  // Collective, with a barrier at its end. Makes `steps` reflectors, and applies each to all the
  // columns after its own.
  INLINE void factor(NarrowView<T> a, int steps, T* taus, char* workspace) {
    Panel<T, Width> panel(workspace);
    for (int k = 0; k < steps; k += Width) {
      const NarrowView<T> corner = a.from(k, k);
      panel.load(corner.rows, steps - k, corner);
      Block::sync();
      const Reflector<T> own = factor(panel);
      Block::sync();
      panel.each_entry([&](int i, int j, T& value) {
        const T v = choose(i > j, own.entry(value), choose(i == j, T{1}, T{}));
        corner(i, j) = choose(i > j, v, choose(i == j, T{own.beta}, value));
        value = v;
      });
      if (Block::rank() < panel.width) taus[k + Block::rank()] = own.tau;
      reflector_.template apply<true>(panel, own.tau, corner.from(0, panel.width));
    }
  }

 private:
  using Row = Group<Width>;  // lanes that lie along one row of the panel
  BlockReflector<T, Width, Span> reflector_;
  BlockMaximum exponents_;
  T sums_[most_warps][Width];

  // Unblocked, with each thread on part of one column, whose reflector it returns. A column stays
  // as its reflector found it, so that nobody writes what the others read.
  INLINE Reflector<T> factor(const Panel<T, Width>& panel) {
    const int j = Row::rank(), part = Block::rank() / Width, parts = Block::threads() / Width;
    Reflector<T> own{};
    int bits = 0;
    for (int i = part; i < panel.rows; i += parts) bits = max(bits, exponent_bits(panel(i, j)));
#pragma unroll 1
    for (int k = 0; k < panel.width; ++k) {
      const RealOf<T> factor = Scaling<RealOf<T>>(exponents_.of(j == k ? bits : 0)).factor;
      // One pass gives column k its squared norm, and the others their products with it.
      const RealOf<T> own_factor = j == k ? factor : 1;
      const typename Householder<T, Block>::Part rows{k + 1 + part, panel.rows, parts};
      T sum = rows.project([&](int i) { return scale(panel(i, j), own_factor); },
                           [&](int i) { return scale(panel(i, k), factor); });
      const T head = panel(k, k), top = panel(k, j);
      sum = column_total(sum);
      RealOf<T> tail = Row::broadcast(real_part(sum), k);
      if (tail == 0) {
        bool nonzero = false;
        Block::each(k + 1, panel.rows, [&](int i) { nonzero |= exponent_bits(panel(i, k)) != 0; });
        tail = Reflector<T>::least_tail(Block::any(nonzero) ? 0x7fffffff : 0);
      }
      const auto reflector = Reflector<T>::of(head, tail, factor);
      if (j == k) own = reflector;
      if (j <= k) continue;
      const T y =
          multiply(conjugate(reflector.tau), add_product(top, conjugate(reflector.inverse), sum));
      if (part == 0) panel(k, j) = add(top, negate(y));
      bits = 0;
      rows.subtract([&](int i) { return panel(i, j); },
                    [&](int i) { return reflector.entry(panel(i, k)); }, y,
                    [&](int i, T x) { panel(i, j) = x, bits = max(bits, exponent_bits(x)); });
    }
    return own;
  }

  // Collective.
  INLINE T column_total(T sum) {
#pragma unroll
    for (int distance = Width; distance < 32; distance *= 2) {
      sum = add(sum, Group<32>::broadcast(sum, warp::lane() ^ distance));
    }
    if (warp::lane() < Width) sums_[Block::warp_index()][warp::lane()] = sum;
    Block::sync();
    T total{};
#pragma unroll 4
    for (int w = 0; w < warps(); ++w) total = add(total, sums_[w][Row::rank()]);
    return total;
  }
};

// Unblocked, with each column in a thread's registers. The warp that has column k makes its
// reflector, while the others may still be reading the last.
template <class T, int Capacity, int Span>
struct Qr<T, Capacity, Span, true> {
  using Window = RegisterWindow<T, Capacity>;
  using Warp = Group<32>;

  typename Window::Line vectors[2];  // tau takes the place of the leading 1

  INLINE void factor(NarrowView<T> a, int steps, T* taus, char*) {
    const int j = Block::rank();
    Window column(a.transposed());
    column.each_step(a.rows, steps, [&](int k, auto live) {
      auto& v = vectors[k % 2];
      const bool mine = j == k;
      if (mine) column.write(live, v);
      if (Warp::any_in_lockstep(mine)) {
        Warp::sync();
        const auto reflector = Householder<T, Warp>::make(
            {v.at, a.rows - k, 1, 1, 1}, [&](int i, T entry) { a(k + i, k) = entry; });
        if (mine) taus[k] = v.at[0] = reflector.tau, a(k, k) = from_real<T>(reflector.beta);
      }
      Block::sync();
      T sums[2] = {column.at[0]};  // Two chains halve the wait for each multiply-add.
      live.each_from(1, [&](int i) {
        sums[i % 2] = add_product(sums[i % 2], conjugate(v.at[i]), column.at[i]);
      });
      const T y = multiply(conjugate(v.at[0]), add(sums[0], sums[1]));
      if (j > k && j < a.columns) a(k, j) = add(column.at[0], negate(y));
      forget_memory();  // It stops the compiler from keeping all of v in registers.
      column.eliminate(live, y, v);
    });
    Block::sync();
  }
};

}  // namespace xla_linalg::block
