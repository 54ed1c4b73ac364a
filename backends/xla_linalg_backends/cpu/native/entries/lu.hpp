// inv, det, slogdet, inv_slogdet, lu_factor and lu.
#pragma once

#include <optional>

#include "../factored.hpp"
#include "kernels/thread_warp/determinant.hpp"

namespace xla_linalg {

template <class T>
class SlogdetOutputs {
 public:
  SlogdetOutputs(const Task& task, int position)
      : signs_(task, position, view_of_one(sign_)),
        logs_(task, position + 1, view_of_one(log_modulus_)) {}

  INLINE void store(const TileOf<T>& tile, const Determinant<T>& determinant, Mask failed) {
    sign_ = determinant.sign();
    log_modulus_ = determinant.log_modulus();
    signs_.store(tile, failed);
    logs_.store(tile, failed);
  }

 private:
  T sign_;
  RealOf<T> log_modulus_;
  Output<T> signs_;
  Output<RealOf<T>> logs_;
};

template <class T, int N>
class Inverse : public Kernel<T> {
 public:
  Inverse(const Task& task, int n) : lu_(task, n), output_(task, 0, resized(inverse_, n, n)) {
    if (task.job.with_slogdet) slogdet_.emplace(task, 1);
  }

  ROUTINE Ints run(const TileOf<T>& tile) override {
    if (lu_.update(tile)) {
      lu_.prepare_divisors();
      invert(lu_, inverse_);
    }
    output_.store(tile, lu_.info != 0);
    if (slogdet_) slogdet_->store(tile, Determinant<T>(lu_), lu_.info != 0);
    if (!lu_.strict) return lu_.info;
    const int n = lu_.order();
    const RealOf<T> squared_condition = lu_.input_squared_norm * squared_norm(inverse_);
    const Ints codes = flagged_unless(squared_condition < most_squared_condition<T>, lu_.info, n);
    if (lu_.strict != by_condition) return codes;
    return lu_.with_large_inverse(resized(inverse_, n, n), codes);
  }

 private:
  TileLu<T, N> lu_;
  ColumnFragment<T, N, N, Thread> inverse_;
  Output<T> output_;
  std::optional<SlogdetOutputs<T>> slogdet_;
};

// Singular is no failure for this kernel or the next.
template <class T, int N>
class Det : public Kernel<T> {
 public:
  Det(const Task& task, int n) : lu_(task, n), output_(task, 0, view_of_one(value_)) {
    if (task.job.logarithmic) slogdet_.emplace(task, 0);
  }

  ROUTINE Ints run(const TileOf<T>& tile) override {
    lu_.update(tile);
    const Determinant<T> determinant(lu_);
    const Mask failed = !determinant.is_finite();
    if (slogdet_) {
      slogdet_->store(tile, determinant, failed);
    } else {
      value_ = determinant.value();
      output_.store(tile, failed);
    }
    return lu_.with_small_pivots(choose(failed, lu_.info, Ints(0)));
  }

 private:
  TileLu<T, N> lu_;
  T value_;
  Output<T> output_;
  std::optional<SlogdetOutputs<T>> slogdet_;
};

template <class T, int N>
class LuFactor : public Kernel<T> {
 public:
  LuFactor(const Task& task, int n)
      : lu_(task, n),
        output_(task, 0, resized(lu_.matrix, n, n)),
        pivots_(static_cast<int*>(task.outputs[1])) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    const int n = lu_.matrix.rows;
    lu_.update(tile);
    const Mask failed = lu_.info > n;
    output_.store(tile, failed);
    lu_.list_exchanges([&](int k, Ints row) {
      const Ints pivot = choose(failed, Ints(k), row) + 1;
      for (int lane = 0; lane < tile.lanes; ++lane) {
        pivots_[tile.matrix(lane) * n + k] = pivot.get<ElementOf<T>>(lane);
      }
    });
    return lu_.with_small_pivots(choose(failed, lu_.info, Ints(0)));
  }

 private:
  TileLu<T, N> lu_;
  Output<T> output_;
  int* pivots_;
};

// The outputs are P, L and U.
template <class T>
class UnpackedLu : public Kernel<T> {
  using Element = ElementOf<T>;
  static constexpr int parts = is_complex<T> ? 2 : 1;

 public:
  UnpackedLu(const Task& task, int n)
      : lu_(task, n),
        permutations_(static_cast<Element*>(task.outputs[0])),
        lower_(task, 1, resized(lu_.matrix, n, n), {Part::lower}),
        upper_(task, 2, resized(lu_.matrix, n, n), {Part::upper}) {}

  ROUTINE Ints run(const TileOf<T>& tile) override {
    const int n = lu_.matrix.rows;
    lu_.update(tile);
    const Mask failed = lu_.info > n;
    for (int k = 0; k < n; ++k) lu_.matrix.at[k][k] = lu_.pivots[k];
    upper_.store(tile, failed);
    for (int k = 0; k < n; ++k) lu_.matrix.at[k][k] = from_real<T>(1);
    lower_.store(tile, failed);
    const Ints codes = choose(failed, lu_.info, Ints(0));
    for (int lane = 0; lane < tile.lanes; ++lane) {
      Element* const p = permutations_ + tile.matrix(lane) * n * n * parts;
      if (codes.get<Element>(lane)) {
        std::fill_n(p, n * n * parts, not_a_number<Element>());
        continue;
      }
      std::fill_n(p, n * n * parts, Element(0));
      for (int k = 0; k < n; ++k)
        p[(lu_.origins[k].template get<Element>(lane) * n + k) * parts] = 1;
    }
    return codes;
  }

 private:
  TileLu<T, any_order> lu_;
  Element* permutations_;
  Output<T> lower_, upper_;
};

}  // namespace xla_linalg
