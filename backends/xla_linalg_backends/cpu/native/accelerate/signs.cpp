// Gives eigenvectors and singular vectors their signs, in place.
// xla_linalg/_accelerate/_signs.py states the rule, and has it in array operations too.

#include "signs.hpp"

#include <cmath>
#include <complex>
#include <cstdint>
#include <utility>
#include <vector>

namespace {

// DLPack's DLTensor. Strides are in entries, and may be absent for C order.
struct Tensor {
  static constexpr int cpu = 1, real = 2, complex = 5;

  char* data;
  std::int32_t device_type, device_index, rank;
  std::uint8_t code, bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;
  std::uint64_t offset;

  Index stride(int axis) const {
    if (strides) return strides[axis];
    Index product = 1;
    while (++axis < rank) product *= shape[axis];
    return product;
  }
};

// Unlike the standard's product, it spends no time on infinities.
template <class Real>
INLINE std::complex<Real> times(std::complex<Real> x, std::complex<Real> y) {
  return {x.real() * y.real() - x.imag() * y.imag(), x.real() * y.imag() + x.imag() * y.real()};
}

template <class Real>
INLINE Real times(Real x, Real y) {
  return x * y;
}

// Returns the number of modulus 1 that makes `sum` positive, and its inverse.
template <class Real>
INLINE std::pair<Real, Real> phases(Real sum) {
  const Real sign = std::copysign(Real(1), sum);
  return {sign, sign};
}

template <class Real>
INLINE std::pair<std::complex<Real>, std::complex<Real>> phases(std::complex<Real> sum) {
  const Real modulus = std::sqrt(sum.real() * sum.real() + sum.imag() * sum.imag());
  const std::complex<Real> phase = modulus > 0 ? sum / modulus : 1;
  return {std::conj(phase), phase};
}

// The rows or the columns of a matrix.
template <class T>
struct Vectors {
  T* data = nullptr;
  Index count = 0, length = 0, vector_stride = 0, entry_stride = 0;

  static Vectors of(const Tensor& x, int along, int across) {
    return {reinterpret_cast<T*>(x.data + x.offset), Index(x.shape[x.rank + across]),
            Index(x.shape[x.rank + along]), x.stride(x.rank + across), x.stride(x.rank + along)};
  }

  INLINE T weighted_sum(Index k, const double* weights) const {
    using Real = decltype(std::real(T{}));
    T sum = 0;
    const T* x = data + k * vector_stride;
    for (Index i = 0; i < length; ++i) sum += x[i * entry_stride] * Real(weights[i]);
    return sum;
  }

  INLINE void scale(Index k, T factor) const {
    T* x = data + k * vector_stride;
    for (Index i = 0; i < length; ++i) x[i * entry_stride] = times(x[i * entry_stride], factor);
  }
};

template <class T>
INLINE void turn_matrix(const Vectors<T>& first, const Vectors<T>& second, const double* weights) {
  for (Index k = 0; k < first.count; ++k) {
    const auto [factor, inverse] = phases(first.weighted_sum(k, weights));
    first.scale(k, factor);
    if (k < second.count) second.scale(k, inverse);
  }
  for (Index k = first.count; k < second.count; ++k) {
    second.scale(k, phases(second.weighted_sum(k, weights)).first);
  }
}

template <class T>
void turn_batch(const Tensor& u, const Tensor* vh, int axis, Vectors<T> columns, Vectors<T> rows,
                const double* weights) {
  const bool is_batch = axis < u.rank - 2;
  const Index u_stride = u.stride(axis), vh_stride = vh ? vh->stride(axis) : 0;
  for (Index i = 0; i < (is_batch ? u.shape[axis] : 1); ++i) {
    if (axis < u.rank - 3) {
      turn_batch(u, vh, axis + 1, columns, rows, weights);
    } else if (vh && rows.length <= columns.length) {
      turn_matrix(rows, columns, weights);
    } else {
      turn_matrix(columns, rows, weights);
    }
    columns.data += u_stride;
    rows.data += vh_stride;
  }
}

template <class T>
void turn(const Tensor& u, const Tensor* vh, int along = -1) {
  const auto columns = Vectors<T>::of(u, -2, -1);
  const auto rows = vh ? Vectors<T>::of(*vh, along, -3 - along) : Vectors<T>{};
  thread_local std::vector<double> weights;
  for (Index i = weights.size(); i < columns.length || i < rows.length; ++i) {
    weights.push_back(2 + std::cos(double(i) * i));
  }
  turn_batch(u, vh, 0, columns, rows, weights.data());
}

PyObject* call(PyObject*, PyObject* const* args, Index count, PyObject*) {
  return PyBool_FromLong(turn_vectors(args[0], count > 1 ? args[1] : nullptr, PTRDIFF_MAX));
}

}  // namespace

bool turn_vectors(PyObject* first, PyObject* second, Index most_entries, bool is_v) {
  const auto tensor = [](PyObject* capsule) {
    return static_cast<const Tensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  };
  const Tensor &u = *tensor(first), *vh = second ? tensor(second) : nullptr;
  if (u.device_type != Tensor::cpu || u.rank < 2 || (vh && vh->rank != u.rank)) return false;
  const int along = is_v ? -2 : -1;
  const Index rows = u.shape[u.rank - 2], columns = vh ? vh->shape[u.rank + along] : rows;
  if (rows * columns == 0 || rows * columns > most_entries) return true;
  if (u.code == Tensor::real && u.bits == 32) return turn<float>(u, vh, along), true;
  if (u.code == Tensor::real && u.bits == 64) return turn<double>(u, vh, along), true;
  if (is_v) return false;
  if (u.code == Tensor::complex && u.bits == 64) return turn<std::complex<float>>(u, vh), true;
  if (u.code == Tensor::complex && u.bits == 128) return turn<std::complex<double>>(u, vh), true;
  return false;
}

EXPORT_BUILTIN(turn_capsules, call)
