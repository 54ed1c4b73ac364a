// Leaves the lanes that a vectorised formula does not cover to a scalar function.
#pragma once

#include "../pack.hpp"

namespace xla_linalg {

template <class E>
INLINE E lane_of(Pack<E> x, int lane) {
  return x.lanes[lane];
}

template <class E>
INLINE Complex<E> lane_of(Complex<Pack<E>> z, int lane) {
  return {z.re.lanes[lane], z.im.lanes[lane]};
}

template <class E>
INLINE void set_lane(Pack<E>& x, int lane, E value) {
  x.lanes[lane] = value;
}

template <class E>
INLINE void set_lane(Complex<Pack<E>>& z, int lane, Complex<E> value) {
  set_lane(z.re, lane, value.re);
  set_lane(z.im, lane, value.im);
}

template <class T, class Function, class... Arguments>
__attribute__((noinline, cold)) T lane_by_lane(Mask chosen, T result, Function function,
                                               Arguments... arguments) {
  using E = ElementOf<T>;
  for (int lane = 0; lane < lanes_of<E>; ++lane) {
    if (Ints(chosen.bits).get<E>(lane))
      set_lane(result, lane, function(lane_of(arguments, lane)...));
  }
  return result;
}

// `result` in the `ordinary` lanes, and function(arguments...) in the others. So a lane's value
// never depends on its neighbours.
template <class T, class Function, class... Arguments>
INLINE T or_else(Mask ordinary, T result, Function function, Arguments... arguments) {
  return any(!ordinary) ? lane_by_lane(!ordinary, result, function, arguments...) : result;
}

// The scalar function of that name in kernels/fused/.
#define SCALAR(name) [](auto... arguments) { return xp::name(arguments...); }

}  // namespace xla_linalg
