// The launch wrapper of generated kernels. Their `Program` computes one problem, and this alone
// knows the batch: it loads, stores, and sums over problems.
#pragma once

#include "shared_tile.hpp"

namespace xla_linalg {

// Where the entries of an operand lie.
enum class Spacing {
  dense,       // C-contiguous over the whole batch, and aligned
  contiguous,  // each problem's are C-contiguous and aligned, at any batch strides
  strided,     // any strides
  summed,      // an output that takes partial sums, for launch/batch_sum.hpp
};

// A step along it moves by `Step` entries in C order, and by `Pace` in the order of the strides.
template <int Extent, int Step, int Pace>
struct CoreAxis {
  static constexpr unsigned extent = Extent, step = Step, pace = Pace;
};

// Its strides start at `First` among a launch's: those of the batch axes, then those of `Axes`.
template <class T, int Size, Spacing Kind, bool Conjugated, bool Uniform, int First, class... Axes>
struct Operand {
  using Element = T;
  static constexpr int size = Size, first_stride = First;
  static constexpr Spacing spacing = Kind;
  static constexpr bool conjugated = Conjugated;
  static constexpr bool uniform = Uniform;  // all problems have the same entries

  // Neighbouring threads take neighbours in memory. This gives the n-th one's place in C order.
  static INLINE unsigned nth_in_memory([[maybe_unused]] unsigned n) {
    return (0 + ... + (n / Axes::pace % Axes::extent * Axes::step));
  }

  static INLINE Index offset([[maybe_unused]] unsigned place,
                             [[maybe_unused]] const Index* strides) {
    Index sum = 0;
    ((sum += Index(place / Axes::step % Axes::extent) * *strides++), ...);
    return sum;
  }
};

template <class T>
constexpr bool is_float = false;
template <>
constexpr bool is_float<float> = true;

template <int K>
struct Label {};

// Every field is eight bytes wide; cuda/fused/launch.py packs them in this order.
//
// The axes that all sums run over come last in the batch. A segment is the consecutive problems
// that differ only along those, and no partial sum crosses its end.
template <class Config>
struct FusedArguments {
  void* arrays[Config::inputs + Config::outputs];
  Index scalars[Config::scalar_words];
  Index tasks;  // blocks
  Index count;  // of problems
  Index segments, segment_length;
  Index segments_per_warp;  // more than one if they are short
  Index warps_per_segment;  // more than one if they are long
  Index span;               // the most problems of a warp
  Index extents[Config::batch_rank];
  Index strides[Config::strides];
};

// One problem for each group of a warp. Idle groups compute too, since collective calls need every
// lane. All but `active`, `input` and `scalar` are collective in the warp.
//
// `Config::operand(Label<K>)` describes input K, and `Config::result(Label<K>)` output K.
template <class Config>
struct FusedTask {
  using Lanes = Group<Config::lanes>;
  static constexpr int rank = Config::batch_rank;

  const FusedArguments<Config>& arguments;
  Index first;  // of the warp's consecutive problems
  int count;
  Index row;       // of the partial sum of the first segment
  bool continues;  // an earlier round has begun the partial sums
  Index position[rank];

  INLINE FusedTask(const FusedArguments<Config>& arguments, Index first, int count, Index row,
                   bool continues)
      : arguments(arguments), first(first), count(count), row(row), continues(continues) {
    Index rest = first + min(Lanes::index(), count - 1);
#pragma unroll
    for (int axis = rank - 1; axis > 0; --axis) {
      const Index outer = rest / arguments.extents[axis];
      position[axis] = rest - outer * arguments.extents[axis];
      rest = outer;
    }
    position[0] = rest;
  }

  INLINE bool active() const { return Lanes::index() < count; }

  template <int K, class T>
  INLINE T scalar() const {
    const Index* word = arguments.scalars + Config::scalar_word(Label<K>{});
    const auto* parts = reinterpret_cast<const RealOf<T>*>(word);
    if constexpr (is_complex<T>) {
      return {parts[0], parts[1]};
    } else {
      return parts[0];
    }
  }

  // Returns a function from a place in C order to this problem's entry in global memory.
  template <int K>
  INLINE auto input() const {
    using X = decltype(Config::operand(Label<K>{}));
    using T = typename X::Element;
    const T* data = input_data<K, T>() + own_offset<X>();
    if constexpr (X::spacing != Spacing::strided && Lanes::size == 1) {  // so that loads merge
      constexpr int bytes = chunk_width<T>(X::size) * sizeof(T);
      data = static_cast<const T*>(__builtin_assume_aligned(data, bytes));
    }
    constexpr bool in_chunks = Lanes::size == 1 && X::size > 256 && X::size % 4 == 0 && is_float<T>;
    // Adding a zero that the optimiser cannot see keeps so many loads within a loop over rounds.
    if constexpr (in_chunks) data += warp::opaque_lane() / 32;
    const Index* strides = core_strides<X>();
    return [=](int place) -> T {
      if constexpr (X::spacing == Spacing::strided) {
        return read<X>(data[X::offset(place, strides)]);
      } else if constexpr (in_chunks) {
        return read_one_of_four(data + place / 4 * 4, place % 4);
      } else {
        return data[place];
      }
    };
  }

  // The same for writing. The warp has a single problem, and the output is too large for a tile.
  template <int K>
  INLINE auto output() const {
    using Y = decltype(Config::result(Label<K>{}));
    using T = typename Y::Element;
    static_assert(Y::spacing == Spacing::dense && Lanes::per_warp == 1);
    T* data = output_data<K, T>() + own_offset<Y>();
    return [=](int place) -> T& { return data[place]; };
  }

  // The tile is complete after warp::finish_copies().
  template <int K, class Tile>
  INLINE void start_load(Tile& tile) const {
    using X = decltype(Config::operand(Label<K>{}));
    auto* data = input_data<K, typename X::Element>();
    if constexpr (X::spacing == Spacing::dense && sizeof(*data) >= 4) {
      tile.start_dense_load(data, first, count);
    } else {
      each_unit<X, false>(tile, data, [](auto& here, const auto& there) {
        if constexpr (X::conjugated || sizeof here < 4) {
          here = read<X>(there);
        } else {
          warp::start_copy<X::uniform>(here, there);
        }
      });
    }
  }

  // The groups have written the tile, and passed a barrier.
  template <int K, class Tile>
  INLINE void store(Tile& tile) const {
    using Y = decltype(Config::result(Label<K>{}));
    auto* data = output_data<K, typename Y::Element>();
    if constexpr (Y::spacing == Spacing::summed) {
      sum_tile<Y>(tile, data);
    } else if constexpr (Y::spacing == Spacing::dense) {
      tile.store(data, first, count, 0);
    } else {
      each_unit<Y, true>(tile, data, [](const auto& here, auto& there) { there = here; });
    }
  }

  // For a summed output that is U^T V, or if `Transposed` V^T U. The tile has [U, V], of `Depth`
  // rows, and U has M columns. Each lane sums some columns of U^T V over the problems of a segment.
  template <int K, int Depth, int M, bool Transposed, class Tile>
  INLINE void store_product(Tile& tile) const {
    using Y = decltype(Config::result(Label<K>{}));
    using T = typename Y::Element;
    static_assert(Y::spacing == Spacing::summed);
    constexpr unsigned n = Y::size / M;
    const int length = problems_per_sum(), columns = count / length * n;
#pragma unroll 1
    for (unsigned column = warp::lane(); column < columns; column += 32) {
      const unsigned segment = column / n, j = column % n;
      T sums[M] = {};
#pragma unroll 2
      for (unsigned term = 0; term < length * Depth; ++term) {
        const auto factors = tile[segment * length + term / Depth];
        const T v = factors(term % Depth, M + j);
#pragma unroll
        for (int i = 0; i < M; ++i) sums[i] = add_product(sums[i], factors(term % Depth, i), v);
      }
      T* partials = output_data<K, T>() + (row + segment) * Y::size + j * (Transposed ? M : 1);
#pragma unroll
      for (int i = 0; i < M; ++i) accumulate(partials[i * (Transposed ? 1 : n)], sums[i]);
    }
  }

  // For an output of one entry, which every lane of a group has.
  template <int K, class Value>
  INLINE void store_scalar(Value value) const {
    using Y = decltype(Config::result(Label<K>{}));
    using T = typename Y::Element;
    T* data = output_data<K, T>();
    if constexpr (Y::spacing == Spacing::summed) {
      sum_scalars(T(value), data);
    } else if (active() && Lanes::rank() == 0 && writes<Y>()) {
      data[own_offset<Y>()] = value;
    }
  }

 private:
  template <int K, class T>
  INLINE T* input_data() const {
    return static_cast<T*>(arguments.arrays[K]);
  }

  template <int K, class T>
  INLINE T* output_data() const {
    return static_cast<T*>(arguments.arrays[Config::inputs + K]);
  }

  template <class X, class T>
  static INLINE T read(T value) {
    if constexpr (X::conjugated) value = conjugate(value);
    return value;
  }

  template <class X>
  INLINE const Index* core_strides() const {
    return arguments.strides + X::first_stride + rank;
  }

  // Where this group's entries start. An idle group has those of the last problem.
  template <class X>
  INLINE Index own_offset() const {
    if constexpr (X::spacing == Spacing::dense) {
      return (first + min(Lanes::index(), count - 1)) * X::size;
    }
    Index offset = 0;
    if constexpr (X::spacing != Spacing::dense && !X::uniform) {
#pragma unroll
      for (int axis = 0; axis < rank; ++axis)
        offset += position[axis] * arguments.strides[X::first_stride + axis];
    }
    return offset;
  }

  // Of the problems that share an output, the first writes it.
  template <class Y>
  INLINE bool writes() const {
    bool is_first = true;
    if constexpr (Y::spacing != Spacing::dense) {
#pragma unroll
      for (int axis = 0; axis < rank; ++axis)
        is_first &= position[axis] == 0 || arguments.strides[Y::first_stride + axis] != 0;
    }
    return is_first;
  }

  // Pairs a tile's entries with an operand's, in chunks if it is contiguous. The whole warp works
  // through one problem after another, so that its accesses coalesce.
  template <class X, bool Storing, class Tile, class T, class Visit>
  INLINE void each_unit(Tile& tile, T* data, Visit visit) const {
    using Matrix = typename Tile::Matrix;
    constexpr bool in_chunks = X::spacing != Spacing::strided;
    constexpr unsigned units = in_chunks ? Tile::matrix_chunks : X::size;
    constexpr unsigned across = in_chunks ? Matrix::row_chunks : Matrix::row_chunks * Matrix::width;
    const Index own = Storing && !writes<X>() ? -1 : own_offset<X>();
#pragma unroll 4
    for (unsigned pass = 0; pass < Lanes::per_warp * units; pass += 32) {
      const unsigned slot = (pass + warp::lane()) / units, unit = (pass + warp::lane()) % units;
      Index offset = own;
      if constexpr (Lanes::per_warp > 1 && (Storing || !X::uniform))
        offset = warp::shuffle<32>(own, slot * Lanes::size);
      if (slot >= count || (Storing && offset < 0)) continue;
      if constexpr (in_chunks) {
        visit(tile[slot].chunk(unit / across, unit % across),
              reinterpret_cast<typename Tile::Piece*>(data + offset)[unit]);
      } else {
        const unsigned place = X::nth_in_memory(unit);
        visit(tile[slot](place / across, place % across),
              data[offset + X::offset(place, core_strides<X>())]);
      }
    }
  }

  INLINE int problems_per_sum() const {
    return arguments.segment_length < count ? arguments.segment_length : count;
  }

  template <class T>
  INLINE void accumulate(T& partial, T sum) const {
    partial = continues ? add(partial, sum) : sum;
  }

  // Each lane sums some entries over the problems of a segment.
  template <class Y, class Tile, class T>
  INLINE void sum_tile(Tile& tile, T* partials) const {
    constexpr unsigned columns = Tile::Matrix::row_chunks * Tile::Matrix::width;
    const int length = problems_per_sum(), results = count / length * Y::size;
#pragma unroll 1
    for (unsigned result = warp::lane(); result < results; result += 32) {
      const unsigned start = result / Y::size * length, place = result % Y::size;
      T sum = tile[start](place / columns, place % columns);
#pragma unroll 4
      for (int k = 1; k < length; ++k)
        sum = add(sum, tile[start + k](place / columns, place % columns));
      accumulate(partials[row * Y::size + result], sum);
    }
  }

  // After each step a group has the sum of twice as many problems, from its own on.
  template <class T>
  INLINE void sum_scalars(T sum, T* partials) const {
    const int length = problems_per_sum();
    const int segment = Lanes::index() / length, place = Lanes::index() % length;
#pragma unroll
    for (int distance = 1; distance < Lanes::per_warp; distance *= 2) {
      const T later = Group<32>::broadcast(sum, warp::lane() + distance * Lanes::size);
      if (active() && place + distance < length) sum = add(sum, later);
    }
    if (active() && place == 0 && Lanes::rank() == 0) accumulate(partials[row + segment], sum);
  }
};

// Each warp has `Config::warp_bytes` of dynamic shared memory. The warps of a block work apart,
// unless several share a large problem. Those all compute, and store, its vectors and numbers.
template <class Config, class Program>
struct FusedKernel {
  using Arguments = FusedArguments<Config>;
  struct Shared {};
  static constexpr int sharing = Config::warps_per_problem;
  // The largest block. It limits no registers.
  static constexpr int resident_warps = sharing > 4 ? sharing : 4;
  static constexpr int per_warp = Group<Config::lanes>::per_warp;

  static_assert(sizeof(typename Program::Shared) == Config::warp_bytes);
  static_assert(sharing == 1 || !Config::sums);

  static INLINE void run(const Arguments& arguments, Shared&, char* memory, Index block_index) {
    // The shuffle tells the compiler that the index, and so each exit, is uniform in the warp.
    const int warp_in_block = warp::shuffle<32>(unsigned(block::thread()) / 32, 0);
    const Index index = sharing > 1 ? block_index : block_index * block::warps() + warp_in_block;
    auto& shared =
        *reinterpret_cast<typename Program::Shared*>(memory + warp_in_block * Config::warp_bytes);
    if constexpr (Config::sums) {
      run_rounds(arguments, shared, index);
    } else if (const Index first = index * per_warp; first < arguments.count) {
      const int count = least(arguments.count - first, per_warp);
      Program::compute(FusedTask<Config>(arguments, first, count, 0, false), shared);
    }
  }

 private:
  static INLINE Index least(Index a, Index b) { return a < b ? a : b; }

  // Neighbouring warps take different segments, whose entries may be neighbours in memory.
  static INLINE void run_rounds(const Arguments& arguments, typename Program::Shared& shared,
                                Index index) {
    const Index together = arguments.segments_per_warp, length = arguments.segment_length;
    const Index starts = (arguments.segments + together - 1) / together;
    const Index piece = index / starts, segment = index % starts * together;
    if (piece >= arguments.warps_per_segment) return;
    const Index begin = segment * length + piece * arguments.span;
    const Index end = least(segment + together, arguments.segments) * length;
    const int total = least(end - begin, arguments.span);
    const Index row = segment * arguments.warps_per_segment + piece;
#pragma unroll 1
    for (int done = 0; done < total; done += per_warp) {
      const int count = min(total - done, per_warp);
      Program::compute(FusedTask<Config>(arguments, begin + done, count, row, done > 0), shared);
      warp::sync();
      forget_memory();
    }
  }
};

}  // namespace xla_linalg
