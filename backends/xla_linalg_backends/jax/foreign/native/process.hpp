// What differs from one process to the next, and so cannot be in a record.
#pragma once

#ifdef _WIN32
#define NOMINMAX 1
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

#include <filesystem>
#else
#include <dlfcn.h>
#endif

#include <stdexcept>
#include <string>
#include <unordered_map>

namespace xla_linalg::foreign {

// Returns null if there is no such library or symbol.
inline void* load_symbol(const std::string& path, const std::string& name) {
#ifdef _WIN32
  const HMODULE handle = LoadLibraryW(std::filesystem::u8path(path).c_str());
  return handle ? reinterpret_cast<void*>(GetProcAddress(handle, name.c_str())) : nullptr;
#else
  void* handle = dlopen(path.c_str(), RTLD_NOW);
  return handle ? dlsym(handle, name.c_str()) : nullptr;
#endif
}

// Python fills it in before it registers the handlers.
struct Process {
  std::string version;
  int thread_limit = 1;
  std::unordered_map<std::string, std::string> library_paths;

  template <class Pointer>
  Pointer symbol(const std::string& library, const std::string& name) const {
    const auto path = library_paths.find(library);
    if (path == library_paths.end()) {
      throw std::runtime_error("the program was compiled for " + library +
                               ", which cannot run here. Compile it again");
    }
    void* found = load_symbol(path->second, name);
    if (!found) throw std::runtime_error("cannot load " + name + " from " + path->second);
    return reinterpret_cast<Pointer>(found);
  }
};

// XLA's threads may still be running at exit, so this and the caches are never destroyed.
inline Process& process = *new Process;

}  // namespace xla_linalg::foreign
