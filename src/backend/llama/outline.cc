#include "backend/llama/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace rateio::backend::llama {
namespace {

using Tensor = GgufHeader::Tensor;
using Names = std::initializer_list<std::string_view>;

constexpr uint64_t kMostFiles = 1024;
// Of any one count of heads or width, and of their product in a layer.
constexpr uint64_t kWidest = 1 << 20;
constexpr uint64_t kLargestVocabulary = 1 << 24;
constexpr uint64_t kLargestState = 1 << 28;
// libllama aborts beyond it.
constexpr uint64_t kMostExperts = 512;
constexpr Bytes kLargestModel = mebibytes(uint64_t{1} << 26);

bool is_among(std::string_view name, Names names) { return std::ranges::contains(names, name); }

const GgufHeader::Value& value_of(const GgufHeader& header, std::string_view key) {
  static const GgufHeader::Value absent{.length = 0};
  const auto found = header.values.find(key);
  return found == header.values.end() ? absent : found->second;
}

uint64_t integer_of(const GgufHeader& header, std::string_view key) {
  const std::vector<uint64_t>& integers = value_of(header, key).integers;
  return integers.empty() ? 0 : integers.front();
}

Result<> add_other_files(GgufHeader& header, std::string_view name, const HeaderReader& read) {
  const uint64_t count = integer_of(header, "split.count");
  if (count <= 1) return {};
  if (count > kMostFiles) {
    return fail(Code::kTooLarge, "it is split into {} files; the limit is {}", count, kMostFiles);
  }
  const auto ending = [&](uint64_t i) { return fmt::format("-{:05}-of-{:05}.gguf", i + 1, count); };
  if (integer_of(header, "split.no") != 0 || !name.ends_with(ending(0))) {
    return fail(Code::kInvalid, "it is one of {} files; name the first, which must end in {}",
                count, ending(0));
  }
  name.remove_suffix(ending(0).size());
  for (uint64_t i = 1; i < count; ++i) {
    const std::string other = std::string(name) + ending(i);
    GgufHeader part = RATEIO_TRY(read(other));
    if (integer_of(part, "split.no") != i || integer_of(part, "split.count") != count) {
      return fail(Code::kInvalid, "{} is not part {} of {}", quote(other), i + 1, count);
    }
    std::ranges::move(part.tensors, std::back_inserter(header.tensors));
    if (header.tensors.size() > kMostTensors) {
      return fail(Code::kTooLarge, "it has more than the limit of {} tensors", kMostTensors);
    }
  }
  return {};
}

Result<> check_kind(const GgufHeader& header, std::string_view architecture) {
  const std::string& type = value_of(header, "general.type").text;
  if (is_among(type, {"adapter", "imatrix", "mmproj"}) || architecture == "clip") {
    return fail(Code::kInvalid, "it is no language model, but an add-on to one ({})",
                quote(architecture == "clip" ? "mmproj" : type));
  }
  if (architecture.empty()) return fail(Code::kInvalid, "it has no general.architecture");
  if (header.tensors.empty()) return fail(Code::kInvalid, "it has no weights");
  if (is_among(architecture, {"t5", "dream", "llada", "llada-moe", "rnd1", "wavtokenizer-dec"})) {
    return fail(Code::kUnsupported,
                "its architecture is {}; only decoders that write token by token, and encoders, "
                "are served",
                quote(architecture));
  }
  return {};
}

// Follows what libllama makes of a header.
class Surveyor {
 public:
  Surveyor(const GgufHeader& header, const std::string& architecture)
      : header_(header), outline_{.architecture = architecture} {}

  Result<Outline> survey() {
    RATEIO_TRY(read_dimensions());
    RATEIO_TRY(weigh_tensors());
    for (size_t i = 0; i < outline_.layers.size(); ++i) {
      RATEIO_TRY(add_attention(i));
      RATEIO_TRY(add_state(i));
    }
    return std::move(outline_);
  }

 private:
  // What a layer's tensors tell of it.
  struct Parts {
    bool is_recurrent = false;
    bool has_attention = false;
  };

  std::string full(std::string_view key) const {
    return fmt::format("{}.{}", outline_.architecture, key);
  }

  // A key may have one value for all layers, or one for each.
  Result<uint64_t> get(std::string_view key, uint64_t otherwise = 0, size_t layer = 0,
                       uint64_t most = kWidest) const {
    const std::vector<uint64_t>& integers = value_of(header_, full(key)).integers;
    if (integers.empty()) return otherwise;
    const uint64_t value = integers[std::min(layer, integers.size() - 1)];
    if (value <= most) return value;
    return fail(Code::kTooLarge, "its {} is {}; the limit is {}", quote(full(key)), value, most);
  }

  Result<uint64_t> require(std::string_view key, uint64_t most) const {
    if (const uint64_t value = RATEIO_TRY(get(key, 0, 0, most)); value > 0) return value;
    return fail(Code::kInvalid, "its {} is missing or 0", quote(full(key)));
  }

  Result<> read_dimensions() {
    const std::string& name = outline_.architecture;
    outline_.layers.resize(RATEIO_TRY(require("block_count", kMostLayers)));
    parts_.resize(outline_.layers.size());
    outline_.trained_context = RATEIO_TRY(require("context_length", UINT32_MAX));
    outline_.embedding = RATEIO_TRY(require("embedding_length", kWidest));
    const uint64_t vocabulary = value_of(header_, "tokenizer.ggml.tokens").length;
    if (vocabulary == 0 || vocabulary > kLargestVocabulary) {
      return fail(Code::kInvalid, "its tokenizer has {} tokens, not from 1 to {}", vocabulary,
                  kLargestVocabulary);
    }
    outline_.vocabulary = vocabulary;
    const uint64_t experts = RATEIO_TRY(get("expert_count", 0, 0, kMostExperts));
    experts_used_ = RATEIO_TRY(get("expert_used_count", 0, 0, experts));
    const bool is_cacheless = name.contains("bert") || name == "gemma-embedding";
    outline_.is_encoder =
        is_cacheless || name == "t5encoder" || RATEIO_TRY(get("attention.causal", 1)) == 0;
    // These state a window that libllama does not use.
    outline_.has_sliding_window =
        RATEIO_TRY(get("attention.sliding_window", name == "llama4" ? 1 : 0, 0, UINT32_MAX)) > 0 &&
        !is_among(name, {"llama", "phi3", "phimoe"});
    // The last layers may use the cache of earlier ones, or only serve to guess further tokens.
    const uint64_t count = outline_.layers.size();
    const uint64_t uncached = RATEIO_TRY(get("attention.shared_kv_layers", 0, 0, count)) +
                              RATEIO_TRY(get("nextn_predict_layers", 0, 0, count));
    cached_layers_ = is_cacheless ? 0 : count - std::min(uncached, count);
    return {};
  }

  Result<> weigh_tensors() {
    Bytes total;
    const Tensor* embeddings = nullptr;
    bool has_output = false;
    for (const Tensor& tensor : header_.tensors) {
      total = total + std::min(tensor.size, kLargestModel);
      if (total >= kLargestModel) {
        return fail(Code::kTooLarge, "it is over the limit of {}", to_string(kLargestModel));
      }
      const std::string_view name = tensor.name;
      const std::string_view stem = name.substr(0, name.find('.'));
      if (const size_t at = name.find("blk."); at != std::string_view::npos) {
        RATEIO_TRY(add_to_layer(tensor, name.substr(at + 4)));
      } else if (is_among(stem,
                          {"token_embd", "position_embd", "token_types", "per_layer_token_embd"})) {
        outline_.input = outline_.input + tensor.size;
      } else {
        outline_.output = outline_.output + tensor.size;
        outline_.active_parameters += tensor.elements;
      }
      if (name == "token_embd.weight") embeddings = &tensor;
      has_output |= name == "output.weight";
      outline_.has_learned_positions |= stem == "position_embd";
    }
    if (embeddings != nullptr && !has_output && !outline_.is_encoder) {
      outline_.tied = embeddings->size;
      outline_.active_parameters += embeddings->elements;
    }
    return {};
  }

  // `name` is such as "7.ffn_up.weight".
  Result<> add_to_layer(const Tensor& tensor, std::string_view name) {
    size_t index = kMostLayers;
    std::from_chars(name.begin(), name.end(), index);
    if (index >= outline_.layers.size()) {
      return fail(Code::kInvalid, "tensor {} is in none of its {} layers", quote(tensor.name),
                  outline_.layers.size());
    }
    Outline::Layer& layer = outline_.layers[index];
    layer.weights = layer.weights + tensor.size;
    layer.largest_tensor = std::max(layer.largest_tensor, tensor.size);
    const bool is_experts = name.contains("_exps.weight");
    const uint64_t copies = is_experts ? std::min(experts_used_, tensor.shape[2]) : tensor.shape[2];
    outline_.active_parameters += tensor.elements / std::max<uint64_t>(tensor.shape[2], 1) * copies;
    parts_[index].is_recurrent |=
        name.contains(".ssm_") || name.contains(".time_mix_") || name.contains(".shortconv.");
    parts_[index].has_attention |= name.contains(".attn_output.");
    if (name.ends_with(".weight")) {
      layer.activations = std::max(layer.activations, activations_at(tensor, name, is_experts));
    }
    return {};
  }

  // The numbers in hand for a token while this matrix is applied, beside the layer's input.
  uint64_t activations_at(const Tensor& tensor, std::string_view name, bool is_experts) const {
    const uint64_t inputs = std::min(tensor.shape[0], kWidest);
    const uint64_t outputs = std::min(tensor.shape[1], kWidest);
    // The gate, the up projection and their product; and each expert's answer, weighted or not.
    if (name.contains(".ffn_down")) {
      return is_experts ? experts_used_ * std::max(3 * inputs, inputs + 2 * outputs) : 3 * inputs;
    }
    return name.contains(".ssm_in.") ? 3 * outputs : inputs + outputs;
  }

  Result<> add_attention(size_t i) {
    const uint64_t heads = RATEIO_TRY(get("attention.head_count", 0, i));
    const uint64_t cached_heads = RATEIO_TRY(get("attention.head_count_kv", heads, i));
    if (heads == 0 || cached_heads == 0 || (parts_[i].is_recurrent && !parts_[i].has_attention)) {
      return {};
    }
    const uint64_t first_heads = RATEIO_TRY(get("attention.head_count"));
    const uint64_t usual = outline_.embedding / (first_heads > 0 ? first_heads : heads);
    uint64_t key = RATEIO_TRY(get("attention.key_length", usual));
    uint64_t value = RATEIO_TRY(get("attention.value_length", usual));
    if (RATEIO_TRY(get("attention.sliding_window_pattern", 0, i)) == 1) {
      key = RATEIO_TRY(get("attention.key_length_swa", key));
      value = RATEIO_TRY(get("attention.value_length_swa", value));
    }
    if (std::max(heads, cached_heads) * std::max(key, value) > kWidest) {
      return fail(Code::kTooLarge, "the heads of layer {} are wider than the limit of {}", i,
                  kWidest);
    }
    Outline::Layer& layer = outline_.layers[i];
    layer.heads = heads;
    layer.key_length = key;
    layer.value_length = value;
    layer.activations = std::max(layer.activations, heads * (2 * key + value));
    if (i >= cached_layers_) return {};
    layer.keys = cached_heads * key;
    // Latent attention reads its values from its keys.
    layer.values = RATEIO_TRY(get("attention.key_length_mla")) > 0 ? 0 : cached_heads * value;
    return {};
  }

  // A short history for the convolution or the token shift, and the state proper.
  Result<uint64_t> numbers_in_state() const {
    const uint64_t embedding = outline_.embedding;
    if (const uint64_t head = RATEIO_TRY(get("wkv.head_size"))) {
      return embedding * (RATEIO_TRY(get("token_shift_count", 2)) + head);
    }
    if (const uint64_t kept = RATEIO_TRY(get("shortconv.l_cache"))) return embedding * (kept - 1);
    const uint64_t history = std::max<uint64_t>(RATEIO_TRY(get("ssm.conv_kernel", 4)), 1) - 1;
    if (const uint64_t head = RATEIO_TRY(get("kda.head_dim"))) {
      return RATEIO_TRY(get("attention.head_count")) * head * (3 * history + head);
    }
    const uint64_t inner = RATEIO_TRY(get("ssm.inner_size"));
    const uint64_t state = RATEIO_TRY(get("ssm.state_size"));
    return history * (inner + 2 * RATEIO_TRY(get("ssm.group_count")) * state) + inner * state;
  }

  Result<> add_state(size_t i) {
    if (!parts_[i].is_recurrent) return {};
    const uint64_t numbers = RATEIO_TRY(numbers_in_state());
    if (numbers > kLargestState) {
      return fail(Code::kTooLarge, "a layer's state has {} numbers; the limit is {}", numbers,
                  kLargestState);
    }
    outline_.layers[i].state = {numbers * sizeof(float)};
    return {};
  }

  const GgufHeader& header_;
  Outline outline_;
  std::vector<Parts> parts_;
  uint64_t experts_used_ = 0;
  uint64_t cached_layers_ = 0;
};

}  // namespace

Bytes Outline::weights() const {
  Bytes total = input + output;
  for (const Layer& layer : layers) total = total + layer.weights;
  return total;
}

Result<Outline> read_outline(GgufHeader header, std::string_view name, const HeaderReader& read) {
  RATEIO_TRY(add_other_files(header, name, read));
  const std::string& architecture = value_of(header, "general.architecture").text;
  RATEIO_TRY(check_kind(header, architecture));
  return Surveyor(header, architecture).survey();
}

}  // namespace rateio::backend::llama
