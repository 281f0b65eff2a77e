// A request's messages, its tools, and what its answer is held to.
#pragma once

#include "api/openai/field.h"
#include "language/ask.h"

namespace rateio::api::openai {

inline constexpr size_t kMostMessages = 16'384;
// Also of the calls in one message.
inline constexpr size_t kMostTools = 128;
inline constexpr size_t kMostContentParts = 1024;
// Of the earlier calls together, which are JSON within the JSON and so are parsed again.
inline constexpr Bytes kMostArguments = mebibytes(2);

struct Chat {
  // As language/chat_template.h describes it.
  std::string json;
  std::optional<language::Constraint> constraint;
  bool may_call_tools = false;
};

Checked<Chat> read_chat(const Field& body);

// For a request with no tools.
Checked<std::optional<language::Constraint>> read_response_format(const Field& body);

}  // namespace rateio::api::openai
