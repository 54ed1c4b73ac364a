// Solves a graded Hermitian matrix again, by the block form of spectral/jacobi.hpp.
//
// The rows are sorted by scale and cut into groups. A round pairs the groups, and rotates each
// row of one against each of the other, in their own square. A group without a partner does so
// within itself. Products then apply the rotations to the rest. An entry of a product has the scale
// of its own row and column, so the small eigenvalues keep their digits.
//
// It starts from V^H A V if reflections have found vectors V, and then needs few sweeps. For
// A = D C D, an entry of that errs by eps times the sizes |D v| of its two vectors. So a matrix
// starts from the identity instead if the errors of V have made one of those much larger.
#pragma once

#include "../spectral/jacobi.hpp"
#include "scales.hpp"
#include "sums.hpp"

namespace xla_linalg::grid {

// A pair has `Config::order` rows, and a warp 16x16 entries of its square. A, V, the rotations of
// the pairs one below another, and a mark for each pair that has any, are scratch memory.
// Number 0 says whether the vectors are wanted.
template <class Config>
struct BlockJacobi : Kernel<Config, BlockJacobi<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Shared = Nothing;
  using Scalar = Jacobi<T, Block>;
  enum Operand { of_input, of_notes, of_origins, of_scales, of_values, of_vectors, of_codes };
  enum Scratch { of_a = of_codes + 1, of_v, of_q, of_marks };
  static constexpr bool cooperates = true;
  static constexpr int order = Config::order, group = order / 2, pitch = order + 4;
  static constexpr int threads = order * order / 8;
  // Products of such rotations are below rounding, so a square makes all of them at once.
  static constexpr Real slight_angle = is_single<T> ? 0x1p-15 : 0x1p-30;

  static INLINE void compute(Task<Config> task, Shared&) {
    Solver solver{task, task.operand(of_a), task.operand(of_v)};
    const Real largest = solver.scale_of(solver.a.rows);
    solver.factor = Scalar::factor_for(largest);
    solver.start();
    bool rotated = true;
#pragma unroll 1
    for (int sweep = 0; sweep < Scalar::most_sweeps && rotated; ++sweep) {
      const Real floor = Scalar::floor_in(sweep, largest * solver.factor);
      const bool is_first = sweep == 0 && !solver.has_guess;
      rotated = solver.sweep(is_first, floor) || is_first;
    }
    solver.store(!rotated);
  }

 private:
  // Two groups. A group that has no partner comes with one past the last.
  struct Pair {
    int first, second;

    static INLINE Pair neighbours(int k) { return {2 * k, 2 * k + 1}; }
    INLINE int row(int i) const { return (i < group ? first : second - 1) * group + i; }
  };

  struct Round {
    typename Scalar::Pairs pairs;

    INLINE Pair operator[](int k) const {
      const int p = pairs.first(k), q = pairs.second(k);
      return {min(p, q), p == q ? pairs.n : max(p, q)};
    }
  };

  // A warp's part of a square.
  struct Sums {
    decltype(zero_sums<Config::on_tensor_cores, T, 1, 2>()) of_warp;
    int top = Block::warp_index() / (order / 16) * 16,
        left = Block::warp_index() % (order / 16) * 16;

    // Adds A B^T.
    template <class A, class B>
    INLINE void add(A a, B b) {
#pragma unroll 2
      for (int k = 0; k < order; k += 8) {
        of_warp.add([&](int i, int l) { return a(top + i, k + l); },
                    [&](int j, int l) { return b(left + j, k + l); });
      }
    }

    // Collective, between barriers of its own.
    INLINE void assign_to(Matrix<T> x) const {
      Block::sync();
#pragma unroll
      for (int f = 0; f < 8; ++f) {
        const int i = warp::lane() / 4 + f % 4 / 2 * 8,
                  j = f / 4 * 8 + warp::lane() % 4 * 2 + f % 2;
        x(top + i, left + j) = of_warp.value(0, f / 4, f % 4);
      }
      Block::sync();
    }
  };

  struct Solver {
    const Task<Config>& task;
    Matrix<T> a, v;
    Real factor = 1;
    int barriers = 0;
    bool has_guess = false;

    INLINE Matrix<T> square(int index) const {
      return {
          {reinterpret_cast<T*>(task.workspace) + index * order * pitch, order, order, pitch, 1}};
    }

    INLINE Matrix<T> rotations(int k) const { return task.operand(of_q).from(k * order, 0); }
    INLINE int& mark(int k) const { return task.template operand<int>(of_marks)(0, k); }
    INLINE int origin(int i) const { return task.template operand<int>(of_origins)(0, i); }
    INLINE Real scale_of(int i) const { return task.template operand<Real>(of_scales)(0, i); }
    INLINE Real& size(int j) const { return task.template operand<Real>(of_scales)(2, j); }

    // With a guess, an entry under eps times these of its row and column is rounding noise.
    INLINE Real& noise(int i) const { return task.template operand<Real>(of_scales)(1, i); }

    INLINE void wait_for_all() {
      task.wait_for_parts(&task.template operand<int>(of_notes)(0, arrivals), ++barriers);
    }

    // Shares the rows of a matrix of A's order among the blocks.
    template <class Visit>
    INLINE void each_own_entry(Visit visit) const {
#pragma unroll 1
      for (int i = task.part * block::warps() + Block::warp_index(); i < a.rows;
           i += task.arguments.parts * block::warps()) {
        Group<32>::each(0, a.rows, [&](int j) { visit(i, j); });
      }
    }

    INLINE void start() {
      const auto vectors = task.operand(of_vectors);
      has_guess = v.rows != 0;
#pragma unroll 1
      for (int attempt = 0; attempt < 2; ++attempt) {
        load();
        if (!has_guess) break;
#pragma unroll 1
        for (int pass = 0; pass < 2; ++pass) {
          multiply_adjoint(pass ? a : vectors, pass ? v : a, pass ? vectors : v, pass);
        }
        if ((has_guess = is_guess_good())) break;
      }
      if (!task.number(0)) v.rows = 0;
    }

    // The vectors of the largest values come first.
    INLINE void load() {
      const auto input = task.input(of_input);
      const auto values = task.template operand<Real>(of_values);
      const auto vectors = task.operand(of_vectors);
      int* columns = reinterpret_cast<int*>(task.workspace);
      argsort<Block>([&](int k) { return -fabs(values(0, k)); }, columns, has_guess * a.rows);
      each_own_entry([&](int i, int j) {
        a(i, j) = scale(hermitian_entry(input, origin(i), origin(j)), factor);
        if (v.rows) v(i, j) = has_guess ? vectors(i, columns[j]) : from_real<T>(i == j);
      });
      wait_for_all();
    }

    // Sets c to x^H y, and waits for all the blocks.
    INLINE void multiply_adjoint(Matrix<T> c, Matrix<T> x, Matrix<T> y, bool is_hermitian) {
      const auto left = square(0), right = square(1);
      const int count = ceil_div(a.rows, order);
#pragma unroll 1
      for (int tile = task.part; tile < count * count; tile += task.arguments.parts) {
        const Pair rows = Pair::neighbours(tile / count), columns = Pair::neighbours(tile % count);
        if (is_hermitian && rows.first < columns.first) continue;
        Sums sums;
#pragma unroll 1
        for (int k = 0; k < count; ++k) {
          Block::sync();
          start_load(left, x, Pair::neighbours(k), rows);
          start_load(right, y, Pair::neighbours(k), columns);
          finish_copies();
          sums.add([&](int i, int l) { return conjugate(left(l, i)); }, right.transposed());
        }
        sums.assign_to(left);
        each_in_square([&](int k, int l) {
          const int i = rows.row(k), j = columns.row(l);
          if (max(i, j) >= a.rows || (is_hermitian && i < j)) return;
          c(i, j) = is_hermitian && i == j ? from_real<T>(real_part(left(k, l))) : left(k, l);
          if (is_hermitian && i > j) c(j, i) = conjugate(left(k, l));
        });
      }
      wait_for_all();
    }

    template <class Visit>
    INLINE void each_own_column(Visit visit) {
#pragma unroll 1
      for (int j = Block::global_index(task.part); j < a.rows; j += threads * task.arguments.parts)
        visit(j);
      wait_for_all();
    }

    INLINE bool is_guess_good() {
      each_own_column([&](int j) {
        Real sum = 0;
#pragma unroll 8
        for (int k = 0; k < a.rows; ++k) {
          sum += real_part(multiply(conjugate(v(k, j)), scale(v(k, j), scale_of(k) * factor)));
        }
        size(j) = sqrt(sum);
      });
      each_own_column([&](int j) {
        const Real value = fabs(real_part(a(j, j))), row = sqrt(scale_of(j) * factor);
        if (value <= 256 * Scalar::epsilon * size(j) * size(j)) {
          noise(j) = 3 * size(j);  // C is singular, and this value has no digits.
        } else {
          const bool is_good = size(j) <= 2 * row || error_size(j, value) <= size(j) / 2;
          noise(j) = is_good ? min(size(j), row) : -1;
        }
      });
      bool is_good = true;
      Block::each(0, a.rows, [&](int j) { is_good &= noise(j) >= 0; });
      return Block::all(is_good);
    }

    // That of what the vectors of larger values have left in vector j, to first order.
    INLINE Real error_size(int j, Real value) const {
      Real sum = 0;
#pragma unroll 4
      for (int k = 0; k < j; ++k) {
        const Real other = fabs(real_part(a(k, k)));
        const Real part = taxicab_norm(a(k, j)) * (size(k) / other);
        sum += other > 2 * value ? part * part : 0;
      }
      return sqrt(sum);
    }

    INLINE void store(bool converged) const {
      const auto values = task.template operand<Real>(of_values);
      const auto vectors = task.operand(of_vectors);
      char* free = task.workspace;
      Real* found = take<Real>(free, a.rows);
      int* origins = take<int>(free, a.rows);
      Block::each(0, a.rows, [&](int k) { found[k] = real_part(a(k, k)); });
      Block::sync();
      argsort<Block>([&](int k) { return found[k]; }, origins, a.rows);
      task.report(of_codes, Normalization<T>{true, 1}.code(converged, a.rows));
      Block::each(0, task.part == 0 ? a.rows : 0, [&](int k) {
        values(0, k) = converged ? found[origins[k]] / factor + 0 : not_a_number<Real>();
      });
      if (!v.rows) return;
      each_own_entry([&](int i, int j) {
        vectors(origin(i), j) = choose(converged, v(i, origins[j]), not_a_number<T>());
      });
    }

    // Says whether it found anything to rotate.
    INLINE bool sweep(bool is_first, Real floor) {
      const int groups = ceil_div(a.rows, group), parts = task.arguments.parts;
      bool rotated = false;
#pragma unroll 1
      for (int step = 0; step < groups; ++step) {
        const Round round{{groups, step}};
        const int count = round.pairs.count(), strips = ceil_div(v.rows, order);
#pragma unroll 1
        for (int k = task.part; k < count; k += parts) {
          // As in the scalar method, the large rows go first.
          const bool waits = is_first && round.pairs.first(k) + round.pairs.second(k) > step;
          const bool is_marked = !waits && rotate_square(round[k], rotations(k), floor);
          if (Block::rank() == 0) mark(k) = is_marked;
        }
        wait_for_all();
        Block::each(0, count, [&](int k) { rotated |= mark(k) != 0; });
        // The tiles of A below its diagonal come first, and then those of V.
        const int of_matrix = count * (count - 1) / 2;
#pragma unroll 1
        for (int tile = task.part, k = 1, above = 0; tile < of_matrix + strips * count;
             tile += parts) {
          while (k < count && above + k <= tile) above += k++;
          const int l = (tile - above) % count, strip = (tile - above) / count;
          const bool is_of_a = tile < of_matrix;
          const Pair rows = is_of_a ? round[k] : Pair::neighbours(strip);
          rotate_tile(is_of_a ? a : v, rows, round[l], is_of_a ? k : -1, l);
        }
        wait_for_all();
      }
      return Block::any(rotated);
    }

    // A block's threads take the same entries in each of these passes, so they need no barriers.
    template <class Visit>
    static INLINE void each_in_square(Visit visit) {
      each_entry<order>(order, order, visit);
    }

    INLINE void start_load(Matrix<T> to, Matrix<T> from, Pair rows, Pair columns) const {
      each_in_square([&](int i, int j) {
        const bool exists = max(rows.row(i), columns.row(j)) < a.rows;
        warp::start_padded_copy<1>(
            &to(i, j), exists ? &from(rows.row(i), columns.row(j)) : &from(0, 0), exists);
      });
    }

    // Says whether the pair needed rotations. If so, q gets their product.
    INLINE bool rotate_square(Pair pair, Matrix<T> q, Real floor) const {
      const auto x = square(0), product = square(1).transposed();
      const bool is_alone = pair.row(group) >= a.rows;
      Block::sync();
      start_load(x, a, pair, pair);
      each_in_square([&](int j, int i) { product(i, j) = from_real<T>(i == j); });
      // The scalar method sees the transpose, and so finds the conjugate of the product.
      const Scalar jacobi{{x.entries, order, order, 1, pitch},
                          {product.entries, order, order, 1, pitch},
                          nullptr,
                          reinterpret_cast<JacobiRotation<T>*>(square(2).entries)};
      // Summed apart, the many small moves of a diagonal entry are not lost to rounding one by one.
      Real *moves = reinterpret_cast<Real*>(jacobi.rotations + order), *noises = moves + order;
      Block::each(0, order, [&](int i) {
        moves[i] = 0, noises[i] = has_guess && pair.row(i) < a.rows ? noise(pair.row(i)) : 0;
      });
      finish_copies();
      const auto floor_of = [=](int p, int q) {
        return max(floor, Scalar::epsilon * noises[p] * noises[q]);
      };
      const auto couples = [&](int i, int j) {
        return i != j && jacobi.couples(max(i, j), min(i, j), floor_of(i, j));
      };
      const auto gap = [&](int i, int j) { return real_part(x(j, j)) - real_part(x(i, i)); };
      bool coupled = false, is_slight = true;
      each_in_square([&](int i, int j) {
        if (j > i || !couples(i, j)) return;
        coupled |= is_alone || (i ^ j) >= group;
        const Real mean = sqrt(fabs(real_part(x(i, i)))) * sqrt(fabs(real_part(x(j, j))));
        const Real limit = min(fabs(gap(i, j)), max(mean, noises[i] * noises[j]));
        is_slight &= largest_part(x(i, j)) <= slight_angle * limit;
      });
      if (!Block::any(coupled)) return false;
      if (Block::all(is_slight)) {
        each_in_square([&](int i, int j) {
          T tangent = from_real<T>(i == j);
          if (couples(i, j)) {
            tangent = map_parts(hermitian_entry(x, i, j), [&](Real y) { return y / gap(i, j); });
            a(pair.row(i), pair.row(j)) = T{};
          }
          q(i, j) = tangent;
        });
        return true;
      }
      rotate(jacobi, is_alone, floor_of, moves);
      Block::each(0, order, [&](int j) { normalize(product, j); });
      Block::sync();
      each_in_square([&](int i, int j) {
        q(i, j) = conjugate(product(i, j));
        if (max(pair.row(i), pair.row(j)) >= a.rows) return;
        T& entry = a(pair.row(i), pair.row(j));
        entry = i == j ? from_real<T>(real_part(entry) + moves[i]) : x(i, j);
      });
      return true;
    }

    // The rows that a step pairs have the same sum, modulo the size of a group.
    static INLINE Pair rows_of(int k, int step, bool is_alone) {
      if (!is_alone) return {k, group + ((step - k) & (group - 1))};
      const typename Scalar::Pairs pairs{group, step & (group - 1)};
      return k < pairs.count() ? Pair{pairs.first(k), pairs.second(k)} : Pair{group + k, group + k};
    }

    // Collective, and ends with a barrier. While the first warp finds the rotations of a step, the
    // others apply those of the last to the vectors. Half of the pairs wait, to keep the order by
    // rows. In any other order the small entries of an indefinite matrix grow, and digits are lost.
    template <class Floor>
    static INLINE void rotate(const Scalar& jacobi, bool is_alone, Floor floor_of, Real* moves) {
      const int k = unsigned(Block::rank()) % group, end = order - 1;
#pragma unroll 1
      for (int step = 0; step <= end; ++step) {
        auto* now = jacobi.rotations + step % 2 * group;
        const auto* last = jacobi.rotations + (1 - step % 2) * group;
        const auto [p, q] = rows_of(k, step, is_alone);
        if (Block::rank() < group && step < end) {
          const bool waits = p == q || p + q % group != step;
          now[k] = waits ? JacobiRotation<T>{} : jacobi.annihilate(p, q, floor_of(p, q), moves);
        }
        if (Block::rank() >= 32 && step > 0) {
#pragma unroll 1
          for (int l = unsigned(Block::rank() - 32) / group; l < group;
               l += (threads - 32) / group) {
            const auto [i, j] = rows_of(l, step - 1, is_alone);
            Scalar::template rotate_block<false>(jacobi.vectors, k, k + group, i, j, last[l],
                                                 last[l]);
          }
        }
        Block::sync();
        if (step == end) return;
#pragma unroll
        for (int top = 0; top < group; top += threads / group) {
          const int l = top + unsigned(Block::rank()) / group;
          const auto [i, j] = rows_of(l, step, is_alone);
          if (k == l) continue;
          Scalar::template rotate_block<true>(jacobi.a, p, q, i, j, now[k].conjugated(), now[l]);
        }
        Block::sync();
      }
    }

    // A one on the diagonal is too coarse to show small rotations, which would lengthen the column.
    static INLINE void normalize(Matrix<T> q, int j) {
      Real excess = fma(real_part(q(j, j)), real_part(q(j, j)), Real(-1));
      excess += squared_modulus(add(q(j, j), from_real<T>(-real_part(q(j, j)))));
      each_along(order, [&](int i) { excess += i == j ? 0 : squared_modulus(q(i, j)); });
      if (fabs(real_part(q(j, j))) < Real(0.75)) return;  // The sum is then no more accurate.
      each_along(order, [&](int i) { q(i, j) = add_scaled(q(i, j), q(i, j), excess / -2); });
    }

    // Multiplies a tile by the rotations of pair l. One of A also gets the adjoint of pair k's.
    INLINE void rotate_tile(Matrix<T> matrix, Pair rows, Pair columns, int k, int l) const {
      const bool on_left = k >= 0 && mark(k), on_right = mark(l);
      if (!on_left && !on_right) return;
      const auto x = square(0), left = square(1), right = square(2);
      Block::sync();
      start_load(x, matrix, rows, columns);
      each_in_square([&](int i, int j) {
        if (on_left) start_copy(left(i, j), rotations(k)(i, j));
        if (on_right) start_copy(right(i, j), rotations(l)(i, j));
      });
      finish_copies();
      if (on_right) assign_product(x, x, right.transposed());
      if (on_left) {
        assign_product(x, [&](int i, int j) { return conjugate(left(j, i)); }, x.transposed());
      }
      each_in_square([&](int i, int j) {
        if (max(rows.row(i), columns.row(j)) < a.rows)
          matrix(rows.row(i), columns.row(j)) = x(i, j);
        if (k < 0 || max(rows.row(j), columns.row(i)) >= a.rows) return;
        matrix(columns.row(i), rows.row(j)) = conjugate(x(j, i));
      });
    }

    // Collective, and ends with a barrier. x may be a factor of its own new value, A B^T.
    template <class A, class B>
    static INLINE void assign_product(Matrix<T> x, A a, B b) {
      Sums sums;
      sums.add(a, b);
      sums.assign_to(x);
    }
  };
};

}  // namespace xla_linalg::grid
