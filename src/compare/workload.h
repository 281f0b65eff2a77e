// What both sides of a comparison are given, and what is known of each beside its answers.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "base/units.h"

namespace rateio::compare {

// A request, or its answer.
using Tensors = std::vector<Tensor>;

enum class Kind {
  // An ONNX model's own inputs and outputs.
  kTensors,
  // A BYTES "text" is answered by an FP32 "embedding".
  kEmbeddings,
  // A request is a part of a passage, as INT32: its "tokens", the "next" token after each, and its
  // "position" in the passage. drift.h describes the answer.
  kLanguage,
};

// In the order of Kind.
inline constexpr auto kKindNames =
    std::to_array<std::string_view>({"tensors", "embeddings", "language"});

inline std::string_view name_of(Kind kind) { return kKindNames[static_cast<size_t>(kind)]; }

inline std::string_view describe(Kind kind) {
  constexpr std::array kModels{"an ONNX model", "a GGUF model that embeds", "a language model"};
  return kModels[static_cast<size_t>(kind)];
}

// The tokens in one request to a language model. Each has a logit for the whole vocabulary, so this
// bounds the memory that scoring takes.
inline constexpr size_t kMostScoredAtOnce = 64;
inline constexpr uint32_t kLongestPassage = 1 << 20;
inline constexpr uint32_t kMostRuns = 100'000;

struct Workload {
  Kind kind = Kind::kTensors;
  // A file's name, or "seed 1".
  std::string origin;
  bool is_generated = false;
  // Never empty.
  std::vector<Tensors> requests;
  // For a GGUF model: the most tokens in a passage or a text.
  uint32_t context = 0;
  // For a language model: what a timed run reads, and writes. Together at most `context`.
  uint32_t prompt_tokens = 0;
  uint32_t output_tokens = 0;
  // For a language model: the start of the text, which both sides should tokenise alike.
  std::string sample;
};

// Of runs of one kind. All but the count are for one run.
struct Timing {
  uint64_t runs = 0;
  double p50_ms = 0;
  double p95_ms = 0;
  // Means.
  double mean_ms = 0;
  double device_ms = 0;
  double tokens = 0;
};

// Its strings are printable.
struct Profile {
  std::string model;
  std::string runtime;
  std::string device;
  // The device's, and those that one run uses.
  uint32_t lanes = 1;
  uint32_t threads = 1;
  Bytes weights;
  Bytes cache;
  Bytes working;
  // What its figures do not show: "runs unbatched: ...". Mostly empty.
  std::string caveat;
  // For a language model: digests of its vocabulary, and of the tokens of the workload's sample.
  std::string vocabulary;
  std::string sample_tokens;
  // A request, or a language model's prompt; and each token that it writes.
  std::optional<Timing> request;
  std::optional<Timing> next_token;
};

template <typename T>
Tensor tensor_of(std::string name, DataType type, Shape shape, std::span<const T> values) {
  return {std::move(name), type, std::move(shape),
          Buffer::copy_of({reinterpret_cast<const char*>(values.data()), values.size_bytes()})};
}

// Requires a tensor of that type.
template <typename T>
std::vector<T> values_of(const Tensor& tensor) {
  std::vector<T> values(tensor.data.size() / sizeof(T));
  if (!values.empty()) std::memcpy(values.data(), tensor.data.data(), tensor.data.size());
  return values;
}

}  // namespace rateio::compare
