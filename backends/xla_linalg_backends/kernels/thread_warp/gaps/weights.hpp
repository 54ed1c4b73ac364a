// The weight of each term of a gradient through eigenvectors or singular vectors: 1 / gap, zero, or
// NaN for a whole matrix. core/ops/spectral/gap_weights.py has the rule's reasons.
#pragma once

#include "task.hpp"

namespace xla_linalg {

// The modulus, with no overflow or underflow on the way.
template <class T>
INLINE RealOf<T> safe_modulus(T x) {
  const auto high = taxicab_norm(x);
  if constexpr (is_complex<T>) {
    return high == 0 ? high : high * sqrt(squared_modulus(T{x.re / high, x.im / high}));
  } else {
    return high;
  }
}

template <class Config>
struct PairTable {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Value = typename Config::C::Element;
  using Entries = Access<T, Order::by_rows, false>;  // Conjugation changes no modulus.
  using Reals = Access<Real, Order::by_rows, false>;

  static constexpr Real eps = is_single<T> ? 0x1p-23 : 0x1p-52;
  static constexpr Real tiny = is_single<T> ? 0x1p-126 : 0x1p-1022;
  static constexpr Real cancelled = is_single<T> ? 4.8443635e-5 : 7.3337057e-11;  // 2 eps^(2/3)
  static constexpr Real tolerance = is_single<T> ? 3.7162722e-2 : 0x1p-12;        // 2 eps^(1/4)

  struct Term {
    Value weight;
    Real size, error;  // The error is in units of its tolerance.
  };

  GlobalMatrix<Entries> numerators, projected;
  GlobalMatrix<typename Config::C> values;
  GlobalMatrix<Access<Value, Order::by_rows, false>> gvalues;
  GlobalMatrix<Reals> scales, sizes;
  int rows, n;
  Real reach = 0, slope = 0, whole = 0;  // the widest close gap, and the largest gvalue and size
  Real greatest = 0;                     // of the values' moduli

  INLINE PairTable(const LaunchArguments<Config>& arguments, Index matrix)
      : numerators(input_matrix<Entries>(arguments, 0, matrix)),
        projected(input_matrix<Entries>(arguments, 1, matrix)),
        values(input_matrix<typename Config::C>(arguments, 2, matrix)),
        gvalues(input_matrix<Access<Value, Order::by_rows, false>>(arguments, 3, matrix)),
        scales(input_matrix<Reals>(arguments, 4, matrix)),
        sizes(input_matrix<Reals>(arguments, 5, matrix)),
        rows(arguments.rows),
        n(arguments.columns) {}

  static INLINE Real greater(Real a, Real b) { return a > b ? a : b; }

  static INLINE bool is_unresolved(Real width, Real scale_sum) {
    return width <= tiny || width <= scale_sum * (8 * eps);
  }

  static INLINE Value inverse(Value gap) {
    if constexpr (is_complex<Value>) {
      const Real width = safe_modulus(gap);
      return map_parts(conjugate(gap), [=](Real part) { return part / width / width; });
    } else {
      return 1 / gap;
    }
  }

  // Row i stands for a value times this.
  INLINE Real sign(int i) const { return i < n ? 1 : i < 2 * n ? -1 : 0; }
  INLINE int partner(int i, int j) const { return i < n ? i : i < 2 * n ? i - n : j; }
  INLINE Value gap(int i, int j) const {
    return add(values(0, j), scale(values(0, partner(i, j)), -sign(i)));
  }
  INLINE bool has_term(int i, int j) const { return i != j && (is_complex<T> || i != j + n); }
  INLINE bool is_close(int i, int j) const {
    return has_term(i, j) && safe_modulus(gap(i, j)) <= reach;
  }

  INLINE Term term(int i, int j) const {
    if (!has_term(i, j)) return {{}, 0, 0};
    const Real width = safe_modulus(gap(i, j)), amount = safe_modulus(numerators(i, j));
    const Term kept{inverse(gap(i, j)), amount / width, 0};
    if (!(width <= reach)) return kept;

    const int k = partner(i, j);
    const Real scale_sum = scales(0, j) + safe_modulus(sign(i)) * scales(0, k);
    const Real size = sizes(k, j) + sizes(j, k);
    const bool equal = width <= tiny, unresolved = is_unresolved(width, scale_sum);
    const Real noise = unresolved ? size * cancelled + whole * (8 * eps) : size * (2 * eps);
    const Real if_dropped = amount <= noise ? missing(i, j, size, noise, equal) : infinity<Real>();
    const Real blurred = kept.size * tolerance > slope ? kept.size * scale_sum : 0;
    const Real if_kept = (size + blurred) * (eps / 4) / width;
    const Real allowed = unresolved ? tolerance : Real(0.125);
    if (equal || if_dropped < if_kept) return {{}, 0, if_dropped / allowed};
    return {kept.weight, kept.size, if_kept / allowed};
  }

  // What the term may be, although its numerator has cancelled.
  INLINE Real missing(int i, int j, Real size, Real noise, bool equal) const {
    const int k = partner(i, j);
    const Value other = scale(gvalues(0, k), sign(i));
    const Real slopes = safe_modulus(gvalues(0, j)) + safe_modulus(other);
    Real estimate = safe_modulus(add(gvalues(0, j), negate(other)));
    if (Config::uses_values && i < n) {
      const Real coupling = safe_modulus(add(projected(i, j), conjugate(projected(j, i))));
      const T a = projected(i, i), b = projected(j, j);
      const Real diagonal_sum = safe_modulus(a) + safe_modulus(b);
      const Real of_values =
          estimate * greater(safe_modulus(values(0, j)), greatest * Real(0x1p-23));
      if (!is_complex<Value> && coupling + diagonal_sum + of_values < size * cancelled) return 0;
      const Real spread = safe_modulus(add(a, negate(b))) + eps * diagonal_sum;
      const Real ratio = spread > 0 ? (estimate + eps * slopes) / (2 * spread) : infinity<Real>();
      if (coupling > noise) estimate = greater(estimate, ratio * coupling);
    }
    // A function of the values may be zero there, so that the vectors' gradients show nothing.
    if (Config::uses_values && equal) {
      const bool silent = size + sizes(j, j) + sizes(k, k) == 0;
      const bool at_root = is_zero(values(0, j)) || is_zero(add(values(0, j), Value{-1}));
      if (silent ? at_root || whole == 0 : is_complex<Value>) estimate = slopes;
    }
    return equal && estimate > slopes * cancelled ? infinity<Real>() : estimate;
  }
};

// Returns whether the matrix fails.
template <class Config>
INLINE bool weigh_gaps(const GapTask<Config>& task) {
  using Table = PairTable<Config>;
  using Real = typename Table::Real;
  using Value = typename Table::Value;
  const auto greater = [](Real a, Real b) { return Table::greater(a, b); };
  const auto plus = [](Real a, Real b) { return a + b; };
  Table table(task.arguments, task.matrix);
  const int n = table.n;
  const auto weights = output_matrix<Value>(task.arguments.outputs[0], task.matrix, table.rows, n);

  Real extent = 0;
  task.each(n, [&](int j) {
    extent = greater(extent, greater(safe_modulus(table.values(0, j)), table.scales(0, j)));
  });
  extent = task.reduce(extent, greater);
  table.reach = greater(extent * (64 * sqrt(Real(n)) * Table::eps), Table::tiny);
  bool close = false;
  task.each(table.rows, n, [&](int i, int j) {
    close |= table.is_close(i, j);
    weights(i, j) = table.has_term(i, j) ? Table::inverse(table.gap(i, j)) : Value{};
  });
  if (!Group<Config::lanes>::any_thread_in_lockstep(close)) return false;

  Real slope = 0, whole = 0, greatest = 0;
  task.each(n, [&](int j) { greatest = greater(greatest, safe_modulus(table.values(0, j))); });
  task.each(n, [&](int j) { slope = greater(slope, safe_modulus(table.gvalues(0, j))); });
  task.each(n, n, [&](int i, int j) { whole = greater(whole, table.sizes(i, j)); });
  table.greatest = task.reduce(greatest, greater);
  table.slope = task.reduce(slope, greater);
  table.whole = task.reduce(whole, greater);
  Real unit = greater(table.slope, Table::tiny);
  task.each(table.rows, n, [&](int i, int j) { unit = greater(table.term(i, j).size, unit); });
  unit = task.reduce(unit, greater);

  const auto squared = [&](Real x) { return (x / unit) * (x / unit); };
  Real total = 0, error = 0;
  task.each(n, [&](int j) { total += squared(safe_modulus(table.gvalues(0, j))); });
  task.each(table.rows, n, [&](int i, int j) {
    const auto term = table.term(i, j);
    weights(i, j) = term.weight;
    total += squared(term.size);
    error += squared(term.error);
  });
  total = task.reduce(total, plus);
  const bool failed = task.reduce(error, plus) > total;
  if (failed)
    task.each(table.rows, n, [&](int i, int j) { weights(i, j) = not_a_number<Value>(); });
  return failed;
}

}  // namespace xla_linalg
