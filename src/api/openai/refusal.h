#pragma once

#include <string_view>

#include "base/error.h"

namespace rateio::api::openai {

// An error, with what OpenAI's shape has beside the message. Either may be empty.
struct Refusal {
  Error error;
  // The parameter at fault, as in "messages[0].role".
  std::string param;
  // A literal.
  std::string_view code;
};

template <typename T = void>
using Checked = std::expected<T, Refusal>;

inline constexpr std::string_view kBeyondContext = "context_length_exceeded";

}  // namespace rateio::api::openai
