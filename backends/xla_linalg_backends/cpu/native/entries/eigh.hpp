// eigh and eigvalsh.
#pragma once

#include "../operands.hpp"
#include "kernels/serial/hermitian_eigen.hpp"

namespace xla_linalg {

template <class T>
class Eigh : public Kernel<T> {
  using Real = RealOf<T>;

 public:
  Eigh(const Task& task, bool with_vectors)
      : n_(task.job.columns),
        a_(n_, n_),
        scratch_(n_, 2),
        vectors_(n_, with_vectors ? n_ : 0),
        band_(n_, 2),
        rotations_(vectors_.columns, n_),
        input_(task, 0, a_, {Part::lower}),
        value_output_(task, 0, band_.transposed().first_rows(1)),
        vector_output_(task, 1, vectors_) {}

  Ints run(const TileOf<T>& tile) override {
    input_.load(tile);
    const Ints codes = HermitianEigen<T>{a_, scratch_, band_, rotations_, vectors_}.solve();
    value_output_.store(tile, codes != 0);
    vector_output_.store(tile, codes != 0);
    return codes;
  }

 private:
  int n_;
  Matrix<T> a_, scratch_, vectors_;
  Matrix<Real> band_, rotations_;
  Input<T> input_;
  Output<Real> value_output_;
  Output<T> vector_output_;
};

}  // namespace xla_linalg
