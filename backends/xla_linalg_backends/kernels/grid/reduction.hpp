// Householder reduction to a real tridiagonal or upper bidiagonal matrix, a panel at a time.
//
// As in LAPACK's latrd and labrd, the matrix within a panel is A - X Y^H, and a product updates A
// afterwards. A step reflects one column, and multiplies the matrix by its vector. A bidiagonal's
// odd steps do the same to the adjoint. Where several blocks share a matrix, each step is a launch:
// every block finds the reflector for itself, and leaves its terms of the product for the next.
#pragma once

#include "../scalar/chunk.hpp"
#include "../thread_warp/reflector.hpp"
#include "task.hpp"
#include "warp_sums.hpp"

namespace xla_linalg::grid {

// Each operand holds columns as its rows, which are padded to 32 bytes. If `Config::hermitian`, A
// is a lower triangle with zeros above. The numbers are the steps at which the panel begins and
// ends, and then those of the launch. One more step than the panel has completes X and Y.
template <class Config>
struct Reduction : Kernel<Config, Reduction<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  using Warp = Group<32, 4>;
  enum Operand {
    of_a,
    of_x,
    of_y,
    earlier_terms,
    later_terms,
    of_band,
    of_taus,
    spare,
    of_reflectors
  };
  static constexpr bool hermitian = Config::hermitian;
  static constexpr int width = widest_chunk<T>, per_step = hermitian ? 2 : 1;
  static constexpr int depth = 8;  // the loads that a thread has in flight
  using Piece = Chunk<T, width>;

  struct Shared {
    T projections[Config::panel_columns], of_teams[block::most_warps * depth];
    Real sums[block::most_warps];
    BlockMaximum maximum;
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    const int length = padded(task.operand(of_a).columns) + depth;
    // Where shared memory is too small, each block has a row of an operand instead.
    T* memory =
        Config::resident ? take<T>(task.workspace, 3 * length) : &task.operand(spare)(task.part, 0);
    const Vectors on{memory, memory + length, memory + 2 * length, length};
    T tau{};
#pragma unroll 1
    for (int index = task.number(2); index < task.number(3); ++index) {
      if (index > task.number(0)) {
        const Step last(task, index - 1);
        if (index == task.number(2)) tau = resume(task, last, on);
        complete(task, last, on, tau, shared);
      }
      if (index == task.number(1)) return;
      const Step step(task, index);
      tau = reflect(task, step, on, shared);
      multiply_by_vector(task, step, on, shared);
    }
    const auto terms = task.operand(later_terms);
    Block::each(0, padded(terms.columns), [&](int i) { terms(task.part, i) = on.y[i]; });
  }

 private:
  // The reflector's vector, its product, and one to work in.
  struct Vectors {
    T *v, *y, *z;
    int length;
  };

  struct Step {
    bool on_adjoint;
    int k, first;  // the column, and the row of its head
    int earlier;   // the columns of X that the panel has so far
    Matrix<T> x, y;

    INLINE Step(const Task<Config>& task, int index)
        : on_adjoint(!hermitian && index % 2),
          k(hermitian ? index : index / 2),
          first(k + (hermitian || on_adjoint)),
          earlier((index - task.number(0)) * per_step),
          x(task.operand(of_x)),
          y(task.operand(of_y)) {
      if (on_adjoint) x = task.operand(of_y), y = task.operand(of_x);
    }

    // A Hermitian matrix has the same columns in both, and reading only X spares the cache.
    INLINE const T* column_of_y(int l) const { return hermitian ? &x(l ^ 1, 0) : &y(l, 0); }
  };

  static INLINE int padded(int count) { return ceil_div(count, 2 * width) * 2 * width; }
  static INLINE int aligned(int index) { return index & -(2 * width); }
  static INLINE Piece piece_at(const T* entry) { return *reinterpret_cast<const Piece*>(entry); }

  // Sets `result[i]` to `start(i)` less the sum of `column(l)[i] factor(l)`, and ends with a
  // barrier.
  template <class Start, class Column, class Factor>
  static INLINE void combine(T* result, int begin, int end, Start start, int count, Column column,
                             Factor factor) {
#pragma unroll 1
    for (int i = aligned(begin) + width * Block::rank(); i < end; i += width * Block::threads()) {
      Piece given, sum{};
#pragma unroll
      for (int e = 0; e < width; ++e) given.at[e] = start(min(i + e, end - 1));
#pragma unroll 1
      for (int l = 0; l < count; l += depth) {
        Piece pieces[depth];
        T factors[depth];
#pragma unroll
        for (int d = 0; d < depth; ++d) {
          pieces[d] = piece_at(column(min(l + d, count - 1)) + i);
          factors[d] = choose(l + d < count, factor(min(l + d, count - 1)), T{});
        }
#pragma unroll
        for (int f = 0; f < depth * width; ++f) {
          T& entry = sum.at[f % width];
          entry = add_product(entry, pieces[f / width].at[f % width], factors[f / width]);
        }
      }
#pragma unroll
      for (int e = 0; e < width; ++e) result[i + e] = add(given.at[e], negate(sum.at[e]));
    }
    Block::sync();
  }

  // A warp's x^H v, for a v that is zero before `begin`.
  static INLINE T project(const T* x, const T* v, int begin, int end) {
    T sum{};
    Warp::each(begin / width, ceil_div(end, width), [&](int p) {
      const Piece of_x = piece_at(x + p * width), of_v = piece_at(v + p * width);
#pragma unroll
      for (int e = 0; e < width; ++e) sum = add_product(sum, conjugate(of_x.at[e]), of_v.at[e]);
    });
    return Warp::sum(sum);
  }

  // Loads what the last launch left of a step, and returns its tau.
  static INLINE T resume(const Task<Config>& task, const Step& step, Vectors on) {
    const auto terms = task.operand(earlier_terms);
    const T tau = task.operand(of_taus)(step.on_adjoint, step.k);
    Block::each(0, padded(step.x.columns), [&](int i) { on.v[i] = step.x(step.earlier, i); });
    combine(
        on.y, step.k + 1, step.y.columns, [](int) { return T{}; }, terms.rows,
        [&](int l) { return &terms(l, 0); }, [](int) { return from_real<T>(-1); });
    return tau;
  }

  // Turns the product into the step's column of Y.
  static INLINE void complete(const Task<Config>& task, const Step& step, Vectors on, T tau,
                              Shared& shared) {
    Real shift = 0;
    if constexpr (hermitian) {
      Block::each(step.first, step.x.columns,
                  [&](int i) { shift += real_part(multiply(conjugate(on.y[i]), on.v[i])); });
      shift = Block::sum(shift, shared.sums) * Real(-0.5) * squared_modulus(tau);
      Block::sync();
    }
    Block::each(0, padded(step.y.columns), [&](int i) {
      T entry = multiply(tau, on.y[i]);
      if (hermitian) entry = add_scaled(entry, on.v[i], shift);
      on.y[i] = entry = choose(i > step.k && i < step.y.columns, entry, T{});
      if (task.part != 0) return;
      step.y(step.earlier, i) = entry;
      if (hermitian) step.x(step.earlier + 1, i) = entry, step.y(step.earlier + 1, i) = on.v[i];
    });
    Block::sync();
  }

  // Leaves the reflector's vector in v and zeros in y, and returns its tau.
  static INLINE T reflect(const Task<Config>& task, const Step& step, Vectors on, Shared& shared) {
    const auto a = task.operand(of_a), kept = task.operand(of_reflectors + step.on_adjoint);
    const int k = step.k, rows = step.x.columns;
    // Another block may still be storing the last step's columns, so they come from v and y.
    const auto start = [&](int i) {
      const T entry = step.on_adjoint ? conjugate(a(i, k)) : a(k, i);
      if (step.earlier == 0) return entry;
      const T last = hermitian ? add_product(on.y[i], on.v[i], conjugate(on.y[k])) : on.y[i];
      return add(entry, negate(last));
    };
    combine(
        on.z, k, rows, start, step.earlier - per_step, [&](int l) { return &step.x(l, 0); },
        [&](int l) { return conjugate(step.column_of_y(l)[k]); });
    const T head = choose(step.first < rows, on.z[step.first], T{});
    int bits = 0;
    Block::each(step.first + 1, rows, [&](int i) { bits = max(bits, exponent_bits(on.z[i])); });
    const Real factor = Scaling<Real>(shared.maximum.of(max(bits, exponent_bits(head)))).factor;
    Real tail = Reflector<T>::least_tail(bits);
    Block::each(step.first + 1, rows,
                [&](int i) { tail += squared_modulus(scale(on.z[i], factor)); });
    const auto reflector = Reflector<T>::of(head, Block::sum(tail, shared.sums), factor);
    Block::each(0, on.length, [&](int i) {
      const T entry =
          choose(i > step.first, reflector.entry(on.z[i]), from_real<T>(i == step.first));
      on.v[i] = choose(i < rows, entry, T{}), on.y[i] = T{};
      if (task.part != 0 || i >= padded(rows)) return;
      step.x(step.earlier, i) = on.v[i];
      if (kept.rows) kept(k, i) = on.v[i];
    });
    if (task.part == 0 && Block::rank() == 0) {
      const auto band = task.template operand<Real>(of_band);
      if (hermitian) band(0, 2 * k) = real_part(on.z[k]);
      band(0, k + step.first) = reflector.beta;
      task.operand(of_taus)(step.on_adjoint, k) = reflector.tau;
    }
    Block::sync();
    return reflector.tau;
  }

  // Leaves in y this block's terms of (A - X Y^H)^H v.
  static INLINE void multiply_by_vector(const Task<Config>& task, const Step& step, Vectors on,
                                        Shared& shared) {
    // The blocks take pairs of the panel's columns in turn. The first has those that it just
    // stored.
    const int parts = task.arguments.parts, rest = max(0, step.earlier - 2 * task.part);
    const int count = rest / (2 * parts) * 2 + min(2, rest % (2 * parts));
    const auto own = [&](int l) { return rest - 1 - l / 2 * 2 * parts - l % 2; };
#pragma unroll 1
    for (int l = Block::warp_index(); l < count; l += block::warps()) {
      const T sum = project(&step.x(own(l), 0), on.v, step.first, step.x.columns);
      if (warp::lane() == 0) shared.projections[l] = sum;
    }
    if (step.on_adjoint) {
      read_matrix<false, true>(task, step, on, shared);
    } else {
      read_matrix<true, hermitian>(task, step, on, shared);
    }
    Block::sync();
    const auto start = [&](int i) {
      return hermitian ? add(on.y[i], on.z[i]) : step.on_adjoint ? on.z[i] : on.y[i];
    };
    combine(
        on.y, step.k + 1, step.y.columns, start, count,
        [&](int l) { return step.column_of_y(own(l)); },
        [&](int l) { return shared.projections[l]; });
  }

  // Adds A^H v to y if `Adjoint`, and sets z to A v if `Plain`, for this block's columns of A. It
  // goes down the rows in strips, and each warp keeps to its columns. If those are too few for
  // all the warps, several teams of them take a strip each.
  template <bool Adjoint, bool Plain>
  static INLINE void read_matrix(const Task<Config>& task, const Step& step, Vectors on,
                                 Shared& shared) {
    constexpr int height = 32 * width;
    const auto a = task.operand(of_a);
    const int lane = warp::lane(), parts = task.arguments.parts;
    const int warps = max(1, min(block::warps(), ceil_div(a.rows - step.k - 1, depth * parts)));
    const int teams = block::warps() / warps, team = Block::warp_index() / warps;
    const auto column_of = [&](int warp) {
      return step.k + 1 + depth * (warp * parts + task.part);
    };
    const int first = column_of(Block::warp_index() - team * warps);
    T of_team{};
    int half = 0;  // Rounds use the halves of the workspace in turn, so each needs one barrier.
#pragma unroll 1
    for (int start = aligned(step.first); start < a.columns; start += teams * height, half ^= 1) {
      const int top = start + team * height, i = top + width * lane;
      const int end = team >= teams || top >= a.columns ? 0
                      : hermitian                       ? min(a.rows, top + height)
                                                        : a.rows;
      const int own_end = i >= a.columns ? 0 : hermitian ? min(a.rows, i + width) : a.rows;
      const Piece v = piece_at(on.v + (i < a.columns ? i : 0));
      Piece plain{};
#pragma unroll 1
      for (int j = first; j < end; j += depth * warps * parts) {
        Piece x[depth] = {};
        T adjoint[depth] = {};
#pragma unroll
        for (int d = 0; d < depth; ++d) {
          if (j + d < own_end) x[d] = piece_at(&a(j + d, i));
        }
        if (hermitian && j + depth > top) {  // Both products include the diagonal.
#pragma unroll
          for (int f = 0; f < depth * width; ++f) {
            T& entry = x[f / width].at[f % width];
            if (j - i == f % width - f / width) entry = scale(entry, Real(0.5));
          }
        }
#pragma unroll
        for (int f = 0; f < depth * width; ++f) {
          const int d = f / width, e = f % width;
          if (Adjoint) adjoint[d] = add_product(adjoint[d], conjugate(x[d].at[e]), v.at[e]);
          if (Plain) plain.at[e] = add_product(plain.at[e], x[d].at[e], on.v[j + d]);
        }
        if constexpr (Adjoint) {
          const T sum = sum_each(adjoint);
          of_team = add(of_team, sum);
          if (teams == 1 && lane % 4 == 0) on.y[j + lane / 4] = add(on.y[j + lane / 4], sum);
        }
      }
      if constexpr (Plain) {
        T* of_warps = reinterpret_cast<T*>(task.workspace) + half * block::warps() * height;
        reinterpret_cast<Piece*>(of_warps)[Block::rank()] = plain;
        Block::sync();
        Block::each(0, min(teams * height, a.columns - start), [&](int r) {
          on.z[start + r] =
              sum_of(of_warps + r / height * warps * height + r % height, warps, height);
        });
      }
    }
    if (!Adjoint || teams == 1) return;
    if (lane % 4 == 0) shared.of_teams[Block::rank() / 4] = of_team;
    Block::sync();
    Block::each(0, warps * depth, [&](int r) {
      const int j = column_of(r / depth) + r % depth;
      if (j < a.rows) on.y[j] = sum_of(shared.of_teams + r, teams, warps * depth);
    });
  }
};

}  // namespace xla_linalg::grid
