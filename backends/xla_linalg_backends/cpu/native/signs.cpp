// Gives eigenvectors and singular vectors the signs that `accelerate` promises, in place.
// cpu/signs.py has the same structures.

#include <cmath>
#include <complex>
#include <cstdint>
#include <type_traits>

namespace {

using Index = std::int64_t;

// A batch of sets of vectors. Strides are in entries.
struct Vectors {
  Index count, length, matrix_stride, vector_stride, entry_stride;
  Index conjugated;  // Memory holds their conjugates.
};

// Vector k of `second` takes the conjugate of the factor of that of `first`, if there is one.
struct Job {
  Index matrices, by_real_part;
  Vectors first, second;
  const double* weights;
};

template <class T>
T conjugate_if(bool condition, T x) {
  if constexpr (!std::is_floating_point_v<T>) return condition ? std::conj(x) : x;
  return x;
}

// Returns the number of modulus 1 that makes a vector's weighted sum positive.
template <class T>
T phase(const Job& job, const Vectors& vectors, const T* x) {
  using Real = decltype(std::real(T{}));
  T sum = 0;
  for (Index i = 0; i < vectors.length; ++i) {
    sum += x[i * vectors.entry_stride] * Real(job.weights[i]);
  }
  if (std::is_floating_point_v<T> || job.by_real_part) return std::copysign(1, std::real(sum));
  const Real modulus = std::sqrt(std::norm(sum));
  return modulus > 0 ? conjugate_if(!vectors.conjugated, sum) / modulus : 1;
}

template <class T>
void scale(const Vectors& vectors, T* x, T factor) {
  factor = conjugate_if(vectors.conjugated, factor);
  for (Index i = 0; i < vectors.length; ++i) x[i * vectors.entry_stride] *= factor;
}

template <class T>
void fix_signs(const Job& job, T* first, T* second) {
  const Vectors a = job.first, b = job.second;
  for (Index matrix = 0; matrix < job.matrices; ++matrix) {
    for (Index k = 0; k < a.count; ++k) {
      T* x = first + matrix * a.matrix_stride + k * a.vector_stride;
      const T factor = phase(job, a, x);
      scale(a, x, factor);
      if (k >= b.count) continue;
      scale(b, second + matrix * b.matrix_stride + k * b.vector_stride, conjugate_if(true, factor));
    }
    for (Index k = a.count; k < b.count; ++k) {
      T* x = second + matrix * b.matrix_stride + k * b.vector_stride;
      scale(b, x, phase(job, b, x));
    }
  }
}

}  // namespace

#define DEFINE_ENTRY(name, T)                                                                     \
  extern "C" __attribute__((visibility("default"))) void fix_##name(const Job* job, T* a, T* b) { \
    fix_signs(*job, a, b);                                                                        \
  }

DEFINE_ENTRY(float32, float)
DEFINE_ENTRY(float64, double)
DEFINE_ENTRY(complex64, std::complex<float>)
DEFINE_ENTRY(complex128, std::complex<double>)
