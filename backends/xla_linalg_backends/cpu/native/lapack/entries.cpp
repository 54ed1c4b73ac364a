// Calls the LAPACK of the arrays' own library, one matrix at a time.
//
// Each routine returns false for a matrix that fails or needs more care than LAPACK gives it.
// Python then hands that matrix to the portable code, which knows all the rules.

#include "direct.hpp"
#include "exponential.hpp"
#include "least_squares.hpp"
#include "norms.hpp"

namespace xla_linalg::lapack {
namespace {

enum Status { all_done, some_declined, out_of_memory };  // cpu/lapack/job.py has the same numbers.

using Routine = bool (*)(Operands&);

template <class T>
Routine find(const char* wanted) {
  static constexpr std::pair<const char*, Routine> routines[] = {{"matmul", matmul<T>},
                                                                 {"sweeps", sweeps<T>},
                                                                 {"cholesky", cholesky<T>},
                                                                 {"lu_factor", lu_factor<T>},
                                                                 {"solve", solve<T>},
                                                                 {"det", det<T>},
                                                                 {"lu_det", lu_det<T>},
                                                                 {"qr", qr<T>},
                                                                 {"geqrf", geqrf<T>},
                                                                 {"orgqr", orgqr<T>},
                                                                 {"ormqr", ormqr<T>},
                                                                 {"eigh", eigh<T>},
                                                                 {"svd", svd<T>},
                                                                 {"eig", eig<T>},
                                                                 {"pinv", pinv<T>},
                                                                 {"lstsq", lstsq<T>},
                                                                 {"matrix_exp", matrix_exp<T>}};
  for (const auto& [name, routine] : routines) {
    if (std::strcmp(name, wanted) == 0) return routine;
  }
  return nullptr;
}

Routine find(const Job& job) {
  if (!job.is_complex) return (job.is_double ? find<double> : find<float>)(job.routine);
  return (job.is_double ? find<std::complex<double>> : find<std::complex<float>>)(job.routine);
}

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED int run_lapack(const Job& job, const Arguments& arguments) {
  const Routine routine = find(job);
  for (int k = 0; k < job.output_count; ++k) {
    prefer_huge_pages(arguments.arrays[job.input_count + k], job.count * job.outputs[k].bytes);
  }
  std::atomic<bool> any_declined{false}, lacks_memory{false};
  share(job, arguments.threads, job.count, [&](Index matrix) {
    try {
      Operands operands(job, arguments, matrix);
      const bool done = routine(operands);
      if (arguments.declined) arguments.declined[matrix] = !done;
      done ? operands.round_results() : any_declined.store(true);
    } catch (const std::bad_alloc&) {
      lacks_memory = true;
    }
  });
  return lacks_memory ? out_of_memory : any_declined ? some_declined : all_done;
}

EXPORTED int run_norms(const Job& job, const Arguments& arguments) try {
  job.is_double ? norms<double>(job, arguments) : norms<float>(job, arguments);
  return all_done;
} catch (const std::bad_alloc&) {
  return out_of_memory;
}

}  // namespace xla_linalg::lapack
