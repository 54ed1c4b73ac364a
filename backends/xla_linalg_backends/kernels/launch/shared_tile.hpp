// A warp's matrices in shared memory, between coalesced global accesses and the lanes' registers.
#pragma once

#include "../fragment.hpp"
#include "batch.hpp"

namespace xla_linalg {

// Each group takes so many matrices, one after another. That keeps enough loads in flight when
// they are tiny.
template <class Config, class = void>
constexpr int rounds_of = 1;

template <class Config>
constexpr int rounds_of<Config, decltype(void(Config::rounds))> = Config::rounds;

template <class Config, int Rows, int Columns, class T = typename Config::T>
struct SharedTile {
  using Lanes = Group<Config::lanes>;
  using Matrix = SharedFragment<T, Rows, Columns, Lanes>;
  using Piece = typename Matrix::Piece;
  static constexpr int matrices = Lanes::per_warp * rounds_of<Config>;
  static constexpr int matrix_chunks = Rows * Matrix::row_chunks;

  static_assert(rounds_of<Config> == 1 || Lanes::size == 1);

  alignas(16) Piece chunks[matrices * Matrix::matrix_pitch];

  INLINE Matrix operator[](int slot) { return {chunks + slot * Matrix::matrix_pitch}; }

  // Takes `count` matrices of an input, from `first` on. They arrive by warp::finish_copies().
  template <class Access>
  INLINE void start_load(const LaunchArguments<Config>& arguments, int input, Index first,
                         int count) {
    if constexpr (Access::order == Order::dense) {
      start_dense_load(arguments.inputs[input], first, count);
    } else {
      Exactly<rounds_of<Config>>{}.each_from(0, [&](int round) {
        const int slot = round * Lanes::per_warp + Lanes::index();
        if (slot < count)
          gather((*this)[slot], input_matrix<Access>(arguments, input, first + slot));
      });
    }
  }

  // The same from a C-contiguous batch.
  INLINE void start_dense_load(const void* input, Index first, int count) {
    Piece* source = static_cast<Piece*>(const_cast<void*>(input));
    each_chunk<matrices>(source + first * matrix_chunks, 0, count,
                         [](auto* here, auto* there) { warp::start_copy(*here, *there); });
  }

  // Copies one round's matrices to a C-contiguous output, to which slot 0 would go at `first`.
  INLINE void store(void* output, Index first, int count, int round) {
    each_chunk<Lanes::per_warp>(static_cast<Piece*>(output) + first * matrix_chunks,
                                round * Lanes::per_warp, count,
                                [](auto* here, auto* there) { *there = *here; });
  }

 private:
  static constexpr int row_padding = Matrix::row_pitch - Matrix::row_chunks;
  static constexpr int matrix_padding = Matrix::matrix_pitch - Rows * Matrix::row_pitch;
  // Whether a lane's chunks lie at fixed distances from its first.
  static constexpr bool is_periodic =
      (row_padding == 0 || 32 % Matrix::row_chunks == 0) &&
      (matrix_padding == 0 || 32 % matrix_chunks == 0 || matrix_chunks % 32 == 0);

  // The place of the chunk that has this number in a C-contiguous batch.
  static constexpr unsigned padded(unsigned flat) {
    return flat + flat / Matrix::row_chunks * row_padding + flat / matrix_chunks * matrix_padding;
  }

  // Pairs the chunks of `Slots` slots from `begin` on with those of a batch, up to slot `count`.
  // Only a full warp's loop is unrolled. With no bound to test, a copy is one instruction, not ten.
  // A warp with one slot must do without the other loop, which would triple its time to compile.
  template <int Slots, class Visit>
  INLINE void each_chunk(Piece* batch, int begin, int count, Visit visit) {
    constexpr int total = Slots * matrix_chunks, joined = 16 / sizeof(Piece);
    // With no padding, the copies may cross the ends of rows.
    constexpr bool joins =
        Slots > 1 && joined > 1 && row_padding + matrix_padding == 0 && total % joined == 0;
    using Unit = Chunk<T, Matrix::width*(joins ? joined : 1)>;
    constexpr int step = sizeof(Unit) / sizeof(Piece);
    const unsigned start = begin * matrix_chunks, lane = warp::opaque_lane();
    if ((Slots == 1 || count >= begin + Slots) &&
        (!joins || reinterpret_cast<Index>(batch) % 16 == 0)) {
      Unit* units = reinterpret_cast<Unit*>(batch + start) + lane;
#pragma unroll
      for (int unit = 0; unit < total / step; unit += 32) {
        if (unit + 32 > total / step && unit + lane >= total / step) break;
        const unsigned flat = start + unit * step, own = lane * step;
        Piece* here =
            is_periodic ? chunks + padded(own) + padded(flat) : chunks + padded(flat + own);
        visit(reinterpret_cast<Unit*>(here), units + unit);
      }
    } else {
      const unsigned end = min(count, begin + Slots) * matrix_chunks;
#pragma unroll 1
      for (unsigned flat = start + lane; flat < end; flat += 32)
        visit(chunks + padded(flat), batch + flat);
    }
  }

  template <class Access>
  static INLINE void gather(Matrix target, const GlobalMatrix<Access>& source) {
    constexpr bool by_rows = Access::order == Order::by_rows;
#pragma unroll 16
    for (int pass = 0; pass < ceil_div(Rows * Columns, Lanes::size); ++pass) {
      const unsigned flat = Lanes::global_index(pass);
      const int i = by_rows ? flat / Columns : flat % Rows;
      const int j = by_rows ? flat % Columns : flat / Rows;
      if (flat < Rows * Columns) target(i, j) = source(i, j);
    }
  }
};

template <class Config>
using SquareTile = SharedTile<Config, Config::n, Config::n>;

}  // namespace xla_linalg
