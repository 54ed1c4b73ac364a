// As much of XLA's C interface for foreign functions as we use.
//
// XLA only ever appends to its structures, so each of these declares the fields up to the last one
// that we need. One build then serves every jaxlib, and needs none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace xla_linalg::xla {

struct Error;
struct Context;

struct Extension {
  enum Kind { metadata_query = 1 };

  std::size_t size;
  Kind kind;
  Extension* next;
};

struct Header {  // of each structure below
  std::size_t size;
  Extension* extensions;
};

struct Version {
  Header header;
  int major, minor;
};

struct NewError {
  enum Code { failed_precondition = 9 };

  Header header;
  const char* message;
  Code code;
};

struct StreamQuery {
  Header header;
  Context* context;
  void* stream;
};

struct Api {
  Header header;
  Version version;
  const void* internal;
  Error* (*new_error)(NewError*);
  void (*unused[3])();
  Error* (*get_stream)(StreamQuery*);
};

struct Buffer {
  Header header;
  int dtype;
  char* data;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  Buffer* const* each;
};

struct Text {
  const char* first;
  std::size_t length;

  std::string_view view() const { return {first, length}; }
};

struct Attributes {
  enum Kind { text = 4 };

  Header header;
  std::int64_t count;
  const Kind* kinds;
  Text* const* names;
  void* const* values;
};

struct Frame {
  enum Stage { initialize = 2, execute = 3 };

  Header header;
  const Api* api;
  Context* context;
  Stage stage;
  Buffers operands, results;
  Attributes attributes;

  std::string_view attribute(std::string_view name) const {
    for (std::int64_t k = 0; k < attributes.count; ++k) {
      if (attributes.kinds[k] == Attributes::text && attributes.names[k]->view() == name) {
        return static_cast<const Text*>(attributes.values[k])->view();
      }
    }
    throw std::runtime_error("the call lacks its attribute " + std::string(name));
  }

  // The results are numbered after the operands.
  char* buffer(std::int64_t number) const {
    if (number >= operands.count + results.count) {
      throw std::runtime_error("the call lacks one of its buffers");
    }
    const bool is_operand = number < operands.count;
    return (is_operand ? operands.each[number] : results.each[number - operands.count])->data;
  }

  Error* error(const std::string& message) const {
    NewError arguments{{sizeof arguments, nullptr}, message.c_str(), NewError::failed_precondition};
    return api->new_error(&arguments);
  }
};

enum Traits : std::uint32_t { no_traits = 0, can_be_captured = 1 };

// XLA first calls a handler with this extension, to learn what it was built for.
struct MetadataQuery {
  struct Answer {
    std::size_t size;
    Version version;
    Traits traits;
    std::int64_t state_type;
  };

  Extension extension;
  Answer* answer;
};

// Returns whether the call was only that query.
inline bool answer_query(const Frame& frame, Traits traits) {
  Extension* extension = frame.header.extensions;
  if (!extension || extension->kind != Extension::metadata_query) return false;
  MetadataQuery::Answer& answer = *reinterpret_cast<MetadataQuery*>(extension)->answer;
  answer.version = {{sizeof(Version), nullptr}, 0, 3};  // that of jaxlib 0.10
  answer.traits = traits;
  answer.state_type = 0;
  return true;
}

}  // namespace xla_linalg::xla
