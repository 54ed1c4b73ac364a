// eigh and eigvalsh in registers: reflections to a real tridiagonal, then the QR iteration. Every
// lane of a group runs the same iteration, and rotates its own rows of the vectors. Graded matrices
// are then solved again, in shared memory.
#pragma once

#include "../../thread_warp/spectral/output.hpp"
#include "../../block/spectral/graded_solver.hpp"
#include "../../thread_warp/spectral/tridiagonal_qr.hpp"

namespace xla_linalg {

template <class Config>
struct WarpEigh {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Share = WarpShare<Config::lanes, 1>;
  using Team = typename Share::Team;
  using Arguments = LaunchArguments<Config>;
  static constexpr int n = Config::n;
  using Matrix = row_cyclic::Matrix<T, n, n, Team>;
  using Column = row_cyclic::Column<T, n, Team>;

  // Four groups join for a graded matrix, so that their part of the tile holds its workspace.
  using WideTeam = Group<4 * Config::lanes>;

  struct Workspace {
    static constexpr int pitch = n > 2 ? n | 1 : n;
    T a[n * pitch], vectors[Config::vectors ? n * pitch : 1];
    JacobiRotation<T> rotations[n / 2 + 1];
    Real keys[n];
    int order[n];
  };

  union Shared {
    Tile<T, n, n, Share> matrix;
    Tile<Real, 1, n, Share> values;
    Workspace workspaces[WideTeam::Warp::per_warp];
  };

  static INLINE void run(const Arguments& arguments, Shared& tiles, Index warp_index) {
    const Share share(warp_index, arguments.count);
    tiles.matrix.template start_load<typename Config::A>(arguments, 0, share);
    warp::finish_copies();
    Matrix a, vectors;
    const auto lower = [&](int i, int j) { return tiles.matrix(Share::slot(0), i, j); };
    a.fill([&](int i, int j) { return hermitian_entry(lower, i, j); });

    int row_bits[Matrix::held] = {}, bits = 0;
    bool one_sign = true;
    const auto diagonal = [&](int r) {
      const int i = min(Team::global_index(r), n - 1);
      return real_part(lower(i, i));
    };
    a.slots_from(0, [&](int r) {
      row_cyclic::from<n>(
          0, [&](int j) { row_bits[r] = max(row_bits[r], exponent_bits(a.at[r][j])); });
      bits = max(bits, row_bits[r]);
      one_sign &= !differ_in_sign(diagonal(r), real_part(lower(0, 0)));
    });
    bits = Team::maximum(bits);
    const Grading<T> grading(bits, binades_for_jacobi<T>(n, !Team::all(one_sign)));
    bool graded = false;
    a.slots_from(
        0, [&](int r) { graded |= grading.is_small_row(exponent_bits(diagonal(r)), row_bits[r]); });
    const unsigned marks = warp::ballot(!Team::all(!graded) && share.has(0) && Team::rank() == 0);
    const auto normalization = Normalization<T>::for_exponent(bits);
    a.each([&](int, int, T& x) { x = normalization.applied_to(x); });

    Real d[n], e[n] = {};
    vectors.set_identity();
    row_cyclic::from<n>(0, [&](int k) {
      if (k + 1 < n) e[k] = reflect_both_sides(a, vectors, k + 1);
      d[k] = real_part(a.entry(k, k));
    });
    row_cyclic::RealRows<T, Matrix::held, n> rows;
    const View<Real> turned = rows.take(vectors).first_rows(Config::vectors * rows.count);
    const int code = normalization.code(TridiagonalQr<Real>{{d, e, n}, turned}.run(), n);
    rows.give_back(vectors);

    share.write_info(arguments.info, 0, code);
    row_cyclic::store_values(tiles.values, arguments.outputs[0], share, code, d,
                             normalization.factor);
    if constexpr (Config::vectors) {
      row_cyclic::store(tiles.matrix, arguments.outputs[1], share, code,
                        [&](auto put) { vectors.each(put); });
    }
    if constexpr (n > 1) solve_graded(arguments, tiles, share.first, marks);
  }

  // `marks` has a bit for the first lane of each group whose matrix is graded.
  static INLINE void solve_graded(const Arguments& arguments, Shared& tiles, Index first,
                                  unsigned marks) {
    using Wide = typename WideTeam::Warp;
#pragma unroll 1
    while (marks != 0) {
      unsigned own = 0;
#pragma unroll 1
      for (int team = 0; team < Wide::per_warp; ++team, marks &= marks - 1) {
        if (team == Wide::index()) own = marks;
      }
      Workspace& work = tiles.workspaces[Wide::index()];
      const GradedBlockSolver<Config, WideTeam> solver{{work.a, n, n, 1, work.pitch},
                                                       {work.vectors, n, n, 1, work.pitch},
                                                       work.rotations,
                                                       work.keys,
                                                       work.order};
      solver.solve(arguments, first + (own ? lowest_one(own) / Config::lanes : 0), own != 0);
    }
  }

  // Makes H from the column before `first`, replaces the trailing matrix B by
  // H^H B H = B - v w^H - w v^H, and returns H's beta.
  static INLINE Real reflect_both_sides(Matrix& a, Matrix& vectors, int first) {
    Column v, w;
    const Reflector<T> reflector = v.make(a, first - 1, first);
    const auto whole_v = v.gathered(first);
    Real form = 0;  // v^H B v
    a.slots_from(first, [&](int r) {
      const T product = choose(Team::global_index(r) >= first, a.product(r, whole_v, first), T{});
      form += real_part(multiply(conjugate(v.at[r]), product));
      w.at[r] = multiply(reflector.tau, product);
    });
    const Real correction = Real(-0.5) * squared_modulus(reflector.tau) * Team::sum(form);
    a.slots_from(first, [&](int r) { w.at[r] = add_scaled(w.at[r], v.at[r], correction); });
    const auto whole_w = w.gathered(first);
    a.slots_from(first, [&](int r) {
      row_cyclic::from<n>(first, [&](int j) {
        const T x = subtract_product(a.at[r][j], v.at[r], conjugate(whole_w.at[j]));
        a.at[r][j] = subtract_product(x, w.at[r], conjugate(whole_v.at[j]));
      });
    });
    if constexpr (Config::vectors) vectors.reflect(0, whole_v, first, reflector.tau);
    return reflector.beta;
  }
};

}  // namespace xla_linalg
