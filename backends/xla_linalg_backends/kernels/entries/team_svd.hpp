// svd and svdvals, and pinv and lstsq with them, a team to a matrix.
#pragma once

#include "../cutoff.hpp"
#include "../team/svd.hpp"

namespace xla_linalg {

template <class Config>
struct TeamSvd {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Svd = team::Svd<Config>;
  using Place = typename Svd::Place;
  using Threads = typename Place::Threads;
  using Arguments = SpectralArguments<Config>;
  using Shared = typename Place::Shared;

  static INLINE void run(const Arguments& arguments, Shared& shared, char* room, Index task) {
    Place place(arguments, shared, room, task);
    Svd svd(place, arguments.complete);
    svd.solve();
    place.write_one(arguments.info, svd.code);
    if constexpr (Config::inverts) {
      write_pseudo_inverse(svd);
    } else if constexpr (Config::inputs == 2) {
      write_values(svd, 3);
      write_least_squares(svd);
    } else {
      write_values(svd, Config::vectors);
      if constexpr (Config::vectors) write_vectors(svd);
    }
  }

  static INLINE void write_values(const Svd& svd, int output) {
    svd.place.write(output, 1, svd.n, svd.code,
                    [&](int, int k) { return svd.values[k] / svd.factor; });
  }

  static INLINE void write_vectors(const Svd& svd) {
    const int m = svd.place.arguments.rows, n = svd.place.arguments.columns;
    const bool complete = svd.place.arguments.complete;
    svd.place.write(0, m, complete ? m : svd.n, svd.code,
                    [&](int i, int k) { return svd.u(i, k); });
    svd.place.write(2, complete ? n : svd.n, n, svd.code,
                    [&](int k, int j) { return svd.v(j, k); });
  }

  // Collective. Replaces the band's diagonal by its pseudo-inverse, and returns the late factor.
  static INLINE Real invert_values(const Svd& svd) {
    const Cutoff<Real> cutoff(svd.values[0], svd.place.arguments.tolerance, svd.factor);
    Threads::each(0, svd.n, [&](int k) { svd.rows[k].d = cutoff.inverse(fabs(svd.rows[k].d)); });
    Threads::sync();
    return cutoff.late;
  }

  static INLINE void write_pseudo_inverse(const Svd& svd) {
    const Real factor = invert_values(svd);
    const View<T> u = svd.wide ? svd.right : svd.left, v = svd.wide ? svd.left : svd.right;
    svd.place.write(0, v.rows, u.rows, svd.code, [&](int i, int j) {
      T sum{};
#pragma unroll 4
      for (int k = 0; k < svd.n; ++k)
        sum = add_product(sum, scale(v(i, k), svd.rows[k].d), u(j, k));
      return scale(conjugate(sum), factor);
    });
  }

  // Applies one factor after another, to one column of b after another.
  static INLINE void write_least_squares(const Svd& svd) {
    const Real factor = invert_values(svd);
    const Place& place = svd.place;
    const Arguments& arguments = place.arguments;
    const View<T> u = svd.wide ? svd.right : svd.left, v = svd.wide ? svd.left : svd.right;
    const auto a = input_matrix<typename Config::A>(arguments, 0, place.matrix);
    const auto b = input_matrix<typename Config::B>(arguments, 1, place.matrix);
    const int sides = arguments.sides;
    const auto solution = output_matrix<T>(arguments.outputs[0], place.matrix, v.rows, sides);
    const auto residuals = output_matrix<Real>(arguments.outputs[1], place.matrix, 1, sides);
    T *y = svd.left_taus, *x = svd.reflections.v;
    const auto dot = [](int count, T sum, auto first, auto second) {
#pragma unroll 4
      for (int i = 0; i < count; ++i) sum = add_product(sum, first(i), second(i));
      return sum;
    };
#pragma unroll 1
    for (int side = 0; side < sides; ++side) {
      Threads::each(0, svd.n, [&](int k) {
        const T along = dot(
            u.rows, T{}, [&](int i) { return conjugate(u(i, k)); },
            [&](int i) { return b(i, side); });
        y[k] = scale(along, svd.rows[k].d);
      });
      Threads::sync();
      Threads::each(0, v.rows, [&](int j) {
        x[j] =
            dot(svd.n, T{}, [&](int k) { return conjugate(v(j, k)); }, [&](int k) { return y[k]; });
        if (place.writes) solution(j, side) = svd.code ? not_a_number<T>() : scale(x[j], factor);
      });
      Threads::sync();
      Real square = 0;
      Threads::each(0, u.rows, [&](int i) {
        square += squared_modulus(dot(
            v.rows, b(i, side), [&](int j) { return scale(a(i, j), -factor); },
            [&](int j) { return x[j]; }));
      });
      square = Threads::sum(square, place.shared.sums);
      if (place.writes && Threads::rank() == 0) {
        residuals(0, side) = svd.code ? not_a_number<Real>() : square;
      }
    }
    Index rank = 0;
    for (int k = 0; k < svd.n; ++k) rank += svd.rows[k].d != 0;
    place.write_one(arguments.outputs[2], svd.code ? -1 : rank);
  }
};

}  // namespace xla_linalg
