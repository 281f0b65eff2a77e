// Learns what a stream needs to know of a server's OpenAI API.
#pragma once

#include "load/caller.h"

namespace rateio::load {

// The names under /v1/models. None where there is no such list.
std::vector<std::string> list_openai_models(const Stream& stream, Caller& caller,
                                            const net::Url& url);

struct OpenAiTarget {
  Recipe recipe;
  std::optional<Duration> lone_latency;
};

// Leaves the stream with the first of its APIs that the model answers on, learns how the server
// counts a prompt, and tries a few requests. The error is kInvalid where the stream is at fault.
Result<OpenAiTarget> prepare_openai(const Scenario& scenario, Stream& stream, Caller& caller);

// Sends a short request, and waits for up to the timeout.
void await_openai(const Scenario& scenario, const Stream& stream, const Recipe& recipe,
                  Caller& caller);

}  // namespace rateio::load
