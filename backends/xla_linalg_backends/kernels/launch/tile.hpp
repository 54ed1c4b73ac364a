// A warp's matrices in shared memory, between coalesced global accesses and the lanes' registers.
#pragma once

#include "batch.hpp"
#include "../fragment.hpp"

namespace xla_linalg {

template <class T, int Rows, int Columns, class Share>
struct Tile {
  using Team = typename Share::Team;
  static constexpr int width = chunk_width<T>(Columns);
  using Piece = Chunk<T, width>;
  static constexpr int row_chunks = Columns / width;
  static constexpr int matrix_chunks = Rows * row_chunks;

  // When each lane reads its own row, banks do not conflict if rows are an odd number of chunks
  // apart, and matrices an odd multiple of the group's size.
  static constexpr int row_pitch = Team::size == 1 ? row_chunks : row_chunks | 1;
  static constexpr int matrix_pitch =
      Team::size * sizeof(Piece) >= 128 ? Rows * row_pitch
                                        : (ceil_div(Rows * row_pitch, Team::size) | 1) * Team::size;

  Piece chunks[Share::capacity * matrix_pitch];

  INLINE Piece& chunk(int slot, int i, int c) {
    return chunks[slot * matrix_pitch + i * row_pitch + c];
  }

  INLINE T& operator()(int slot, int i, int j) {
    return chunk(slot, i, unsigned(j) / width).at[unsigned(j) % width];
  }

  INLINE void read_row(int slot, int i, T* row) {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      const Piece piece = chunk(slot, i, c);
#pragma unroll
      for (int e = 0; e < width; ++e) row[c * width + e] = piece.at[e];
    }
  }

  INLINE void write_row(int slot, int i, const T* row) {
#pragma unroll
    for (int c = 0; c < row_chunks; ++c) {
      Piece piece;
#pragma unroll
      for (int e = 0; e < width; ++e) piece.at[e] = row[c * width + e];
      chunk(slot, i, c) = piece;
    }
  }

  // The tile may be read after warp::finish_copies().
  template <class Access, class Arguments>
  INLINE void start_load(const Arguments& arguments, int input, const Share& share) {
    if constexpr (Access::order == Order::dense) {
      const Piece* source =
          static_cast<const Piece*>(arguments.inputs[input]) + share.first * matrix_chunks;
      for_each_chunk(share, [&](Piece& piece, int flat) { warp::start_copy(piece, source[flat]); });
    } else {
#pragma unroll
      for (int round = 0; round < Share::rounds; ++round) {
        if (!share.has(round)) continue;
        gather(Share::slot(round), input_matrix<Access>(arguments, input, share.matrix(round)));
      }
    }
  }

  // Waits for every lane's writes, then copies the tile to a C-contiguous output.
  INLINE void store(void* output, const Share& share) {
    warp::sync();
    Piece* target = static_cast<Piece*>(output) + share.first * matrix_chunks;
    for_each_chunk(share, [&](Piece& piece, int flat) { target[flat] = piece; });
  }

 private:
  template <class Visit>
  INLINE void for_each_chunk(const Share& share, Visit visit) {
    constexpr int passes = ceil_div(Share::capacity * matrix_chunks, 32);
    const unsigned end = share.count * matrix_chunks;
#pragma unroll
    for (int pass = 0; pass < passes; ++pass) {
      const unsigned flat = pass * 32 + warp::lane();
      const unsigned padding = flat / row_chunks * (row_pitch - row_chunks) +
                               flat / matrix_chunks * (matrix_pitch - Rows * row_pitch);
      if (flat < end) visit(chunks[flat + padding], flat);
    }
  }

  template <class Access>
  INLINE void gather(int slot, const GlobalMatrix<Access>& matrix) {
    constexpr bool by_rows = Access::order == Order::by_rows;
    constexpr int passes = ceil_div(Rows * Columns, Team::size);
#pragma unroll 16
    for (int pass = 0; pass < passes; ++pass) {
      const unsigned flat = Team::global_index(pass);
      const int i = by_rows ? flat / Columns : flat % Rows;
      const int j = by_rows ? flat % Columns : flat / Rows;
      if (flat < Rows * Columns) (*this)(slot, i, j) = matrix(i, j);
    }
  }
};

}  // namespace xla_linalg
