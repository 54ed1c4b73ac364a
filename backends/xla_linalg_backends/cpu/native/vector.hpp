// One SIMD register, and the few operations on it that differ between instruction sets.
#pragma once

#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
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

// The functions that end in `_where` touch only the lanes whose mask is set.
#if defined(__AVX512F__)

constexpr bool has_masked_moves = true;

INLINE __mmask16 bits_of(Vector<int> mask) { return _mm512_movepi32_mask(__m512i(mask)); }
INLINE bool any_set(Vector<int> mask) { return bits_of(mask) != 0; }
INLINE Vector<float> square_roots(Vector<float> x) { return _mm512_maskz_sqrt_ps(-1, x); }
INLINE Vector<double> square_roots(Vector<double> x) { return _mm512_maskz_sqrt_pd(-1, x); }

INLINE Vector<int> load_where(Vector<int> mask, const void* from) {
  return Vector<int>(_mm512_maskz_loadu_epi32(bits_of(mask), from));
}

INLINE void store_where(Vector<int> mask, void* to, Vector<int> x) {
  _mm512_mask_storeu_epi32(to, bits_of(mask), __m512i(x));
}

#elif defined(__AVX2__)

constexpr bool has_masked_moves = true;

INLINE bool any_set(Vector<int> mask) { return _mm256_movemask_ps(__m256(mask)) != 0; }
INLINE Vector<float> square_roots(Vector<float> x) { return _mm256_sqrt_ps(x); }
INLINE Vector<double> square_roots(Vector<double> x) { return _mm256_sqrt_pd(x); }

INLINE Vector<int> load_where(Vector<int> mask, const void* from) {
  return Vector<int>(_mm256_maskload_epi32(static_cast<const int*>(from), __m256i(mask)));
}

INLINE void store_where(Vector<int> mask, void* to, Vector<int> x) {
  _mm256_maskstore_epi32(static_cast<int*>(to), __m256i(mask), __m256i(x));
}

#else

constexpr bool has_masked_moves = false;  // So the `_where` functions get only full masks.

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

INLINE Vector<int> load_where(Vector<int> mask, const void* from) {
  __builtin_memcpy(&mask, from, vector_bytes);
  return mask;
}

INLINE void store_where(Vector<int>, void* to, Vector<int> x) {
  __builtin_memcpy(to, &x, vector_bytes);
}

#endif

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
