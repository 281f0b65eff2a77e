// What to send, as read from a scenario file or from flags. docs/load.md describes each key.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>

#include "load/answer.h"
#include "load/arrivals.h"
#include "net/client_message.h"
#include "wire/client_codec.h"

namespace rateio::load {

inline constexpr Duration kLongestTimeout = std::chrono::hours(1);
// In one prompt, or one output.
inline constexpr int64_t kMostTokens = 1 << 20;

// Both ends belong to it.
template <typename T>
struct Range {
  T least{};
  T most{};
};

struct Inputs {
  std::optional<Range<int64_t>> rows;
  std::optional<Range<int64_t>> length;
  std::map<std::string, Shape> shapes;
  // As written, since only the model's metadata can say whether one is a number or a string.
  std::map<std::string, std::string> values;
  // Where the requests come from a file, its name and its text.
  std::string file;
  std::shared_ptr<const std::string> file_text;
};

// KServe's protocol, or one of OpenAI's routes.
enum class Api { kKserve, kChat, kCompletions, kEmbeddings };

// In the order of Api.
inline constexpr auto kApiNames =
    std::to_array<std::string_view>({"kserve", "chat", "completions", "embeddings"});

inline std::string_view name_of(Api api) { return kApiNames[static_cast<size_t>(api)]; }

// In tokens.
struct Lengths {
  Range<int64_t> range;
  // In place of the range, one for each request of the stream's trace. None is zero.
  std::shared_ptr<const std::vector<uint32_t>> column;

  // False where the user's own text decides it.
  bool is_set() const { return column || range.most > 0; }
};

// What is sent if the model is a language model.
struct Language {
  Lengths prompt_tokens;
  Lengths output_tokens;
  double token_scale = 1;
  // For a prompt and its output together. Zero is no limit.
  uint32_t context = 0;
  uint32_t shared_prefix = 0;
  bool ignore_eos = true;
  // The user's own, if any.
  std::shared_ptr<const std::vector<std::string>> prompts;
  // Why it cannot be sent, which is no error while the model may be of another kind.
  std::string fault;
};

struct Stream {
  std::string name;
  std::string tenant;
  wire::ModelName model;
  // With the key, so never to be printed.
  net::ClientHeaders headers;
  // Those that its keys allow, in the order to try them. prepare() leaves one.
  std::vector<Api> apis{Api::kKserve};
  // For the whole answer.
  std::optional<Duration> slo;
  TokenSlo token_slo;
  // The part of the requests that must be on time.
  double target = 0.99;
  // With a concurrency the loop is closed, and the arrivals play no part.
  uint32_t concurrency = 0;
  Arrivals arrivals;
  Inputs inputs;
  Language language;
  wire::RequestParameters parameters;
  bool binary = true;

  Api api() const { return apis.front(); }
  bool is_streamed() const { return api() == Api::kChat || api() == Api::kCompletions; }
  bool has_slo() const { return slo || token_slo.any(); }
};

struct Scenario {
  net::Url url{.address = {.port = 8000}};
  Duration duration = std::chrono::seconds(10);
  Duration warmup = std::chrono::seconds(2);
  Duration timeout = std::chrono::seconds(10);
  uint32_t seed = 1;
  std::optional<double> price_per_hour;
  uint32_t max_connections = 4096;
  std::vector<Stream> streams;
};

}  // namespace rateio::load
