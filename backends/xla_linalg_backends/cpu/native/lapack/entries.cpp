// Calls the LAPACK of the arrays' own library, one matrix at a time.
//
// Each routine returns false for a matrix that fails or needs more care than LAPACK gives it.
// Python then hands that matrix to the portable code, which knows all the rules.

#include "cholesky_update.hpp"
#include "direct.hpp"
#include "exponential.hpp"
#include "least_squares.hpp"
#include "norms.hpp"
#include "pivoted.hpp"
#include "program.hpp"
#include "schur_functions.hpp"

namespace xla_linalg::lapack {
namespace {

enum Status { all_done, some_declined, out_of_memory };  // cpu/lapack/job.py has the same numbers.

using Routine = bool (*)(Operands&);

template <class T>
Routine find(const char* wanted) {
  static constexpr std::pair<const char*, Routine> routines[] = {
      {"matmul", matmul<T>},
      {"sweeps", sweeps<T>},
      {"cholesky", cholesky<T>},
      {"cholesky_inverse", cholesky_inverse<T>},
      {"cholesky_update", cholesky_update<T, false>},
      {"cholesky_downdate", cholesky_update<T, true>},
      {"lu_factor", lu_factor<T>},
      {"lu", lu<T>},
      {"ldl_factor", ldl_factor<T>},
      {"ldl_solve", ldl_solve<T>},
      {"qr_pivoted", qr_pivoted<T>},
      {"solve", solve<T>},
      {"det", det<T>},
      {"lu_det", lu_det<T>},
      {"qr", qr<T>},
      {"geqrf", geqrf<T>},
      {"orgqr", orgqr<T>},
      {"ormqr", ormqr<T>},
      {"eigh", eigh<T>},
      {"eigh_subset", eigh_subset<T>},
      {"svd", svd<T>},
      {"eig", eig<T>},
      {"sqrtm", sqrtm<T>},
      {"logm", logm<T>},
      {"sylvester", sylvester<T>},
      {"lyapunov", lyapunov<T>},
      {"stein", stein<T>},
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

bool run_on(Routine routine, const Job& job, const Arguments& arguments, Index matrix) {
  Operands operands(job, arguments, matrix);
  const bool done = routine(operands);
  if (done) operands.round_results();
  return done;
}

}  // namespace

EXPORTED int run_lapack(const Job& job, const Arguments& arguments) {
  const Routine routine = find(job);
  for (int k = 0; k < job.output_count; ++k) {
    prefer_huge_pages(arguments.arrays[job.input_count + k], job.count * job.outputs[k].bytes);
  }
  std::atomic<bool> any_declined{false}, lacks_memory{false};
  share(job.pool, arguments.threads, job.count, [&](Index matrix) {
    try {
      const bool done = run_on(routine, job, arguments, matrix);
      if (arguments.declined) arguments.declined[matrix] = !done;
      if (!done) any_declined = true;
    } catch (const std::bad_alloc&) {
      lacks_memory = true;
    }
  });
  return lacks_memory ? out_of_memory : any_declined ? some_declined : all_done;
}

// Returns the greatest state that is left.
EXPORTED Index run_program(const Program& program, const Batch& batch,
                           const ProgramArguments& given) {
  const auto run_call = [](const Job& job, const Arguments& arguments) {
    return run_on(find(job), job, arguments, 0);
  };
  share(batch.pool, given.threads, batch.count, [&](Index matrix) {
    Index& state = given.states[matrix];
    try {
      if (state > declined) state = run_steps(program, batch, given, matrix, run_call);
    } catch (const std::bad_alloc&) {
      state = declined;  // The parts need less memory at once, and report a lack of it.
    }
  });
  return *std::max_element(given.states, given.states + batch.count);
}

EXPORTED Loop find_conversion(int from, int to) { return conversions_from[from][to]; }
EXPORTED Loop find_move(int kind, int size) { return moves[kind][size]; }

// With a tolerance, it declines unless all lie between that and its reciprocal.
EXPORTED int run_norms(const Job& job, const Arguments& arguments) try {
  job.is_double ? norms<double>(job, arguments) : norms<float>(job, arguments);
  const auto test = job.is_double ? has_norms_within<double> : has_norms_within<float>;
  return job.tolerance == 0 || test(job, arguments, job.tolerance) ? all_done : some_declined;
} catch (const std::bad_alloc&) {
  return out_of_memory;
}

}  // namespace xla_linalg::lapack
