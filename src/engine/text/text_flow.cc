#include "engine/text/text_flow.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "engine/text/parts.h"
#include "wire/json.h"

namespace rateio::engine::text {
namespace {

using config::Recipe;
using wire::Json;

constexpr size_t kTokenizer = 0;
constexpr size_t kGraph = 1;
// About 15 ms of the tokenizer, which other requests wait behind.
constexpr size_t kChunkSize = size_t{32} << 10;
// What is queued at once. Enough to fill every lane's batch, with texts of nearly one length.
constexpr size_t kMostCallsOut = 256;
constexpr size_t kMostTokensOut = size_t{1} << 16;

// Its shape tells the pool how much work it is, as that of a tensor of strings would not.
Tensor bytes_tensor(std::string name, Buffer bytes) {
  const auto size = static_cast<int64_t>(bytes.size());
  return {std::move(name), DataType::kUint8, {size}, std::move(bytes)};
}

// What tokenizer.py is to do. With a `query`, it makes pairs.
Tensor settings_for(const Recipe& recipe, const std::string& prompt, const std::string* query) {
  const auto stated = [](std::optional<bool> is_on) { return is_on ? Json{*is_on} : Json{}; };
  Json frame;
  if (recipe.frame) frame = {Json::Array{Json{recipe.frame->before}, Json{recipe.frame->after}}};
  const Json settings{Json::Object{
      {"max_tokens", {int64_t{recipe.max_tokens}}},
      {"cuts_left", {recipe.cuts_left}},
      {"lowercases", {recipe.lowercases}},
      {"normalizer", Json{Json::Object{{"lowercase", stated(recipe.is_uncased)},
                                       {"strip_accents", stated(recipe.strips_accents)},
                                       {"handle_chinese_chars", stated(recipe.splits_chinese)}}}},
      {"frame", frame},
      {"prompt", {prompt}},
      {"query", query != nullptr ? Json{*query} : Json{}},
  }};
  return bytes_tensor("settings", Buffer::adopt(to_string(settings)));
}

// The first of the prompts that the model has, or else its default.
std::string prompt_among(const Recipe& recipe, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(recipe.prompts, name, &Recipe::Prompt::name);
    if (found != recipe.prompts.end() && !found->text.empty()) return found->text;
  }
  return recipe.prompt;
}

}  // namespace

Result<std::shared_ptr<TextFlow>> TextFlow::make(const Catalog& catalog, TenantId tenant,
                                                 ModelId model,
                                                 std::shared_ptr<const Texts> asked) {
  const config::Model& own = catalog.model(model);
  const ModelId tokenizer =
      RATEIO_TRY(catalog.find_part(tenant, tokenizer_of(own.name), own.version));
  const ModelId graph = RATEIO_TRY(catalog.find_part(tenant, graph_of(own.name), own.version));
  return std::make_shared<TextFlow>(describe(own), tokenizer, graph, std::move(asked));
}

TextFlow::TextFlow(std::string model, ModelId tokenizer, ModelId graph,
                   std::shared_ptr<const Texts> asked)
    : model_(std::move(model)), asked_(std::move(asked)) {
  const std::vector<std::string>& texts = asked_->texts;
  for (size_t first = 0, end = 0; first < texts.size(); first = end) {
    std::string packed;
    while (end < texts.size() && packed.size() < kChunkSize) append_string(packed, texts[end++]);
    chunks_.push_back({first, end - first, Buffer::adopt(std::move(packed))});
  }
  callees_ = {{{tokenizer, 1, static_cast<uint32_t>(chunks_.size())},
               {graph, 0, static_cast<uint32_t>(texts.size())}}};
}

Result<> TextFlow::check_dimensions(int64_t width) const {
  const int64_t wanted = asked_->dimensions.value_or(width);
  if (wanted == width || (wanted < width && recipe().is_matryoshka)) return {};
  return fail(Code::kInvalid, "\"dimensions\" is {}, but {} gives {}{}", wanted, model_, width,
              wanted > width ? ""
                             : ", and is not known to be trained for shorter vectors; leave it "
                               "out, or have its config say \"encoder: {matryoshka: true}\"");
}

Result<std::string> TextFlow::choose_prompt() const {
  if (recipe().pooling == Recipe::Pooling::kScore) return recipe().prompt;
  if (asked_->query) return prompt_among(recipe(), {"document", "passage", "corpus"});
  if (!asked_->prompt_name) return recipe().prompt;
  std::string names;
  for (const Recipe::Prompt& prompt : recipe().prompts) {
    if (prompt.name == *asked_->prompt_name) return prompt.text;
    names += (names.empty() ? "" : ", ") + quote(prompt.name);
  }
  return fail(Code::kInvalid, "{} has no prompt named {}; it has {}", model_,
              quote(*asked_->prompt_name), names.empty() ? "none" : names);
}

Result<Flow::Calls> TextFlow::begin(std::span<const std::shared_ptr<const ServedModel>> served) {
  graph_ = served[kGraph];
  const bool scores = recipe().pooling == Recipe::Pooling::kScore;
  if (scores && !asked_->query) {
    return fail(Code::kInvalid,
                "{} is a cross-encoder, which scores pairs of texts and gives no embeddings; use "
                "/v1/rerank",
                model_);
  }
  const Shape& shape = graph_->signature.outputs.front().shape;
  if (shape.back() != kDynamic) RATEIO_TRY(check_dimensions(shape.back()));

  const Tensor settings =
      settings_for(recipe(), RATEIO_TRY(choose_prompt()), scores ? &*asked_->query : nullptr);
  Calls calls;
  const auto tokenize = [&](const Tensor& how) {
    const auto tag = static_cast<uint32_t>(calls.size());
    calls.push_back({kTokenizer, tag, {bytes_tensor("texts", chunks_[tag].texts), how}});
  };
  while (calls.size() < chunks_.size()) tokenize(settings);
  if (asked_->query && !scores) {
    std::string packed;
    append_string(packed, *asked_->query);
    chunks_.push_back({asked_->texts.size(), 1, Buffer::adopt(std::move(packed))});
    tokenize(settings_for(recipe(), prompt_among(recipe(), {"query"}), nullptr));
  }
  chunks_left_ = chunks_.size();
  tokens_.resize(chunks_.back().first + chunks_.back().count);
  results_.resize(tokens_.size());
  return calls;
}

Result<> TextFlow::note_tokens(const Chunk& chunk, const backend::Tensors& outputs) {
  const auto malformed = [&] {
    return fail(Code::kInternal, "the tokenizer of {} gave a malformed answer", model_);
  };
  if (outputs.size() != 3 || outputs[0].data.size() != outputs[1].data.size() ||
      outputs[2].data.size() != chunk.count * sizeof(uint32_t)) {
    return malformed();
  }
  const Buffer& ids = outputs[0].data;
  for (size_t i = 0, offset = 0; i < chunk.count; ++i) {
    const size_t count = load_element<uint32_t>(outputs[2].data.view(), i);
    const size_t size = count * sizeof(int32_t);
    if (count > recipe().max_tokens || offset + size > ids.size()) return malformed();
    if (count == 0) {
      return fail(Code::kInvalid, "{} finds no token in text {}", model_, chunk.first + i);
    }
    tokens_[chunk.first + i] = {ids.slice(offset, size), outputs[1].data.slice(offset, size)};
    read_ += count;
    offset += size;
  }
  return {};
}

Result<Flow::Calls> TextFlow::resume(uint32_t tag, backend::Tensors outputs) {
  if (chunks_left_ == 0) {
    results_[tag] = std::move(outputs.front());
    --calls_out_;
    tokens_out_ -= tokens_[tag].count();
    return next_calls();
  }
  RATEIO_TRY(note_tokens(chunks_[tag], outputs));
  // A quota of tokens takes the request whole or not at all, so nothing runs before they are known.
  if (--chunks_left_ > 0) return Calls();
  unsent_.resize(tokens_.size());
  std::ranges::iota(unsent_, 0U);
  std::ranges::sort(unsent_, {}, [&](uint32_t text) { return tokens_[text].count(); });
  return next_calls();
}

Flow::Calls TextFlow::next_calls() {
  Calls calls;
  while (!unsent_.empty() && calls_out_ < kMostCallsOut && tokens_out_ < kMostTokensOut) {
    const uint32_t text = unsent_.back();
    unsent_.pop_back();
    ++calls_out_;
    tokens_out_ += tokens_[text].count();
    calls.push_back({kGraph, text, inputs_for(tokens_[text])});
  }
  return calls;
}

backend::Tensors TextFlow::inputs_for(const Tokens& tokens) const {
  backend::Tensors inputs;
  for (const TensorSpec& spec : graph_->signature.inputs) {
    const int64_t length = std::max(spec.shape[1], static_cast<int64_t>(tokens.count()));
    const Buffer data = Buffer::allocate(length * element_size(spec.type));
    const auto fill = [&](const auto& value_at) {
      visit_element(spec.type, [&]<typename T>(T) {
        for (size_t i = 0; i < tokens.count(); ++i) {
          store_element(data.data(), i, static_cast<T>(value_at(i)));
        }
      });
    };
    if (spec.name == "attention_mask") {
      fill([](size_t /*place*/) { return 1; });
    } else if (spec.name == "position_ids") {
      fill([&](size_t place) { return static_cast<int32_t>(place + recipe().first_position); });
    } else {
      const std::string_view given = (spec.name == "input_ids" ? tokens.ids : tokens.types).view();
      fill([&](size_t place) { return load_element<int32_t>(given, place); });
    }
    inputs.push_back({spec.name, spec.type, {1, length}, data});
  }
  return inputs;
}

}  // namespace rateio::engine::text
