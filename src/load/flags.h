// The flags that stand for a scenario's keys.
#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::load {

struct Flag {
  enum class Scope {
    kScenario,
    kStream,
    // Of a stream, and repeated: each gives a name and a value.
    kStreamMap,
  };

  std::string_view key;
  std::string_view flag;
  Scope scope;
  std::string_view value;
  std::string_view help;
};

inline constexpr auto kFlags = [] {
  using enum Flag::Scope;
  return std::to_array<Flag>({
      {"url", "--url", kScenario, "URL", "http:// or grpc://; default http://127.0.0.1:8000"},
      {"duration", "--duration", kScenario, "TIME", "How long to measure; default 10s"},
      {"warmup", "--warmup", kScenario, "TIME", "Traffic first that is not counted; default 2s"},
      {"timeout", "--timeout", kScenario, "TIME", "When to give up on a request; default 10s"},
      {"seed", "--seed", kScenario, "N", "For arrivals and inputs; default 1"},
      {"price_per_hour", "--price-per-hour", kScenario, "PRICE", "What the server costs"},
      {"max_connections", "--max-connections", kScenario, "N", "For each stream; default 4096"},
      {"model", "--model", kStream, "NAME", "The model to call"},
      {"api", "--api", kStream, "KIND:{kserve,chat,completions,embeddings}", "Default: found"},
      {"version", "--version", kStream, "VERSION", "Default: the server's choice"},
      {"key", "--key", kStream, "SOURCE", "A bearer key, as env:NAME or file:PATH"},
      {"tenant", "--tenant", kStream, "NAME", "A label for the report"},
      {"slo", "--slo", kStream, "TIME", "The latency to keep, such as 50ms"},
      {"first_token", "--first-token", kStream, "TIME", "The SLO of an answer's first token"},
      {"next_token", "--next-token", kStream, "TIME", "The SLO of each gap between its tokens"},
      {"attainment", "--attainment", kStream, "PERCENT", "How many must keep it; default 99%"},
      {"rate", "--rate", kStream, "RATE", "Requests a second, or a ramp such as 10..500"},
      {"arrivals", "--arrivals", kStream, "KIND:{poisson,constant,bursty}", "Default poisson"},
      {"burstiness", "--burstiness", kStream, "N", "Gaps' deviation over their mean; default 4"},
      {"trace", "--trace", kStream, "FILE", "Replay the times in a CSV file"},
      {"column", "--column", kStream, "NAME", "The trace's column of times"},
      {"speed", "--speed", kStream, "N", "Replay the trace this many times as fast"},
      {"concurrency", "--concurrency", kStream, "N", "Keep this many in flight, with no rate"},
      {"rows", "--rows", kStream, "N", "The first axis, or a range; default 1"},
      {"length", "--length", kStream, "N", "Other dynamic axes, or a range: 4..20; default 16"},
      {"shapes", "--shape", kStreamMap, "INPUT=1,3,224", "An input's whole shape"},
      {"values", "--value", kStreamMap, "INPUT=VALUE", "An input's value, or a range: 0..99"},
      {"prompt_tokens", "--prompt-tokens", kStream, "N",
       "A number, a range or the trace's column; default 128"},
      {"output_tokens", "--output-tokens", kStream, "N", "Likewise; default 64"},
      {"token_scale", "--token-scale", kStream, "N", "Multiply both lengths by this"},
      {"context", "--context", kStream, "N",
       "Shrink a request that would not fit this many tokens"},
      {"shared_prefix", "--shared-prefix", kStream, "N", "Tokens that all prompts start with"},
      {"ignore_eos", "--ignore-eos", kStream, "BOOLEAN", "false for a server that refuses it"},
      {"prompts", "--prompts", kStream, "FILE",
       "Send the prompts in a text file, one on each line"},
      {"inputs", "--inputs", kStream, "FILE", "Send the requests in a JSON file"},
      {"parameters", "--parameter", kStreamMap, "NAME=VALUE", "Such as priority=1 or class=batch"},
      {"headers", "--header", kStreamMap, "NAME:VALUE", "A header, or gRPC metadata"},
      {"encoding", "--encoding", kStream, "KIND:{binary,json}", "Over HTTP; default binary"},
  });
}();

// What was given for each flag, by its key.
using FlagValues = std::map<std::string_view, std::vector<std::string>>;

}  // namespace rateio::load
