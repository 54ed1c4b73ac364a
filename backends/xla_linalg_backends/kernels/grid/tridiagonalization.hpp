// Householder reduction of a Hermitian matrix that stays in the shared memory of its blocks.
//
// The arithmetic is that of block/spectral/tridiagonalization.hpp: one pass over both triangles
// makes the last step's update and finds the next product. The columns go in bundles to teams of
// warps. Each team has all the vectors in its registers, and finds each reflector for itself. So
// the teams exchange only the product and the next column, and a step needs one barrier among them.
#pragma once

#include "../scalar/chunk.hpp"
#include "../spectral/grading.hpp"
#include "../thread_warp/reflector.hpp"
#include "task.hpp"
#include "warp_sums.hpp"

namespace xla_linalg::grid {

// The operands hold columns as rows, as in reduction.hpp. A is the lower triangle that is left
// after number 0 steps, and the launch makes number 1 more. A team has number 2 warps, and a block
// has room for number 3 bundles. Its earlier ones stay in global memory. If blocks share the
// matrix, the two rows of products and the counter must be zero.
template <class Config>
struct Tridiagonalization : Kernel<Config, Tridiagonalization<Config>> {
  using T = typename Config::T;
  using Real = RealOf<T>;
  enum Operand { of_a, of_products, of_counter, of_band, of_taus, of_reflectors };
  static constexpr bool cooperates = true;
  static constexpr int width = widest_chunk<T>, slots = Config::slots, bundle = Config::bundle;
  static_assert(bundle % width == 0);
  using Piece = Chunk<T, width>;

  struct Shared {
    T heads[block::most_warps];
    Real sums[4][block::most_warps];  // Each sum of a step has a row, which spares barriers.
  };

  static INLINE void compute(Task<Config> task, Shared& shared) {
    Team team(task, shared);
    Vector v{}, w{};  // The matrix is the stored one less v w^H and w v^H.
    team.load();
    Vector next = team.stored_column(0);
#pragma unroll 1
    for (int k = 0; k < task.number(1); ++k) {
      const T tau = team.reflect(k, next);
      if (k + 1 == team.n) return;
      team.update_and_multiply(k, v, w, next);
      v = next, next = team.stored_column(k + 1);
      w = team.complete(k, v, tau, next);
    }
    team.store(task.number(1), v, w);
  }

 private:
  struct Vector {
    Piece at[slots];
  };

  // The conjugates of v and w in the rows of a bundle.
  struct alignas(16) Factors {
    T v[bundle], w[bundle];
  };

  struct Team {
    const Task<Config>& task;
    Shared& shared;
    Matrix<T> a;
    int n, pitch, parts, warps, teams, index, rank;
    int bundles, in_global;  // of this block
    // The slots count from the last row up, so that they fall idle one after another.
    int tops[slots], places[slots];  // a slot's first row, and the team's bundle that has it or -1
    T *stored, *products, *of_warps;
    Factors* factors;

    INLINE Team(const Task<Config>& task, Shared& shared)
        : task(task), shared(shared), a(task.operand(of_a)) {
      n = a.rows, pitch = ceil_div(n, bundle) * bundle, parts = task.arguments.parts;
      warps = task.number(2), teams = block::warps() / warps;
      // The shuffle tells the compiler that a warp never diverges over its bundles.
      index = Group<32>::broadcast(Block::warp_index() / warps, 0);
      rank = Block::rank() - 32 * warps * index;
      bundles = ceil_div(pitch / bundle - task.part, parts);
      in_global = max(0, bundles - task.number(3));
      char* free = task.workspace;
      stored = take<T>(free, task.number(3) * bundle * pitch);
      factors = take<Factors>(free, bundles);
      of_warps = take<T>(free, warps > 1 ? bundles * bundle * warps : 0);
      products = parts > 1 ? task.operand(of_products).entries : take<T>(free, 2 * pitch);
#pragma unroll
      for (int s = 0; s < slots; ++s) {
        tops[s] = (ceil_div(n, width) - 1 - 32 * warps * s - rank) * width;
        const int place = tops[s] / bundle / parts;
        const bool is_own = tops[s] / bundle % parts == task.part && place % teams == index;
        places[s] = tops[s] >= 0 && is_own ? place : -1;
      }
    }

    static INLINE Piece& piece_at(T* entry) { return *reinterpret_cast<Piece*>(entry); }
    INLINE int first_column(int place) const { return (place * parts + task.part) * bundle; }
    INLINE T* product(int k) const { return products + k % 2 * pitch; }

    // Whether a slot has rows from k on.
    INLINE bool reaches(int s, int k) const { return tops[s] + width > k; }

    INLINE T* column_in(int place, int d) const {
      return place < in_global ? &a(first_column(place) + d, 0)
                               : stored + ((place - in_global) * bundle + d) * pitch;
    }

    // Calls `visit(slot, e, row)` for this thread's entries of a vector. Some rows are negative.
    template <class Visit>
    INLINE void each_entry(Visit visit) const {
#pragma unroll
      for (int f = 0; f < slots * width; ++f) {
        visit(f / width, f % width, tops[f / width] + f % width);
      }
    }

    // Calls `visit(place, d, column, slot)` for this thread's pieces, from row and column k on.
    template <class Visit>
    INLINE void each_piece(int k, Visit visit) const {
#pragma unroll 1
      for (int place = index; place < bundles; place += teams) {
#pragma unroll 2
        for (int d = 0; d < bundle; ++d) {
          const int j = first_column(place) + d;
#pragma unroll
          for (int s = 0; s < slots; ++s) {
            if (j >= k && j < n && reaches(s, k)) visit(place, d, j, s);
          }
        }
      }
    }

    // Over a team, with a barrier for it. All the teams of a block must call this together.
    template <class Combine>
    INLINE Real reduce(Real value, int row, Combine combine) const {
      value = Group<32>::reduce(value, combine);
      if (warps == 1) return warp::sync(), value;
      if (warp::lane() == 0) shared.sums[row][Block::warp_index()] = value;
      block::sync();
      const int l = warp::lane() % block::most_warps;
      value = l < warps ? shared.sums[row][index * warps + l] : 0;
      return Group<block::most_warps>::reduce(value, combine);
    }

    INLINE Real sum(Real value, int row) const {
      return reduce(value, row, [](Real x, Real y) { return x + y; });
    }

    INLINE void wait_for_all(int barrier) const {
      task.wait_for_parts(task.template operand<int>(of_counter).entries, barrier);
    }

    INLINE void load() const {
      if (parts == 1) Block::each(0, 2 * pitch, [&](int i) { products[i] = T{}; });
      Block::each(0, bundles, [&](int place) { factors[place] = {}; });
      each_piece(0, [&](int place, int d, int j, int s) {
        Piece x;
#pragma unroll
        for (int e = 0; e < width; ++e) {
          const int i = tops[s] + e;
          x.at[e] = choose(i < n, hermitian_entry(a.transposed(), min(i, n - 1), j), T{});
        }
        T* column = column_in(place, d) + tops[s];
        if (place >= in_global) return void(piece_at(column) = x);
#pragma unroll
        for (int e = 0; e < width; ++e) {  // Other teams are reading the lower triangle.
          if (tops[s] + e < j) column[e] = x.at[e];
        }
      });
      wait_for_all(1);
    }

    INLINE Vector rows_from(int k, T* entries) const {
      Vector x{};
#pragma unroll
      for (int s = 0; s < slots; ++s) {
        if (reaches(s, k)) x.at[s] = piece_at(entries + tops[s]);
      }
      return x;
    }

    INLINE Vector stored_column(int k) const {
      return rows_from(k, parts > 1 ? &a(k, 0) : column_in(k / bundle, k % bundle));
    }

    // Turns column k into its reflector's vector, and returns tau.
    INLINE T reflect(int k, Vector& z) const {
      const int step = task.number(0) + k;
      const bool records = task.part == 0 && index == 0;
      const auto band = task.template operand<Real>(of_band);
      Real tail = 0;
      each_entry([&](int s, int e, int i) {
        T& entry = z.at[s].at[e];
        if (i == k && records) band(0, 2 * step) = real_part(entry);
        if (i == k + 1) shared.heads[index] = entry;
        entry = choose(i > k + 1, entry, T{});
        tail += squared_modulus(entry);
      });
      tail = sum(tail, 0);
      const T head = k + 1 < n ? shared.heads[index] : T{};
      Real factor = 1;
      if (tail < Real(0x1p-40)) {  // The matrix is normalized, so nothing can overflow.
        Real largest = 0;
        each_entry([&](int s, int e, int) { largest = max(largest, largest_part(z.at[s].at[e])); });
        const int bits =
            exponent_bits(reduce(largest, 1, [](Real x, Real y) { return max(x, y); }));
        factor = Scaling<Real>(max(bits, exponent_bits(head))).factor, tail = 0;
        each_entry(
            [&](int s, int e, int) { tail += squared_modulus(scale(z.at[s].at[e], factor)); });
        tail = sum(tail, 2) + Reflector<T>::least_tail(bits);
      }
      const auto reflector = Reflector<T>::of(head, tail, factor);
      each_entry([&](int s, int e, int i) {
        z.at[s].at[e] =
            choose(i == k + 1 && i < n, from_real<T>(1), reflector.entry(z.at[s].at[e]));
      });
      if (!records) return reflector.tau;
      if (rank == 0) band(0, 2 * step + 1) = reflector.beta;
      if (rank == 0) task.operand(of_taus)(0, step) = reflector.tau;
      if (const auto kept = task.operand(of_reflectors); kept.rows) {
#pragma unroll
        for (int s = 0; s < slots; ++s) {
          if (reaches(s, 0)) piece_at(&kept(step, task.number(0) + tops[s])) = z.at[s];
        }
#pragma unroll 1
        for (int i = width * rank; i < task.number(0); i += width * 32 * warps) {
          piece_at(&kept(step, i)) = {};
        }
      }
      return reflector.tau;
    }

    static INLINE void update(Piece& x, const Piece& v, const Piece& w, T of_v, T of_w) {
#pragma unroll
      for (int e = 0; e < width; ++e) {
        x.at[e] = subtract_product(subtract_product(x.at[e], v.at[e], of_w), w.at[e], of_v);
      }
    }

    // For the columns after k. It ends when all teams can read the product and column k + 1.
    INLINE void update_and_multiply(int k, const Vector& v, const Vector& w,
                                    const Vector& next) const {
      constexpr int lanes = 32 / bundle;  // that get each sum
#pragma unroll 1
      for (int place = index; place < bundles; place += teams) {
        const int j = first_column(place);
        if (j + bundle <= k + 1) continue;
        T sums[bundle] = {};
        const auto pass = [&](T* entries, int stride) {
#pragma unroll
          for (int s = 0; s < slots; ++s) {
            if (!reaches(s, k + 1)) continue;
            const auto is_live = [&](int d) { return unsigned(j + d - k - 1) < n - k - 1; };
            Piece x[bundle] = {};
#pragma unroll
            for (int d = 0; d < bundle; ++d) {
              if (is_live(d)) x[d] = piece_at(entries + (d * stride + tops[s]));
            }
            const Factors of_rows = factors[place];
#pragma unroll
            for (int d = 0; d < bundle; ++d) {
              update(x[d], v.at[s], w.at[s], of_rows.v[d], of_rows.w[d]);
              if (is_live(d)) piece_at(entries + (d * stride + tops[s])) = x[d];
#pragma unroll
              for (int e = 0; e < width; ++e) {
                sums[d] = add_product(sums[d], conjugate(x[d].at[e]), next.at[s].at[e]);
              }
            }
          }
        };
        if (place < in_global) {
          pass(&a(j, 0), a.down);
        } else {
          T* entries = stored + (place - in_global) * bundle * pitch;
          pass(entries, pitch);
#pragma unroll
          for (int s = 0; s < slots; ++s) {
            if (parts == 1 || j > k + 1 || !reaches(s, k + 1)) continue;
            piece_at(&a(k + 1, tops[s])) = piece_at(entries + ((k + 1 - j) * pitch + tops[s]));
          }
        }
        const T sum = sum_each(sums);
        if (const int d = warp::lane() / lanes; warp::lane() % lanes == 0) {
          if (warps == 1) product(k)[j + d] = sum;
          if (warps > 1) of_warps[(rank / 32 * bundles + place) * bundle + d] = sum;
        }
      }
      if (warps > 1) {
        block::sync();
        Block::each(0, bundles * bundle, [&](int l) {
          const int j = first_column(l / bundle) + l % bundle;
          if (j > k) product(k)[j] = sum_of(of_warps + l, warps, bundles * bundle);
        });
      }
      wait_for_all(k + 2);
    }

    // Returns the w of step k, and makes that step's update in column k + 1.
    INLINE Vector complete(int k, const Vector& v, T tau, Vector& column) const {
      Vector y = rows_from(k + 1, product(k));
      T corner = product(k)[k + 1];
      Real shift = 0;
      each_entry([&](int s, int e, int i) {
        T& entry = y.at[s].at[e];
        entry = choose(i > k, entry, T{});
        shift += real_part(multiply(conjugate(entry), v.at[s].at[e]));
      });
      shift = sum(shift, 3) * Real(-0.5) * squared_modulus(tau);
      corner = add(multiply(tau, corner), from_real<T>(shift));
      each_entry([&](int s, int e, int i) {
        T& entry = y.at[s].at[e];
        entry = add_scaled(multiply(tau, entry), v.at[s].at[e], shift);
        T& z = column.at[s].at[e];
        z = add(subtract_product(z, v.at[s].at[e], conjugate(corner)), negate(entry));
        if (places[s] < 0) return;
        factors[places[s]].v[unsigned(i) % bundle] = conjugate(v.at[s].at[e]);
        factors[places[s]].w[unsigned(i) % bundle] = conjugate(entry);
      });
      return y;
    }

    // Leaves the matrix after k steps for the next launch.
    INLINE void store(int k, const Vector& v, const Vector& w) const {
      block::sync();
      each_piece(k, [&](int place, int d, int j, int s) {
        Piece x = piece_at(column_in(place, d) + tops[s]);
        update(x, v.at[s], w.at[s], factors[place].v[d], factors[place].w[d]);
        piece_at(&a(j, tops[s])) = x;
      });
    }
  };
};

}  // namespace xla_linalg::grid
