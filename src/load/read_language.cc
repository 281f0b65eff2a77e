#include "load/read_language.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/text.h"
#include "config/text_file.h"
#include "load/samples.h"

namespace rateio::load {
namespace {

using config::Setting;
using config::YamlNode;

constexpr int64_t kUsualPromptTokens = 128;
constexpr int64_t kUsualOutputTokens = 64;
constexpr int64_t kMostEmbeddedRows = 2048;

// Each key rules out the APIs that have no use for it.
class ApiChoice {
 public:
  Result<> allow(const Setting* setting, std::string_view key, std::initializer_list<Api> apis) {
    if (!setting) return {};
    const auto is_out = [&](Api api) { return !std::ranges::contains(apis, api); };
    if (std::erase_if(left_, is_out) == 0) return {};
    if (left_.empty()) {
      return setting->refuse(fmt::format("does not go with {}; remove one of them", decided_by_));
    }
    decided_by_ += fmt::format("{}{}", decided_by_.empty() ? "" : " and ", key);
    return {};
  }

  const std::vector<Api>& left() const { return left_; }

 private:
  std::vector<Api> left_{Api::kKserve, Api::kChat, Api::kCompletions, Api::kEmbeddings};
  std::string decided_by_;
};

bool is_section(const Setting* setting) {
  return setting && setting->node().kind == YamlNode::Kind::kMap;
}

Result<std::vector<Api>> read_apis(const Keys& keys) {
  using enum Api;
  ApiChoice choice;
  if (const Setting* named = keys("api")) {
    const std::string_view name =
        RATEIO_TRY(named->choice({"kserve", "chat", "completions", "embeddings"}));
    const auto api = static_cast<Api>(std::ranges::find(kApiNames, name) - kApiNames.begin());
    RATEIO_TRY(choice.allow(named, fmt::format("the api {}", name), {api}));
  }
  const auto allow = [&](config::Words names, std::initializer_list<Api> apis) -> Result<> {
    for (const std::string_view key : names) RATEIO_TRY(choice.allow(keys(key), key, apis));
    return {};
  };
  RATEIO_TRY(allow({"version", "length", "shapes", "values", "encoding"}, {kKserve}));
  RATEIO_TRY(allow({"rows"}, {kKserve, kEmbeddings}));
  RATEIO_TRY(
      allow({"first_token", "next_token", "output_tokens", "ignore_eos"}, {kChat, kCompletions}));
  if (is_section(keys("slo"))) {
    RATEIO_TRY(choice.allow(keys("slo"), "an slo on tokens", {kChat, kCompletions}));
  }
  RATEIO_TRY(allow({"prompt_tokens", "prompts", "shared_prefix", "token_scale", "context"},
                   {kChat, kCompletions, kEmbeddings}));
  return choice.left();
}

Result<> read_token_slo(TokenSlo& slo, const Keys& keys) {
  if (const Setting* first = keys("first_token")) slo.first_token = RATEIO_TRY(first->duration());
  if (const Setting* next = keys("next_token")) slo.next_token = RATEIO_TRY(next->duration());
  return {};
}

// It may be written as a server's config has it, or as the flags do.
Result<> read_slos(Stream& stream, const Keys& keys) {
  const Setting* slo = keys("slo");
  if (!is_section(slo)) {
    if (slo) stream.slo = RATEIO_TRY(slo->duration());
    return read_token_slo(stream.token_slo, keys);
  }
  RATEIO_TRY(exclude(keys, "slo", {"first_token", "next_token"}));
  const config::Section section = RATEIO_TRY(slo->section({"first_token", "next_token"}));
  if (slo->empty()) return slo->refuse("needs a first_token or a next_token");
  return read_token_slo(stream.token_slo, [&](std::string_view key) { return section[key]; });
}

bool names_column(const Setting* setting) {
  if (!setting || setting->node().kind != YamlNode::Kind::kText) return false;
  const std::string_view text = trim(setting->node().text);
  return !text.empty() && !std::string_view("0123456789-+.").contains(text.front());
}

// A trace's own column is for a stream that says nothing else.
Result<Lengths> read_lengths(const Setting* setting, TokenColumn& column, int64_t usual,
                             std::string& fault) {
  if (setting && !names_column(setting)) {
    return Lengths{.range = *RATEIO_TRY(read_sizes(setting, kMostTokens))};
  }
  if (setting && !column.fault.empty()) return setting->refuse(column.fault);
  if (fault.empty()) fault = column.fault;
  if (column.counts.empty()) return Lengths{.range = {usual, usual}};
  return Lengths{.column = std::make_shared<const std::vector<uint32_t>>(std::move(column.counts))};
}

Result<std::shared_ptr<const std::vector<std::string>>> read_prompts(const Setting& file) {
  const std::string text =
      RATEIO_TRY(file.locate(config::read_text_file(RATEIO_TRY(file.path()), kLargestInputsFile)));
  if (!is_utf8(text)) return file.refuse("is not UTF-8; save the file in that encoding");
  std::vector<std::string> prompts;
  for (const auto line : std::views::split(text, '\n')) {
    if (trim(std::string_view(line)).empty()) continue;
    if (prompts.size() == kMostFileSamples) {
      return file.refuse(fmt::format("has more than the limit of {} prompts", kMostFileSamples));
    }
    prompts.emplace_back(std::string_view(line));
  }
  if (prompts.empty()) return file.refuse("holds no prompt");
  return std::make_shared<const std::vector<std::string>>(std::move(prompts));
}

Result<> read_texts(Language& language, const Keys& keys, Recording& recording) {
  RATEIO_TRY(exclude(keys, "inputs", {"prompts", "prompt_tokens", "shared_prefix", "context"}));
  RATEIO_TRY(exclude(keys, "prompts", {"prompt_tokens", "shared_prefix", "context"}));
  if (keys("prompts")) {
    language.prompts = RATEIO_TRY(read_prompts(*keys("prompts")));
  } else if (!keys("inputs")) {
    language.prompt_tokens = RATEIO_TRY(read_lengths(keys("prompt_tokens"), recording.prompt_tokens,
                                                     kUsualPromptTokens, language.fault));
  }
  if (!keys("inputs") || keys("output_tokens")) {
    language.output_tokens = RATEIO_TRY(read_lengths(keys("output_tokens"), recording.output_tokens,
                                                     kUsualOutputTokens, language.fault));
    return {};
  }
  for (const std::string_view key : {"ignore_eos", "token_scale"}) {
    if (keys(key))
      return keys(key)->refuse("needs output_tokens, since inputs are sent as they are");
  }
  return {};
}

// Of the generated prompts.
double longest(const Language& language) {
  const Lengths& lengths = language.prompt_tokens;
  const int64_t most = lengths.column ? std::ranges::max(*lengths.column) : lengths.range.most;
  const double tokens = static_cast<double>(most) * language.token_scale;
  return language.context > 0 ? std::min<double>(tokens, language.context) : tokens;
}

}  // namespace

Result<TraceColumns> read_trace_columns(const Keys& keys) {
  const auto column = [&](std::string_view key) -> Result<std::string> {
    if (!names_column(keys(key))) return "";
    if (keys("trace")) return keys(key)->text();
    return keys(key)->refuse(
        fmt::format("must be a number, a range such as 100..500 or a column of a trace, not {}",
                    quote(keys(key)->node().text)));
  };
  return TraceColumns{keys("column") ? RATEIO_TRY(keys("column")->text()) : "",
                      RATEIO_TRY(column("prompt_tokens")), RATEIO_TRY(column("output_tokens"))};
}

Result<> read_language(Stream& stream, const Keys& keys, Recording& recording) {
  stream.apis = RATEIO_TRY(read_apis(keys));
  RATEIO_TRY(read_slos(stream, keys));
  Language& language = stream.language;
  RATEIO_TRY(read_texts(language, keys, recording));
  if (const Setting* prefix = keys("shared_prefix")) {
    language.shared_prefix = RATEIO_TRY(prefix->integer(0, kMostTokens));
    const Lengths& prompt = language.prompt_tokens;
    if (!prompt.column && std::cmp_greater_equal(language.shared_prefix, prompt.range.most)) {
      return prefix->refuse(
          fmt::format("is a part of the prompt, so it must be less than {}, which "
                      "is its prompt_tokens",
                      prompt.range.most));
    }
  }
  if (const Setting* scale = keys("token_scale")) {
    language.token_scale = RATEIO_TRY(scale->number(0.001, 1000));
  }
  if (keys("context")) language.context = RATEIO_TRY(keys("context")->integer(16, kMostTokens));
  if (keys("ignore_eos")) language.ignore_eos = RATEIO_TRY(keys("ignore_eos")->boolean());
  if (const auto& rows = stream.inputs.rows; rows && rows->most > kMostEmbeddedRows) {
    language.fault = fmt::format("rows is over the limit of {} texts", kMostEmbeddedRows);
  } else if (rows && static_cast<double>(rows->most) * longest(language) > kMostTokens) {
    language.fault = fmt::format("rows times prompt_tokens is over the limit of {}", kMostTokens);
  }
  if (stream.api() != Api::kKserve && !language.fault.empty()) {
    return fail(Code::kInvalid, "{}", language.fault);
  }
  return {};
}

}  // namespace rateio::load
