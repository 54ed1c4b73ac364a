// The elementwise loops that NumPy has no ufunc for, with the signature of those that it has.
#pragma once

#include "matrix.hpp"

namespace xla_linalg::lapack {

// The last array is the result. Strides count bytes.
using Loop = void (*)(char** arrays, const Index* count, const Index* strides, void* data);

template <class T>
INLINE T& entry(char* array, Index bytes) {
  return *reinterpret_cast<T*>(array + bytes);
}

template <class From, class To>
void convert(char** arrays, const Index* count, const Index* strides, void*) {
  char *x = arrays[0], *y = arrays[1];
  const Index n = *count, from = strides[0], to = strides[1];
  if (from == sizeof(From) && to == sizeof(To)) {
    std::copy_n(&entry<From>(x, 0), n, &entry<To>(y, 0));
  } else if (from == 0 && to == sizeof(To)) {
    std::fill_n(&entry<To>(y, 0), n, entry<From>(x, 0));
  } else {
    for (Index i = 0; i < n; ++i) entry<To>(y, i * to) = entry<From>(x, i * from);
  }
}

// All are adjacent entries, but for those of the two choices that repeat one number.
template <class Word, bool XVaries, bool YVaries>
void choose_adjacent(char** arrays, Index n) {
  const auto* marks = &entry<std::uint8_t>(arrays[0], 0);
  const Word *x = &entry<Word>(arrays[1], 0), *y = &entry<Word>(arrays[2], 0);
  Word* __restrict result = &entry<Word>(arrays[3], 0);
  for (Index i = 0; i < n; ++i) {
    const Word kept = Word(marks[i] == 0) - 1;
    result[i] = (x[i * XVaries] & kept) | (y[i * YVaries] & ~kept);
  }
}

template <class Word>
void where(char** arrays, const Index* count, const Index* strides, void*) {
  const Index n = *count, size = sizeof(Word), x = strides[1], y = strides[2];
  if (strides[0] == 0) {
    const int k = *arrays[0] ? 1 : 2;
    char* chosen[] = {arrays[k], arrays[3]};
    const Index steps[] = {strides[k], strides[3]};
    return convert<Word, Word>(chosen, count, steps, nullptr);
  }
  if constexpr (std::is_integral_v<Word>) {
    if (strides[0] == 1 && strides[3] == size) {
      if (x == size && y == size) return choose_adjacent<Word, true, true>(arrays, n);
      if (x == size && y == 0) return choose_adjacent<Word, true, false>(arrays, n);
      if (x == 0 && y == size) return choose_adjacent<Word, false, true>(arrays, n);
    }
  }
  for (Index i = 0; i < n; ++i) {
    const int k = arrays[0][i * strides[0]] ? 1 : 2;
    entry<Word>(arrays[3], i * strides[3]) = entry<Word>(arrays[k], i * strides[k]);
  }
}

struct Axis {
  Index extent, stride;
};

// The first array is at the start of the axis that the second indexes. An index is clamped.
template <class Word>
void take(char** arrays, const Index* count, const Index* strides, void* data) {
  const auto [extent, stride] = *static_cast<Axis*>(data);
  for (Index i = 0, n = *count; i < n; ++i) {
    const Index k = std::clamp(entry<Index>(arrays[1], i * strides[1]), Index(0), extent - 1);
    entry<Word>(arrays[2], i * strides[2]) = entry<Word>(arrays[0], i * strides[0] + k * stride);
  }
}

// It copies a whole matrix from columns to rows. `data` has the number of rows and the stride.
template <class T>
void transpose(char** arrays, const Index* count, const Index*, void* data) {
  const auto [rows, stride] = *static_cast<Axis*>(data);
  copy(Matrix<T>{&entry<T>(arrays[0], 0), rows, *count, 1, stride / Index(sizeof(T))},
       Matrix<T>{&entry<T>(arrays[1], 0), rows, *count, *count, 1});
}

template <class From>
constexpr Loop conversions[] = {convert<From, int>, convert<From, Index>, convert<From, float>,
                                convert<From, double>};

using Wide = std::complex<double>;

// cpu/lapack/loops.py names their rows and columns.
constexpr const Loop* conversions_from[] = {conversions<int>, conversions<Index>,
                                            conversions<float>, conversions<double>,
                                            conversions<std::uint8_t>};
constexpr Loop moves[][4] = {
    {convert<char, char>, convert<int, int>, convert<Index, Index>, convert<Wide, Wide>},
    {where<std::uint8_t>, where<std::uint32_t>, where<std::uint64_t>, where<Wide>},
    {take<char>, take<int>, take<Index>, take<Wide>},
    {nullptr, transpose<float>, transpose<double>, transpose<Wide>}};

}  // namespace xla_linalg::lapack
