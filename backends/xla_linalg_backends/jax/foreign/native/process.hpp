// What differs from one process to the next, and so cannot be in a record.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <unordered_map>

namespace xla_linalg::foreign {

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
    void* handle = dlopen(path->second.c_str(), RTLD_NOW);
    void* found = handle ? dlsym(handle, name.c_str()) : nullptr;
    if (!found) throw std::runtime_error("cannot load " + name + " from " + path->second);
    return reinterpret_cast<Pointer>(found);
  }
};

// XLA's threads may still be running at exit, so this and the caches are never destroyed.
inline Process& process = *new Process;

}  // namespace xla_linalg::foreign
