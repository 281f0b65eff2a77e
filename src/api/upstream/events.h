// OpenAI's answers on their way from an upstream to the client.
#pragma once

#include "engine/upstream/forward.h"

namespace rateio::api::upstream {

inline constexpr size_t kLongestEvent = size_t{4} << 20;

// From a whole answer.
std::optional<language::Usage> usage_of(std::string_view answer);
// The answer under the name `model`, which is JSON. What is no object stays as it is.
Buffer renamed(Buffer answer, const std::string& model);

// Rewrites server-sent events, from bytes that are cut anywhere.
class EventFilter {
 public:
  // `model` is JSON.
  EventFilter(std::string model, bool shows_usage)
      : model_(std::move(model)), shows_usage_(shows_usage) {}

  // Appends the events that `bytes` complete. It stops at "[DONE]" or a failure, and appends
  // neither.
  Result<engine::Relay::Passed> read(std::string_view bytes, std::string& out);

  const std::optional<language::Usage>& usage() const { return usage_; }

 private:
  void end_event(engine::Relay::Passed& passed, std::string& out);

  std::string model_;
  bool shows_usage_;
  std::string line_;
  // Of the event so far: its data, and its other lines.
  std::optional<std::string> data_;
  std::string fields_;
  std::optional<language::Usage> usage_;
};

}  // namespace rateio::api::upstream
