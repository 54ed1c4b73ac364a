// svd and svdvals, and pinv and lstsq with them, a team to a matrix.
#pragma once

#include "../cutoff.hpp"
#include "../team/least_squares.hpp"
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
    if constexpr (Config::inputs == 1) place.write_one(arguments.info, svd.code);
    if constexpr (Config::inverts) {
      write_pseudo_inverse(svd);
    } else if constexpr (Config::inputs == 2) {
      write_values(svd, Config::outputs - 1);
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

  static INLINE void write_pseudo_inverse(const Svd& svd) {
    const Cutoff<Real> cutoff(svd.values[0], svd.place.arguments.tolerance, svd.factor);
    Threads::each(0, svd.n, [&](int k) { svd.rows[k].d = cutoff.inverse(fabs(svd.rows[k].d)); });
    Threads::sync();
    const View<T> u = svd.wide ? svd.right : svd.left, v = svd.wide ? svd.left : svd.right;
    svd.place.write(0, v.rows, u.rows, svd.code, [&](int i, int j) {
      T sum{};
#pragma unroll 4
      for (int k = 0; k < svd.n; ++k)
        sum = add_product(sum, scale(v(i, k), svd.rows[k].d), u(j, k));
      return scale(conjugate(sum), cutoff.late);
    });
  }

  static INLINE void write_least_squares(const Svd& svd) {
    const Place& place = svd.place;
    const Real greatest = svd.values[0], least = svd.values[svd.n - 1];
    const team::LeastSquares<Config, Threads> problem{place.arguments, place.matrix,     svd.factor,
                                                      svd.left,        svd.right,        svd.values,
                                                      svd.left_taus,   svd.reflections.v};
    const Cutoff<Real> cutoff(greatest, problem.tolerance(), svd.factor);
    Threads::sync();
    Threads::each(0, svd.n, [&](int k) { svd.values[k] = cutoff.inverse(fabs(svd.rows[k].d)); });
    Threads::sync();
    int code = svd.code;
    const bool careful = problem.needs_care(code ? 0 : greatest, least);
    if (warp::ballot(careful)) code += problem.refactor(careful);
    if constexpr (Config::solves) {
      problem.solve(place.writes, careful, code, place.shared.sums);
    } else {
      problem.write_factors(place, careful, code);
    }
  }
};

}  // namespace xla_linalg
