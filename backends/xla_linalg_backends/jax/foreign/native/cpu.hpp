// Calls an entry of the CPU extension. foreign/image.py writes its record.
#pragma once

#include <algorithm>
#include <cfenv>
#include <new>

#include "cache.hpp"
#include "process.hpp"
#include "record.hpp"

namespace xla_linalg::foreign {

// XLA's threads flush subnormal numbers to zero, and our scaling counts on them. A thread that we
// start inherits the setting.
class DefaultArithmetic {
 public:
  DefaultArithmetic() { std::fegetenv(&before_), std::fesetenv(FE_DFL_ENV); }
  ~DefaultArithmetic() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
};

class CpuCall {
 public:
  explicit CpuCall(Reader record) : kind_(record.name()) {
    const std::string library = record.name();
    entry_ = process.symbol<void*>(library, record.name());
    useful_threads_ = record.number();
    words_ = record.words();
    image_ = decoded(record.token());
    while (record.has_more()) {
      const Index place = record.number();
      const void* target = link(record, library);
      std::memcpy(&image_.at(place / sizeof(Index)), &target, sizeof target);
    }
  }

  void run(const xla::Frame& frame) const {
    const int threads = std::min<Index>(useful_threads_, process.thread_limit);
    std::vector<Index> arguments(1 + words_.size(), threads);
    Index* words = arguments.data() + 1;
    resolve(words_, frame, words);
    const DefaultArithmetic scope;
    const int status = kind_ == "job"       ? run_job(threads, words)
                       : kind_ == "program" ? run_program(threads, words)
                                            : call(arguments.data());
    if (status == out_of_memory) throw std::bad_alloc();
  }

 private:
  enum Status { finished, marked, out_of_memory };  // All three kinds of entry number them so.

  // Returns what a pointer within the image is to point at.
  const void* link(Reader& record, const std::string& library) const {
    const std::string_view kind = record.token();
    if (kind == "part") return reinterpret_cast<const char*>(image_.data()) + record.number();
    const std::string first = record.name(), second = record.name();
    if (kind == "symbol") return process.symbol<void*>(first, second);
    using Finder = void* (*)(const char* name, const char* dtype);
    return process.symbol<Finder>(library, "find_instruction")(first.c_str(), second.c_str());
  }

  // The words are the size of the codes, their address, and five arrays.
  int run_job(int threads, const Index* words) const {
    const auto at = [&](int k) { return reinterpret_cast<void*>(words[k]); };
    const int status = call(threads, at(1), at(2), at(3), at(4), at(5), at(6));
    if (status == finished && at(1)) std::memset(at(1), 0, words[0]);  // It has left them alone.
    return status;
  }

  int run_program(int threads, const Index* words) const {
    const int status = call(threads, words);
    if (status != marked) return status;
    throw std::runtime_error("an index array has an entry that is out of bounds for its axis");
  }

  template <class... Arguments>
  int call(Arguments... arguments) const {
    return reinterpret_cast<int (*)(const void*, Arguments...)>(entry_)(image_.data(),
                                                                        arguments...);
  }

  std::string kind_;
  void* entry_;
  Index useful_threads_;
  std::vector<Word> words_;
  std::vector<Index> image_;  // The entry's first argument, and all that it points to.
};

inline xla::Error* run_on_cpu(const xla::Frame& frame) {
  static auto& calls = *new Cache<CpuCall>(128 << 20);
  const std::string_view record = frame.attribute("record");
  const auto make = [&] { return CpuCall(Reader(record)); };
  calls.get(std::string(frame.attribute("digest")), record.size() / 2, make)->run(frame);
  return nullptr;
}

}  // namespace xla_linalg::foreign
