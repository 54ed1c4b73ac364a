// The roots of the secular equation 1 + sum(weight / (pole - x)) = 0, in double precision.
#pragma once

#include "../group.hpp"
#include "../scalar/division.hpp"

namespace xla_linalg::grid {

// It lies at `place + nudge`. The nudge is far below a rounding error, and keeps equal poles apart.
struct alignas(16) Pole {
  double place, nudge, weight;
  double padding;  // It is named so that it is written, since a copy reads it.

  INLINE double minus(const Pole& other, double offset = 0) const {
    return (place - other.place) + ((nudge - other.nudge) - offset);
  }
};

// It is measured from the nearer pole, so that its distance from each has full relative accuracy.
struct Root {
  Pole origin;
  double offset, padding;

  INLINE double below(const Pole& pole) const { return pole.minus(origin, offset); }
  INLINE double value() const { return origin.place + (origin.nudge + offset); }
};

// The root above pole j, of `count` rising poles with positive weights. A step solves a model with
// only the two neighbouring poles, which has the same value and slopes: Li, "Solving secular
// equations stably and efficiently" (1993). Bisection takes over from a step that strays or is
// slow. It is collective, and a group without poles gets no root.
template <class Lanes>
INLINE Root secular_root(const Pole* poles, int count, int j, double tolerance) {
  constexpr int model_steps = 32, bisections = 64;
  const bool is_last = j == count - 1;
  bool done = count == 0;
  double gap = 0;
  Lanes::each(0, is_last * count, [&](int i) { gap += 4 * poles[i].weight; });
  gap = Lanes::sum(gap);
  if (!done && !is_last) gap = poles[j + 1].minus(poles[j]);
  Pole origin = done ? Pole{} : poles[j];
  double side = 1, distance = gap / 2, least = 0x1p-700, most = distance;
#pragma unroll 1
  for (int step = 0; step < model_steps + bisections && Lanes::any_in_lockstep(!done); ++step) {
    double value = Lanes::rank() == 0, size = value, slope_below = 0, slope_above = 0;
    Lanes::each(0, done ? 0 : count, [&](int i) {
      const double inverse = rough_reciprocal(poles[i].minus(origin, side * distance));
      const double term = poles[i].weight * inverse, slope = term * inverse;
      value += term, size += fabs(term);
      slope_below += i <= j ? slope : 0, slope_above += i <= j ? 0 : slope;
    });
    value = Lanes::sum(value), size = Lanes::sum(size);
    slope_below = Lanes::sum(slope_below), slope_above = Lanes::sum(slope_above);
    if (done) continue;
    if (step == 0 && value < 0 && !is_last) side = -1, origin = poles[j + 1];
    value *= side;
    (value < 0 ? least : most) = distance;
    // In units of the gap, the model is constant - near / x + far / (1 - x).
    const double unit = reciprocal(gap), rest = gap - distance;
    const double of_near = (side > 0 ? slope_below : slope_above) * distance;
    const double of_far = (side > 0 ? slope_above : slope_below) * rest;
    const double near = of_near * (distance * unit), far = of_far * (rest * unit);
    const double constant = value + of_near - of_far, b = constant + near + far;
    const double radical = sqrt(fma(b - 2 * near, b - 2 * near, 4 * near * far));
    const double next =
        gap * ((b > 0 ? 2 * near : b - radical) / (b > 0 ? b + radical : 2 * constant));
    if (fabs(value) <= tolerance * size || most - least <= 0x1p-51 * most) {
      if (fabs(next - distance) < 0x1p-20 * distance) distance = next;
      done = true;
      continue;
    }
    const bool trusted = step < model_steps && next > least && next < most;
    distance = trusted ? next : sqrt(least) * sqrt(most);
  }
  return {origin, side * distance};
}

}  // namespace xla_linalg::grid
