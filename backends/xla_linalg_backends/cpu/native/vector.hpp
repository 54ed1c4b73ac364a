// One SIMD register, and the few operations on it that differ between instruction sets.
#pragma once

#include <utility>

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace xla_linalg {

#if defined(__AVX512F__)
constexpr int vector_bytes = 64;
#elif defined(__AVX2__)
constexpr int vector_bytes = 32;
#else
constexpr int vector_bytes = 16;
#endif

template <class Element>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(vector_bytes)));
};

template <class Element>
using Vector = typename VectorOf<Element>::Type;

template <class Element>
constexpr int lanes_of = vector_bytes / sizeof(Element);

// To any address. GCC would split a memcpy into halves.
template <class Element>
INLINE void store_whole(Element* to, Vector<Element> x) {
  typedef Element Unaligned __attribute__((vector_size(vector_bytes), aligned(1), may_alias));
  *reinterpret_cast<Unaligned*>(to) = x;
}

// 16 bytes at any address, whatever they hold.
typedef float UnalignedWindow __attribute__((vector_size(16), aligned(1), may_alias));
INLINE UnalignedWindow& window_at(void* address) { return *static_cast<UnalignedWindow*>(address); }

// `join_windows` and `split_windows` keep the k-th 16 bytes of a register at `address(k)`.
#if defined(__AVX512F__)

INLINE __mmask16 bits_of(Vector<int> mask) { return _mm512_movepi32_mask(__m512i(mask)); }
INLINE bool any_set(Vector<int> mask) { return bits_of(mask) != 0; }
INLINE Vector<float> square_roots(Vector<float> x) { return _mm512_maskz_sqrt_ps(-1, x); }
INLINE Vector<double> square_roots(Vector<double> x) { return _mm512_maskz_sqrt_pd(-1, x); }

INLINE Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> c) {
  return _mm512_fmadd_ps(a, b, c);
}

INLINE Vector<double> multiply_add(Vector<double> a, Vector<double> b, Vector<double> c) {
  return _mm512_fmadd_pd(a, b, c);
}

template <class Address>
INLINE Vector<float> join_windows(Address address) {
  __m512 x = _mm512_castps128_ps512(window_at(address(0)));
  x = _mm512_insertf32x4(x, window_at(address(1)), 1);
  x = _mm512_insertf32x4(x, window_at(address(2)), 2);
  return _mm512_insertf32x4(x, window_at(address(3)), 3);
}

template <class Address>
INLINE void split_windows(Address address, Vector<float> x) {
  window_at(address(0)) = _mm512_maskz_extractf32x4_ps(-1, x, 0);
  window_at(address(1)) = _mm512_maskz_extractf32x4_ps(-1, x, 1);
  window_at(address(2)) = _mm512_maskz_extractf32x4_ps(-1, x, 2);
  window_at(address(3)) = _mm512_maskz_extractf32x4_ps(-1, x, 3);
}

#elif defined(__AVX2__)

INLINE bool any_set(Vector<int> mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }
INLINE Vector<float> square_roots(Vector<float> x) { return _mm256_sqrt_ps(x); }
INLINE Vector<double> square_roots(Vector<double> x) { return _mm256_sqrt_pd(x); }

INLINE Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> c) {
  return _mm256_fmadd_ps(a, b, c);
}

INLINE Vector<double> multiply_add(Vector<double> a, Vector<double> b, Vector<double> c) {
  return _mm256_fmadd_pd(a, b, c);
}

template <class Address>
INLINE Vector<float> join_windows(Address address) {
  return _mm256_insertf128_ps(_mm256_castps128_ps256(window_at(address(0))), window_at(address(1)),
                              1);
}

template <class Address>
INLINE void split_windows(Address address, Vector<float> x) {
  window_at(address(0)) = _mm256_castps256_ps128(x);
  window_at(address(1)) = _mm256_extractf128_ps(x, 1);
}

#else

template <class Address>
INLINE Vector<float> join_windows(Address address) {
  return window_at(address(0));
}

template <class Address>
INLINE void split_windows(Address address, Vector<float> x) {
  window_at(address(0)) = x;
}

#ifdef __aarch64__  // Every such processor has NEON, so these are its baseline.

INLINE bool any_set(Vector<int> mask) { return vmaxvq_u32(uint32x4_t(mask)) != 0; }
INLINE Vector<float> square_roots(Vector<float> x) { return vsqrtq_f32(x); }
INLINE Vector<double> square_roots(Vector<double> x) { return vsqrtq_f64(x); }

INLINE Vector<float> multiply_add(Vector<float> a, Vector<float> b, Vector<float> c) {
  return vfmaq_f32(c, a, b);
}

INLINE Vector<double> multiply_add(Vector<double> a, Vector<double> b, Vector<double> c) {
  return vfmaq_f64(c, a, b);
}

#else

INLINE bool any_set(Vector<int> mask) {
  return (Vector<long long>(mask)[0] | Vector<long long>(mask)[1]) != 0;
}

INLINE Vector<float> square_roots(Vector<float> x) {
  for (int lane = 0; lane < lanes_of<float>; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

INLINE Vector<double> square_roots(Vector<double> x) {
  return Vector<double>{__builtin_sqrt(x[0]), __builtin_sqrt(x[1])};
}

// The compiler fuses it where the processor can.
template <class V>
INLINE V multiply_add(V a, V b, V c) {
  return a * b + c;
}

#endif
#endif

// Makes the compiler hold `x` in a register. It cannot load it again, or fuse the step that made it
// with the next.
template <class V>
INLINE V in_register(V x) {
#if defined(__AVX2__)
  asm("" : "+v"(x));
#elif defined(__aarch64__)
  asm("" : "+w"(x));
#endif
  return x;
}

// Lane i of the result is lane `Pattern::source(i)` of a and b laid end to end.
template <class Pattern, class V, int... Lane>
INLINE V shuffle(V a, V b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(Lane)...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){Pattern::source(Lane)...});
#endif
}

template <class Pattern, class V>
INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, sizeof a / sizeof a[0]>());
}

}  // namespace xla_linalg
