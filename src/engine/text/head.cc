#include "engine/text/head.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace rateio::engine::text {
namespace {

using Pooling = config::Recipe::Pooling;

constexpr std::string_view kMask = "attention_mask";
constexpr auto kInputs =
    std::to_array<std::string_view>({"input_ids", kMask, "token_type_ids", "position_ids"});

bool has_floats(const TensorSpec& spec) {
  return spec.type != DataType::kBytes &&
         visit_element(spec.type, []<typename T>(T) { return !std::is_integral_v<T>; });
}

Result<TensorSpec> choose_output(const config::Recipe& recipe, std::span<const TensorSpec> specs) {
  if (!recipe.output.empty()) return specs[RATEIO_TRY(find_tensor(specs, recipe.output, "output"))];
  std::vector<std::string_view> names{"sentence_embedding", "last_hidden_state", "token_embeddings",
                                      "logits"};
  if (recipe.pooling == Pooling::kScore) names = {"logits"};
  if (recipe.is_pooling_chosen && recipe.pooling != Pooling::kGraph) {
    names = {"last_hidden_state", "token_embeddings"};
  }
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(specs, name, &TensorSpec::name);
    if (found != specs.end()) return *found;
  }
  // BERT's pooler is of its pre-training, and few embedding models use it.
  if (specs.size() == 1 && specs.front().name != "pooler_output") return specs.front();
  return fail(Code::kInvalid, "{}; name the one to use as encoder.output",
              find_tensor(specs, names.front(), "output").error().message);
}

Result<Pooling> choose_pooling(const config::Recipe& recipe, const TensorSpec& output) {
  const auto refuse = [&](std::string_view wanted) {
    return fail(Code::kInvalid, "output {} is {} {}, which is not {}", quote(output.name),
                to_string(output.type), to_string(output.shape), wanted);
  };
  const size_t rank = has_floats(output) ? output.shape.size() : 0;
  if (recipe.pooling == Pooling::kScore || (output.name == "logits" && !recipe.is_pooling_chosen)) {
    // Some exports leave the number of labels open, and the run then shows it.
    if (rank == 1 || (rank == 2 && output.shape[1] <= 1)) return Pooling::kScore;
    return refuse("one score for each pair of texts");
  }
  if (recipe.pooling == Pooling::kGraph || (rank == 2 && !recipe.is_pooling_chosen)) {
    if (rank == 2) return Pooling::kGraph;
    return refuse("a vector for each text");
  }
  if (rank != 3) return refuse("a vector for each token");
  if (recipe.obstacle.empty()) return recipe.pooling;
  return fail(Code::kInvalid,
              "{}; export it with its \"sentence_embedding\" output, or set encoder.pooling to "
              "serve the vectors of that pooling alone",
              recipe.obstacle);
}

// Padding comes last, and only a model of one length sees any here.
size_t count_tokens(const backend::Tensors& inputs, size_t length) {
  const auto mask = std::ranges::find(inputs, kMask, &Tensor::name);
  if (mask == inputs.end()) return length;
  return std::min<size_t>(length, std::ranges::count(floats_of(*mask), 1.0F));
}

// `tokens` is not empty.
std::vector<float> pool_tokens(Pooling pooling, std::span<const float> tokens, size_t width) {
  const size_t count = tokens.size() / width;
  const auto row = tokens.subspan(pooling == Pooling::kLast ? tokens.size() - width : 0, width);
  std::vector<float> pooled(row.begin(), row.end());
  if (pooling == Pooling::kCls || pooling == Pooling::kLast) return pooled;
  float weights = 1;
  for (size_t token = 1; token < count; ++token) {
    const float weight = pooling == Pooling::kWeighted ? static_cast<float>(token + 1) : 1;
    weights += weight;
    for (size_t i = 0; i < width; ++i) {
      const float value = tokens[token * width + i];
      pooled[i] =
          pooling == Pooling::kMax ? std::max(pooled[i], value) : pooled[i] + weight * value;
    }
  }
  if (pooling == Pooling::kMax) return pooled;
  for (float& value : pooled) value /= pooling == Pooling::kMeanSqrt ? std::sqrt(weights) : weights;
  return pooled;
}

Result<> apply_head(const config::Recipe& recipe, const backend::Tensors& inputs, Tensor& output) {
  std::vector<float> values = floats_of(output);
  const bool is_score = recipe.pooling == Pooling::kScore;
  if (values.empty() || (is_score && values.size() != 1)) {
    return fail(Code::kInternal, "output {} has the shape {} for one text", quote(output.name),
                to_string(output.shape));
  }
  if (output.shape.size() == 3) {
    const auto width = static_cast<size_t>(output.shape[2]);
    const size_t count = std::max<size_t>(1, count_tokens(inputs, values.size() / width));
    values = pool_tokens(recipe.pooling, std::span(values).first(count * width), width);
    output.shape = {1, 1, output.shape[2]};
  }
  if (is_score && recipe.has_sigmoid) values[0] = 1 / (1 + std::exp(-values[0]));
  if (!is_score && recipe.normalizes) normalize(values);
  visit_element(output.type, [&]<typename T>(T) {
    output.data = Buffer::allocate(values.size() * sizeof(T));
    for (size_t i = 0; i < values.size(); ++i) {
      store_element(output.data.data(), i, static_cast<T>(values[i]));
    }
  });
  return {};
}

}  // namespace

Result<> check_inputs(const Signature& signature) {
  for (const TensorSpec& spec : signature.inputs) {
    if (!std::ranges::contains(kInputs, spec.name) || spec.type == DataType::kBytes ||
        spec.shape.size() != 2 || spec.shape[0] > 1) {
      return fail(Code::kInvalid, "it takes the input {} of shape {}, which no tokenizer gives",
                  quote(spec.name), to_string(spec.shape));
    }
  }
  return find_tensor(signature.inputs, kInputs.front(), "input").transform([](size_t) {});
}

Result<> fit_recipe(config::Recipe recipe, ServedModel& served) {
  Signature& signature = served.signature;
  RATEIO_TRY(check_inputs(signature));
  if (const int64_t length = signature.inputs.front().shape.at(1); length != kDynamic) {
    if (length < 8 || length > int64_t{config::kMostTokensInAText} ||
        !std::ranges::contains(signature.inputs, kMask, &TensorSpec::name)) {
      return fail(Code::kInvalid, "it takes exactly {} tokens, which texts cannot be padded to",
                  length);
    }
    recipe.max_tokens = std::min(recipe.max_tokens, static_cast<uint32_t>(length));
  }
  TensorSpec output = RATEIO_TRY(choose_output(recipe, signature.outputs));
  recipe.pooling = RATEIO_TRY(choose_pooling(recipe, output));
  recipe.output = output.name;
  // Pooling leaves one token, whatever length the graph declares.
  if (output.shape.size() == 3) output.shape[1] = kDynamic;
  signature.outputs = {std::move(output)};
  served.recipe = std::move(recipe);
  return {};
}

bool is_fitted(const ServedModel& served) {
  const Signature& signature = served.signature;
  const auto is_short = [](const TensorSpec& input) {
    return input.shape[1] <= int64_t{config::kMostTokensInAText};
  };
  return served.recipe && served.recipe->max_tokens <= config::kMostTokensInAText &&
         check_inputs(signature) && signature.inputs.size() <= kInputs.size() &&
         std::ranges::all_of(signature.inputs, is_short) && signature.outputs.size() == 1 &&
         !signature.outputs.front().shape.empty();
}

std::optional<backend::Padding> padding_for(const Signature& signature) {
  if (!std::ranges::contains(signature.inputs, kMask, &TensorSpec::name)) return std::nullopt;
  backend::Padding padding{.outputs = {{}}};
  for (const TensorSpec& spec : signature.inputs) {
    if (spec.shape[1] != kDynamic) return std::nullopt;
    // The mask hides it, so any token will do.
    padding.inputs.push_back({{1}, std::string(element_size(spec.type), '\0'), spec.name == kMask});
  }
  if (signature.outputs.front().shape.size() == 3) padding.outputs.front().axes = {1};
  return padding;
}

void apply_heads(const config::Recipe& recipe, std::span<const backend::Tensors* const> inputs,
                 Result<std::vector<backend::Tensors>>& outputs) {
  for (size_t i = 0; outputs && i < inputs.size(); ++i) {
    const Result<> applied = apply_head(recipe, *inputs[i], (*outputs)[i].front());
    if (!applied) outputs = std::unexpected(applied.error());
  }
}

std::vector<float> floats_of(const Tensor& tensor) {
  if (tensor.type == DataType::kBytes) return {};
  return visit_element(tensor.type, [&]<typename T>(T) {
    const std::string_view data = tensor.data.view();
    std::vector<float> values(data.size() / sizeof(T));
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(static_cast<double>(load_element<T>(data, i)));
    }
    return values;
  });
}

void normalize(std::span<float> vector) {
  double squares = 0;
  for (const double value : vector) squares += value * value;
  const auto length = static_cast<float>(std::max(std::sqrt(squares), 1e-12));
  for (float& value : vector) value /= length;
}

}  // namespace rateio::engine::text
