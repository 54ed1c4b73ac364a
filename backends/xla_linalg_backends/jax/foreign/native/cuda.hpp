// Launches kernels on XLA's stream, as cuda/launcher.py does. foreign/cuda.py writes the record.
#pragma once

#include "cache.hpp"
#include "driver.hpp"
#include "record.hpp"

namespace xla_linalg::foreign {

struct Kernel {
  Handle handle;
  int most_threads;
};

inline std::string key_within(Handle context, std::string_view digest) {
  return std::string(digest).append(reinterpret_cast<const char*>(&context), sizeof context);
}

inline Kernel load(const std::string& entry, std::string_view cubin, Index most_shared_bytes) {
  const RelaxedCapture scope;
  Handle module;
  Kernel kernel;
  int static_bytes;
  driver().load_module(&module, decoded(cubin).data());
  driver().get_kernel(&kernel.handle, module, entry.c_str());
  driver().get_attribute(&kernel.most_threads, Driver::most_threads, kernel.handle);
  driver().get_attribute(&static_bytes, Driver::static_shared_bytes, kernel.handle);
  const int free_bytes = most_shared_bytes - static_bytes;
  driver().set_attribute(kernel.handle, Driver::most_dynamic_shared_bytes, free_bytes);
  return kernel;
}

// A kernel stays loaded, since a graph may refer to it.
inline Kernel read_kernel(Reader& record, Handle context) {
  static auto& kernels = *new Cache<Kernel>(0);
  const std::string entry = record.name();
  const std::string_view digest = record.token(), cubin = record.token();
  const Index most_shared_bytes = record.number();
  const auto make = [&] { return load(entry, cubin, most_shared_bytes); };
  return *kernels.get(key_within(context, digest), 0, make);
}

class Launch {
 public:
  Launch(Reader& record, Handle context) : kernel_(read_kernel(record, context)) {
    const Index tasks = record.number(), warps = record.number();
    // Without warps, a task is one warp of a block whose size the kernel has chosen.
    threads_ = warps ? 32 * warps : kernel_.most_threads;
    blocks_ = warps ? tasks : (32 * tasks + threads_ - 1) / threads_;
    shared_bytes_ = record.number();
    cooperative_ = record.number();
    words_ = record.words();
  }

  void start(const xla::Frame& frame, Handle stream) const {
    std::vector<Index> arguments(words_.size());
    resolve(words_, frame, arguments.data());
    void* parameter = arguments.data();
    if (cooperative_) {
      return driver().launch_cooperative(kernel_.handle, blocks_, 1, 1, threads_, 1, 1,
                                         shared_bytes_, stream, &parameter);
    }
    driver().launch(kernel_.handle, blocks_, 1, 1, threads_, 1, 1, shared_bytes_, stream,
                    &parameter, nullptr);
  }

 private:
  Kernel kernel_;
  unsigned blocks_, threads_, shared_bytes_;
  bool cooperative_;
  std::vector<Word> words_;
};

// The stage before the execution only loads the kernels.
inline xla::Error* run_on_cuda(const xla::Frame& frame) {
  constexpr std::size_t most_calls = 4096;
  static auto& calls = *new Cache<std::vector<Launch>>(most_calls);
  xla::StreamQuery query{{sizeof query, nullptr}, frame.context, nullptr};
  if (xla::Error* error = frame.api->get_stream(&query)) return error;
  Handle context;
  driver().context_of(query.stream, &context);
  const CurrentContext scope(context);
  const auto launches = calls.get(key_within(context, frame.attribute("digest")), 1, [&] {
    std::vector<Launch> found;
    for (Reader record(frame.attribute("record")); record.has_more();) {
      found.emplace_back(record, context);
    }
    return found;
  });
  if (frame.stage == xla::Frame::execute) {
    for (const Launch& launch : *launches) launch.start(frame, query.stream);
  }
  return nullptr;
}

}  // namespace xla_linalg::foreign
