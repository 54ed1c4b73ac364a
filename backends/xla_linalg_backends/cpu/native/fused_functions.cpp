// The instructions of fused programs that apply an elementary function.
#include "elementary/complex.hpp"
#include "fused/packwise.hpp"

namespace xla_linalg::xp {  // Here one spelling finds the functions of real and of complex packs.

using namespace fused;

template <class T>
Function of_any(std::string_view name) {
  static const Named table[] = {
      LONG_UNARY(sign), LONG_UNARY(exp),   LONG_UNARY(expm1), LONG_UNARY(log),   LONG_UNARY(log1p),
      LONG_UNARY(log2), LONG_UNARY(log10), LONG_UNARY(sin),   LONG_UNARY(cos),   LONG_UNARY(tan),
      LONG_UNARY(asin), LONG_UNARY(acos),  LONG_UNARY(atan),  LONG_UNARY(sinh),  LONG_UNARY(cosh),
      LONG_UNARY(tanh), LONG_UNARY(asinh), LONG_UNARY(acosh), LONG_UNARY(atanh), LONG_BINARY(pow),
  };
  return find(table, name);
}

template <class T>
Function of_its_kind(std::string_view name) {
  if constexpr (is_complex<T>) {
    static const Named table[] = {
        LONG_UNARY(abs),
        LONG_UNARY(sqrt),
        LONG_UNARY(reciprocal),
        LONG_BINARY(divide),
    };
    return find(table, name);
  } else {
    static const Named table[] = {
        LONG_UNARY(ceil),          LONG_UNARY(floor),      LONG_UNARY(trunc),
        LONG_UNARY(round),         LONG_UNARY(signbit),    LONG_UNARY(isfinite),
        LONG_UNARY(isinf),         LONG_UNARY(exp2),       LONG_UNARY(erf),
        LONG_UNARY(erfc),          LONG_BINARY(copysign),  LONG_BINARY(maximum),
        LONG_BINARY(minimum),      LONG_BINARY(hypot),     LONG_BINARY(atan2),
        LONG_BINARY(logaddexp),    LONG_BINARY(nextafter), LONG_BINARY(remainder),
        LONG_BINARY(floor_divide),
    };
    return find(table, name);
  }
}

}  // namespace xla_linalg::xp

namespace xla_linalg::fused {

template <class T>
Function elementary(std::string_view name) {
  const Function found = xp::of_any<T>(name);
  return found ? found : xp::of_its_kind<T>(name);
}

template Function elementary<Pack<float>>(std::string_view);
template Function elementary<Pack<double>>(std::string_view);
template Function elementary<Complex<Pack<float>>>(std::string_view);
template Function elementary<Complex<Pack<double>>>(std::string_view);

}  // namespace xla_linalg::fused
