// The interpreter of fused programs.
#include "fused/arithmetic.hpp"
#include "fused/calls.hpp"
#include "fused/chains.hpp"
#include "fused/contractions.hpp"
#include "fused/definite.hpp"
#include "fused/definite_inverse.hpp"
#include "fused/hermitian.hpp"
#include "fused/indexing.hpp"
#include "fused/memory.hpp"
#include "fused/permutation.hpp"
#include "fused/runner.hpp"
#include "fused/sorting.hpp"

namespace xla_linalg::fused {

template <class T>
Function elementary(std::string_view name);  // in fused_functions.cpp

using Finder = Function (*)(std::string_view);

template <Finder... Finders>
Function first_of(std::string_view name) {
  for (Finder finder : {Finders...}) {
    if (const Function found = finder(name)) return found;
  }
  return nullptr;
}

template <class T>
Function routines(std::string_view name) {
  return name == "call" ? call<T> : nullptr;
}

template <class E>
Function sums(std::string_view name) {
  return name == "sum_over_batch" ? sum_over_batch<E> : nullptr;
}

template <class E>
Function only_of_reals(std::string_view name) {
  static const Named table[] = {
      {"take", take<E>},
      {"permute", permute<E>},
      {"chain", chain<E>},
      {"factor_definite", factor_definite<E>},
      {"invert_definite", invert_definite<E>},
  };
  return find(table, name);
}

template <class E>
Function only_of_complex(std::string_view name) {
  return name == "factor_definite" ? factor_hermitian<E> : nullptr;
}

template <class Key>
Function sorts(std::string_view name) {
  return name == "exchange" ? exchange<Key> : nullptr;
}

template <class E, class T = Pack<E>>
constexpr Finder of_reals =
    first_of<real_arithmetic<T>, elementary<T>, conversions<E>, moves<E, E>, contractions<E>,
             only_of_reals<E>, routines<T>, sums<E>, sorts<E>>;

template <class E, class T = Complex<Pack<E>>>
constexpr Finder of_complex =
    first_of<complex_arithmetic<T>, elementary<T>, only_of_complex<E>, routines<T>>;

template <class T>
constexpr Finder of_integers = first_of<any_integers, ordered_integers<T>, conversions<T>,
                                        moves<Index, Index>, sums<Unsigned>, sorts<T>>;

constexpr std::pair<std::string_view, Finder> finders[] = {
    {"float32", of_reals<float>},
    {"float64", of_reals<double>},
    {"complex64", of_complex<float>},
    {"complex128", of_complex<double>},
    {"int64", of_integers<Index>},
    {"uint64", of_integers<Unsigned>},
    {"bool", first_of<logic, moves<bool, int>>},
    {"int8", moves<signed char, Index>},
    {"int16", moves<short, Index>},
    {"int32", moves<int, Index>},
    {"uint8", moves<unsigned char, Index>},
    {"uint16", moves<unsigned short, Index>},
    {"uint32", moves<unsigned, Index>},
};

// Returns null if there is none.
EXPORTED Function find_instruction(const char* name, const char* dtype) {
  for (const auto& [own, finder] : finders) {
    if (own == dtype) return finder(name);
  }
  return nullptr;
}

EXPORTED int run_program(const Program* program, int threads, const char* words) try {
  return Runner(*program, reinterpret_cast<const Index*>(words)).run(threads);
} catch (const std::bad_alloc&) {
  return out_of_memory;
}

}  // namespace xla_linalg::fused
