// The body of a request to a model, checked and in the engine's terms.
#pragma once

#include "api/openai/field.h"
#include "base/work_class.h"
#include "language/ask.h"

namespace rateio::api::openai {

// A body is parsed on a connection's thread, where others wait meanwhile. Its *branches* are its
// arrays, objects and members, which cost much more than a prompt's tokens do.
inline constexpr Bytes kLargestBody = mebibytes(16);
inline constexpr size_t kMostBranches = size_t{1} << 17;
inline constexpr size_t kMostValues = language::kMostPromptTokens + kMostBranches;

enum class Route { kChat, kCompletions, kEmbeddings, kRerank };

// What a request says about the form of its response.
struct Form {
  Route route = Route::kChat;
  uint32_t sequences = 1;
  bool is_streamed = false;
  bool streams_usage = false;
  bool may_call_tools = false;
  // Its constraint has a trigger, so text may come before the calls.
  bool has_trigger = false;
  bool is_base64 = false;
  // A literal, or empty where the request names no tier.
  std::string_view service_tier;
};

struct Request {
  language::Ask ask;
  Form form;
  Class asked_class = Class::kOnline;
  // As in engine::Job.
  uint64_t priority = 0;
};

// An object.
Checked<wire::Json> parse_body(std::string_view body);

// Checks the parameters' names, and reads all but "model" and what is asked of it.
Checked<Request> decode_form(Route route, const Field& body);

// For a GGUF model. Reads every parameter but "model".
Checked<Request> decode_request(Route route, const Field& body);

// The parameter that holds the prompts.
std::string_view prompt_parameter(Route route);

}  // namespace rateio::api::openai
