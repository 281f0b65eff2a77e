#include "config/encoder.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/source.h"

namespace rateio::config {
namespace {

constexpr size_t kLongestPrompt = 4096;
constexpr size_t kMostPrompts = 256;

// As written, since it mostly ends with a space.
Result<std::string> read_prompt(const Setting& prompt) {
  if (prompt.node().kind != YamlNode::Kind::kText) {
    return prompt.refuse(R"(needs text in quotes, such as "query: ", or "" for none)");
  }
  if (prompt.node().text.size() > kLongestPrompt || !is_utf8(prompt.node().text)) {
    return prompt.refuse(fmt::format("must be UTF-8, of at most {} bytes", kLongestPrompt));
  }
  return prompt.node().text;
}

Result<> read_prompts(const Section& keys, Encoder& encoder) {
  if (const Setting* prompt = keys["prompt"]) encoder.prompt = RATEIO_TRY(read_prompt(*prompt));
  const Setting* prompts = keys["prompts"];
  if (!prompts) return {};
  for (const Setting& entry : RATEIO_TRY(prompts->named())) {
    if (encoder.prompts.size() == kMostPrompts) {
      return entry.refuse(fmt::format("goes over the limit of {} prompts", kMostPrompts));
    }
    encoder.prompts.push_back({entry.key(), RATEIO_TRY(read_prompt(entry))});
  }
  return {};
}

Result<> read_base(const Setting& base, Encoder& encoder) {
  const std::string text = RATEIO_TRY(base.text());
  if (equal_ignoring_case(text, "none")) {
    encoder.follows_base = false;
    return {};
  }
  encoder.base = RATEIO_TRY(base.locate(parse_source(text, base.folder())));
  const auto* hub = std::get_if<HubFile>(&*encoder.base);
  if (hub == nullptr || hub->file.empty()) return {};
  return base.refuse("names a file; write hf://OWNER/REPO, a folder, or none");
}

Result<> read_overrides(const Section& keys, Encoder& encoder) {
  if (const Setting* pooling = keys["pooling"]) {
    // In the order of Recipe::Pooling.
    const Words names = {"mean", "cls", "max", "last", "mean_sqrt_len", "weighted_mean", "graph"};
    const auto* chosen = std::ranges::find(names, RATEIO_TRY(pooling->choice(names)));
    encoder.pooling = static_cast<Recipe::Pooling>(chosen - names.begin());
  }
  for (const auto& [name, flag] :
       {std::pair("normalize", &encoder.normalizes), std::pair("lowercase", &encoder.lowercases),
        std::pair("matryoshka", &encoder.is_matryoshka)}) {
    if (const Setting* setting = keys[name]) *flag = RATEIO_TRY(setting->boolean());
  }
  if (const Setting* activation = keys["activation"]) {
    encoder.has_sigmoid = RATEIO_TRY(activation->choice({"sigmoid", "none"})) == "sigmoid";
  }
  if (const Setting* length = keys["max_tokens"]) {
    encoder.max_tokens = RATEIO_TRY(length->integer(8, kMostTokensInAText));
  }
  if (const Setting* output = keys["output"]) encoder.output = RATEIO_TRY(output->text());
  if (const Setting* base = keys["base"]) RATEIO_TRY(read_base(*base, encoder));
  return read_prompts(keys, encoder);
}

}  // namespace

Result<> read_encoder(const Setting& section, Model& model) {
  Encoder encoder{.is_declared = true};
  if (section.node().kind == YamlNode::Kind::kText) {
    encoder.is_declared = RATEIO_TRY(section.boolean());
    encoder.is_off = !encoder.is_declared;
  } else {
    const Section keys =
        RATEIO_TRY(section.section({"pooling", "normalize", "max_tokens", "lowercase", "prompt",
                                    "prompts", "activation", "matryoshka", "output", "base"}));
    RATEIO_TRY(read_overrides(keys, encoder));
  }
  if (model.language || model.python || model.ensemble || model.upstream) {
    return section.refuse("is only for ONNX models");
  }
  model.encoder = std::make_shared<const Encoder>(std::move(encoder));
  return {};
}

}  // namespace rateio::config
