// A record is the text that says what a custom call runs. foreign/call.py writes it.
#pragma once

#include <charconv>
#include <cstring>
#include <vector>

#include "xla.hpp"

namespace xla_linalg::foreign {

using Index = std::int64_t;

// An argument of a native call: a number, or an offset into one of XLA's buffers.
struct Word {
  Index buffer, value;  // The buffer is negative for a number.
};

inline void resolve(const std::vector<Word>& words, const xla::Frame& frame, Index* resolved) {
  for (const Word& word : words) {
    const char* base = word.buffer < 0 ? nullptr : frame.buffer(word.buffer);
    *resolved++ = reinterpret_cast<Index>(base) + word.value;
  }
}

// A record is a series of tokens, each followed by a space.
class Reader {
 public:
  explicit Reader(std::string_view record) : rest_(record) {}

  bool has_more() const { return !rest_.empty(); }

  std::string_view token() {
    const std::size_t length = rest_.find(' ');
    if (length == rest_.npos) throw std::runtime_error("the record of the call is cut short");
    const std::string_view found = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return found;
  }

  std::string name() { return std::string(token()); }

  Index number() {
    const std::string_view digits = token();
    Index value = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), value);
    return value;
  }

  std::vector<Word> words() {
    std::vector<Word> found(number());
    for (Word& word : found) word = {number(), number()};
    return found;
  }

 private:
  std::string_view rest_;
};

// Returns the bytes of a token in hexadecimal, aligned as any structure needs, and then a zero.
inline std::vector<Index> decoded(std::string_view digits) {
  std::vector<Index> storage(digits.size() / 2 / sizeof(Index) + 1);
  auto* bytes = reinterpret_cast<unsigned char*>(storage.data());
  const auto value = [](char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; };
  for (std::size_t k = 0; k < digits.size() / 2; ++k) {
    bytes[k] = 16 * value(digits[2 * k]) + value(digits[2 * k + 1]);
  }
  return storage;
}

}  // namespace xla_linalg::foreign
