// The functions that XLA calls for our custom calls. They never enter Python.

#include "../../../cpu/native/threads.hpp"
#include "cpu.hpp"
#include "cuda.hpp"

namespace xla_linalg::foreign {
namespace {

xla::Error* handle(const xla::Frame& frame, xla::Traits traits,
                   xla::Error* (*run)(const xla::Frame&)) try {
  if (xla::answer_query(frame, traits)) return nullptr;
  if (const std::string_view version = frame.attribute("version"); version != process.version) {
    throw std::runtime_error("the program was compiled with another version (" +
                             std::string(version) + ", and this is " + process.version +
                             "). Compile it again");
  }
  return run(frame);
} catch (const std::bad_alloc&) {
  return frame.error("xla_linalg: there is no memory for a kernel's workspace.");
} catch (const std::exception& error) {
  return frame.error(std::string("xla_linalg: ") + error.what() + ".");
}

}  // namespace

EXPORTED xla::Error* handle_cpu(const xla::Frame* frame) {
  return handle(*frame, xla::no_traits, run_on_cpu);
}

EXPORTED xla::Error* handle_cuda(const xla::Frame* frame) {
  return handle(*frame, xla::can_be_captured, run_on_cuda);
}

EXPORTED void configure(const char* version, int thread_limit) {
  process.version = version;
  process.thread_limit = thread_limit;
}

EXPORTED void add_library(const char* name, const char* path) {
  process.library_paths[name] = path;
}

// These two are the `Pool` of cpu/native/lapack/job.hpp. To wait for tasks on XLA's own threads
// would hang once all of them were waiting.
EXPORTED void run_on_threads(void (*work)(void*), void* data, unsigned threads, unsigned) {
  on_threads(threads, [=](int) { work(data); });
}

EXPORTED int leave_lapack_unlimited(int) { return 0; }

}  // namespace xla_linalg::foreign
