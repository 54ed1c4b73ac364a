// Stands in for the CUDA driver, and for XLA's GPU runtime around our handler.
//
// A "cubin" is the path of a kernel's build for the host. Each function returns the driver's error
// for a call that breaks one of its rules.

#include <dlfcn.h>

#include <cstddef>

#include "xla/ffi/api/c_api.h"

namespace {

enum Status { success = 0, invalid_value = 1, invalid_context = 201, no_binary = 209 };
constexpr int most_shared_bytes = 64 << 10, static_bytes = 256, warp_kernel_threads = 128;

struct Kernel {
  bool (*entry)(const void* arguments, int warps, char* memory, int shared_bytes, bool reversed);
  const char* context;
  int dynamic_bytes;
};

// Each stream is also its context.
char streams[2];
thread_local char* current;
thread_local int capture_mode;
thread_local bool is_executing;

}  // namespace

extern "C" {

XLA_FFI_Handler* handler;
int device, loads, launches, cooperative_launches, last_blocks, last_threads;

int cuGetErrorName(int status, const char** name) {
  *name = status == no_binary ? "CUDA_ERROR_NO_BINARY_FOR_GPU" : nullptr;
  return success;
}

int cuStreamGetCtx(char* stream, char** context) { return *context = stream, success; }

int cuCtxPushCurrent_v2(char* context) {
  return current ? invalid_context : (current = context, success);
}

int cuCtxPopCurrent_v2(char** context) { return *context = current, current = nullptr, success; }

int cuThreadExchangeStreamCaptureMode(int* mode) {
  const int before = capture_mode;
  return capture_mode = *mode, *mode = before, success;
}

int cuModuleLoadData(void** module, const char* path) {
  if (!current || capture_mode != 2) return invalid_context;
  ++loads;
  return (*module = dlopen(path, RTLD_NOW)) ? success : no_binary;
}

int cuModuleGetFunction(Kernel** kernel, void* module, const char* name) {
  const auto entry = reinterpret_cast<decltype(Kernel::entry)>(dlsym(module, name));
  *kernel = new Kernel{entry, current, (48 << 10) - static_bytes};
  return entry ? success : invalid_value;
}

int cuFuncGetAttribute(int* value, int attribute, Kernel*) {
  *value = attribute == 0 ? warp_kernel_threads : static_bytes;
  return attribute <= 1 ? success : invalid_value;
}

int cuFuncSetAttribute(Kernel* kernel, int attribute, int value) {
  kernel->dynamic_bytes = value;
  return attribute == 8 && value + static_bytes <= most_shared_bytes ? success : invalid_value;
}

int cuLaunchKernel(Kernel* kernel, int blocks, int y, int z, int threads, int height, int depth,
                   int shared_bytes, char* stream, void** parameters, void** extra) {
  if (!is_executing || current != kernel->context || stream != current) return invalid_context;
  if (y * z * height * depth != 1 || extra || capture_mode) return invalid_value;
  if (shared_bytes > kernel->dynamic_bytes) return invalid_value;
  ++launches, last_blocks = blocks, last_threads = threads;
  alignas(64) static char shared[most_shared_bytes];
  return kernel->entry(*parameters, threads / 32, shared, shared_bytes, false) ? success
                                                                               : invalid_value;
}

int cuLaunchCooperativeKernel(Kernel* kernel, int blocks, int y, int z, int threads, int height,
                              int depth, int shared_bytes, char* stream, void** parameters) {
  ++cooperative_launches;
  return cuLaunchKernel(kernel, blocks, y, z, threads, height, depth, shared_bytes, stream,
                        parameters, nullptr);
}

// XLA's CPU runtime has no stream, and no stage before the execution. The fibers of the host
// platform serve one kernel at a time.
XLA_FFI_Error* handle(XLA_FFI_CallFrame* given) {
  if (given->extension_start) return handler(given);
  static bool is_busy;
  while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE)) {
  }
  XLA_FFI_Api api = *given->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* query) -> XLA_FFI_Error* {
    return query->stream = &streams[device], nullptr;
  };
  XLA_FFI_CallFrame frame = *given;
  frame.api = &api;
  frame.stage = XLA_FFI_ExecutionStage_INITIALIZE, is_executing = false;
  XLA_FFI_Error* error = handler(&frame);
  frame.stage = XLA_FFI_ExecutionStage_EXECUTE, is_executing = true;
  if (!error) error = handler(&frame);
  __atomic_clear(&is_busy, __ATOMIC_RELEASE);
  return error;
}

bool can_be_captured() {
  XLA_FFI_Metadata metadata{sizeof metadata};
  XLA_FFI_Metadata_Extension query{{sizeof query, XLA_FFI_Extension_Metadata}, &metadata};
  XLA_FFI_CallFrame frame{sizeof frame, &query.extension_base};
  return !handler(&frame) && metadata.traits == XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE;
}
}
