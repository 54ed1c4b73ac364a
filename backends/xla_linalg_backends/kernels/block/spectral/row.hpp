// A row of a tridiagonal or bidiagonal matrix.
#pragma once

namespace xla_linalg::block {

template <class Real>
struct alignas(2 * sizeof(Real)) Row {
  Real d, e;  // on the diagonal, and to its right. The last row's e is zero.
};

}  // namespace xla_linalg::block
