// A kernel's inputs and outputs, tied to the packs that it computes in.
#pragma once

#include <cstdlib>

#include "kernels/scalar/size.hpp"
#include "kernels/thread_warp/view.hpp"
#include "slots.hpp"
#include "tile.hpp"
#include "transfer.hpp"

namespace xla_linalg {

// One more than cpu/tuning.py's largest order: an odd row length spreads a column over the cache.
constexpr int any_order = at_most(97);

enum class Part { all, lower, upper, below, above };  // The last two omit the diagonal.

inline bool includes(Part part, int i, int j) {
  if (i == j) return part != Part::below && part != Part::above;
  if (i > j) return part != Part::upper && part != Part::above;
  return part != Part::lower && part != Part::below;
}

template <class T>
RealOf<T>* parts_of(T& x) {
  return reinterpret_cast<RealOf<T>*>(&x);
}

inline Index batch_offset(const Job& job, const Operand& operand, Index matrix) {
  Index offset = 0;
  for (Index axis = job.batch_rank - 1; axis > 0; --axis) {
    offset += matrix % job.extents[axis] * operand.batch_strides[axis];
    matrix /= job.extents[axis];
  }
  return offset + matrix * operand.batch_strides[0];
}

// How an operand appears in its view.
struct Reading {
  Part part = Part::all;  // of the view. The rest of it is left alone.
  bool transposed = false, conjugated = false;
  bool in_panels = false;  // The view's columns are a tile's share of the right-hand sides.
};

template <class T>
class Input {
  using Element = ElementOf<T>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

 public:
  SETUP Input(const Task& task, int position, View<T> view, Reading reading = {})
      : job_(task.job),
        operand_(job_.operands[position]),
        data_(static_cast<Element*>(task.inputs[position])),
        slots_(task.has_slots ? &task.input_slots[position] : nullptr) {
    Index down = operand_.row_stride, across = operand_.column_stride;
    if (reading.transposed) std::swap(down, across);
    panel_stride_ = reading.in_panels ? across : 0;
    const bool conjugated = is_complex<T> && reading.conjugated != bool(operand_.conjugated);
    const bool by_columns = std::abs(down) < std::abs(across);
    std::vector<Place<Element>> places(view.rows * view.columns * parts);
    auto place = places.begin();
    for (int outer = 0; outer < (by_columns ? view.columns : view.rows); ++outer) {
      for (int inner = 0; inner < (by_columns ? view.rows : view.columns); ++inner) {
        int i = by_columns ? inner : outer, j = by_columns ? outer : inner;
        if (down < 0) i = view.rows - 1 - i;
        if (across < 0) j = view.columns - 1 - j;
        const bool wanted = includes(reading.part, i, j);
        for (int part = 0; part < parts; ++part) {
          const Index offset = (i * down + j * across) * parts + part;
          *place++ = {offset, wanted ? parts_of(view(i, j)) + part : nullptr};
        }
        if (conjugated && wanted) negated_.push_back(parts_of(view(i, j)) + 1);
      }
    }
    slots_ ? slots_.assign(std::move(places)) : transfer_.assign(places);
  }

  SETUP ~Input() = default;

  ROUTINE void load(const TileOf<T>& tile) {
    const Index stride = operand_.batch_strides[0] * parts;
    if (slots_) {
      slots_.load();
    } else if (tile.is_plain() && job_.batch_rank == 1) {
      transfer_.load(EvenStarts<Element>{data_ + tile.first * stride, stride});
    } else {
      transfer_.load(locate(tile));
    }
    for (RealOf<T>* imaginary : negated_) *imaginary = -*imaginary;
  }

  // Loads nothing if a broadcast operand has the same matrices as in the last tile.
  INLINE bool load_if_new(const TileOf<T>& tile) {
    if (may_repeat_ && repeats(tile)) return false;
    load(tile);
    return true;
  }

 private:
  ROUTINE AnyStarts<Element> locate(const TileOf<T>& tile) const {
    AnyStarts<Element> starts;
    for (int lane = 0; lane < tile.lanes; ++lane) {
      const Index offset = batch_offset(job_, operand_, tile.matrix(lane));
      starts[lane] = data_ + (offset + tile.first_column(lane) * panel_stride_) * parts;
    }
    return starts;
  }

  ROUTINE bool repeats(const TileOf<T>& tile) {
    const AnyStarts<Element> starts = locate(tile);
    return std::exchange(last_starts_, starts) == starts;
  }

  const Job& job_;
  const Operand& operand_;
  Element* data_;
  Slots<Element> slots_;
  Index panel_stride_;
  bool may_repeat_ = job_.panels > 1 || operand_.batch_strides[job_.batch_rank - 1] == 0;
  AnyStarts<Element> last_starts_ = {};
  Transfer<Element> transfer_;
  std::vector<RealOf<T>*> negated_;
};

// A C-contiguous result. It has zeros outside the part that is read from the view.
template <class T>
class Output {
  using Element = ElementOf<T>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

 public:
  SETUP Output(const Task& task, int position, View<T> view, Reading reading = {})
      : data_(static_cast<Element*>(task.outputs[position])),
        slots_(task.has_slots ? &task.output_slots[position] : nullptr) {
    const Index columns = reading.in_panels ? task.job.nrhs : view.columns;
    const Index down = reading.transposed ? 1 : columns;
    const Index across = reading.transposed ? view.rows : 1;
    matrix_stride_ = view.rows * columns * parts;
    panel_stride_ = reading.in_panels ? across * parts : 0;
    std::vector<Place<Element>> places(view.rows * view.columns * parts);
    auto place = places.begin();
    for (int outer = 0; outer < (reading.transposed ? view.columns : view.rows); ++outer) {
      for (int inner = 0; inner < (reading.transposed ? view.rows : view.columns); ++inner) {
        const int i = reading.transposed ? inner : outer, j = reading.transposed ? outer : inner;
        T& entry = includes(reading.part, i, j) ? view(i, j) : zero_;
        for (int part = 0; part < parts; ++part) {
          *place++ = {(i * down + j * across) * parts + part, parts_of(entry) + part};
        }
      }
    }
    slots_ ? slots_.assign(std::move(places)) : transfer_.assign(places);
  }

  SETUP ~Output() = default;

  ROUTINE void store(const TileOf<T>& tile, Mask failed) {
    if (slots_) return slots_.store(failed);
    if (tile.is_plain()) {
      Element* first = data_ + tile.first * matrix_stride_;
      if (matrix_stride_ == 1) return transfer_.store_one_each(first, failed);
      return transfer_.store(EvenStarts<Element>{first, matrix_stride_}, failed);
    }
    AnyStarts<Element> starts;
    for (int lane = 0; lane < tile.lanes; ++lane) {
      starts[lane] =
          data_ + tile.matrix(lane) * matrix_stride_ + tile.first_column(lane) * panel_stride_;
    }
    transfer_.store(starts, failed);
  }

 private:
  Element* data_;
  Slots<Element> slots_;
  Index matrix_stride_, panel_stride_;
  Transfer<Element> transfer_;
  T zero_{};
};

// A matrix of packs that owns its memory, column by column.
template <class T>
class Matrix : public View<T> {
 public:
  SETUP Matrix(int rows, int columns) : View<T>{new T[rows * columns], rows, columns, 1, rows} {}
  Matrix(const Matrix&) = delete;
  SETUP ~Matrix() { delete[] this->entries; }
};

// Tells the compiler what it can know of a matrix's layout: all of it, if its order N is not 0.
template <int N, class T>
INLINE View<T> square_if(const Matrix<T>& x) {
  return {x.entries, N ? N : x.rows, N ? N : x.columns, 1, N ? N : x.rows};
}

}  // namespace xla_linalg
