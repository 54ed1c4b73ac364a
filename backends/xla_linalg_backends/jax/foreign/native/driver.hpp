// The CUDA driver, found at run time, so that building needs no toolkit.
#pragma once

#include "process.hpp"

namespace xla_linalg::foreign {

using Handle = void*;  // of a context, a stream, a module or a kernel

template <class... Parameters>
class DriverFunction {
 public:
  explicit DriverFunction(const char* name)
      : name_(name), unchecked(process.symbol<int (*)(Parameters...)>("cuda", name)) {}

  void operator()(Parameters... arguments) const {
    const int status = unchecked(arguments...);
    if (status == 0) return;
    const char* error = nullptr;
    process.symbol<int (*)(int, const char**)>("cuda", "cuGetErrorName")(status, &error);
    throw std::runtime_error("CUDA reported " + (error ? error : std::to_string(status)) + " in " +
                             name_);
  }

 private:
  const char* name_;

 public:
  int (*const unchecked)(Parameters...);
};

struct Driver {
  enum Attribute { most_threads = 0, static_shared_bytes = 1, most_dynamic_shared_bytes = 8 };
  static constexpr int relaxed_capture = 2;

  DriverFunction<Handle, Handle*> context_of{"cuStreamGetCtx"};
  DriverFunction<Handle> push_context{"cuCtxPushCurrent_v2"};
  DriverFunction<Handle*> pop_context{"cuCtxPopCurrent_v2"};
  DriverFunction<int*> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  DriverFunction<Handle*, const void*> load_module{"cuModuleLoadData"};
  DriverFunction<Handle*, Handle, const char*> get_kernel{"cuModuleGetFunction"};
  DriverFunction<int*, Attribute, Handle> get_attribute{"cuFuncGetAttribute"};
  DriverFunction<Handle, Attribute, int> set_attribute{"cuFuncSetAttribute"};
  // After the kernel come three sizes of the grid, three of a block, and the shared bytes.
  DriverFunction<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 Handle, void**, void**>
      launch{"cuLaunchKernel"};
  DriverFunction<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                 Handle, void**>
      launch_cooperative{"cuLaunchCooperativeKernel"};
};

inline const Driver& driver() {
  static const Driver found;
  return found;
}

class CurrentContext {
 public:
  explicit CurrentContext(Handle context) { driver().push_context(context); }
  ~CurrentContext() { driver().pop_context.unchecked(&popped_); }

 private:
  Handle popped_;
};

// Lets this thread allocate although a graph is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { driver().exchange_capture_mode(&mode_); }
  ~RelaxedCapture() { driver().exchange_capture_mode.unchecked(&mode_); }

 private:
  int mode_ = Driver::relaxed_capture;
};

}  // namespace xla_linalg::foreign
