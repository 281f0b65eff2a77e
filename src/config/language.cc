#include "config/language.h"

#include <fmt/format.h>

#include "base/text.h"
#include "config/loading.h"
#include "config/text_file.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kMostThreads = 1024;
constexpr Bytes kLargestTemplate{256 << 10};

Result<> read_cache(const Setting& section, Language& language) {
  const Section keys = RATEIO_TRY(section.section({"size", "tokens", "type"}));
  if (const Setting* size = keys["size"]) {
    language.cache_size = RATEIO_TRY(size->size_limit(kMemoryBound));
  }
  if (const Setting* tokens = keys["tokens"]) {
    if (language.cache_size) return tokens->refuse(R"(a cache has a "size" or "tokens", not both)");
    const uint32_t count = RATEIO_TRY(tokens->integer(kShortestContext, kMostTokens));
    if (count < language.context.value_or(0)) {
      return tokens->refuse(fmt::format(
          "{} tokens cannot hold one sequence, whose context is {}; raise this or lower that",
          count, language.context.value_or(0)));
    }
    language.cache_tokens = count;
  }
  if (const Setting* type = keys["type"]) language.cache_type = RATEIO_TRY(read_cache_type(*type));
  return {};
}

// A built-in name may end in a version, as "granite-4.0" does, but never in a file's extension.
bool is_template_name(std::string_view text, const fs::path& folder) {
  const std::string word = lower(text);
  if (word.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos) {
    return false;
  }
  const size_t dot = word.rfind('.');
  if (dot != std::string::npos && word.find_first_of("0123456789", dot) != dot + 1) return false;
  std::error_code error;
  return !fs::is_regular_file(folder / text, error);
}

Result<std::string> read_template_file(const fs::path& path) {
  const std::string name = printable(path.string());
  // Opening a pipe would wait for ever.
  if (std::error_code error; fs::is_other(path, error)) {
    return fail(Code::kInvalid, "{} is not a regular file", name);
  }
  std::string source = RATEIO_TRY(read_text_file(path, kLargestTemplate));
  if (!is_utf8(source)) return fail(Code::kInvalid, "{} is not UTF-8; save it so", name);
  // A tokenizer_config.json holds a template, and would itself run as one.
  if (lower(path.extension().string()) == ".json") {
    return fail(Code::kInvalid, "{} is JSON; save the template in it as a Jinja file", name);
  }
  if (!source.contains("{{") && !source.contains("{%")) {
    return fail(Code::kInvalid, "{} holds no Jinja, so it would ignore every message", name);
  }
  return source;
}

// A file that cannot be used fails only its model, as a missing GGUF does.
Result<> read_template(const Setting& setting, Language& language,
                       std::optional<std::string>& problem) {
  const std::string text = RATEIO_TRY(setting.text());
  if (text.contains("{{") || text.contains("{%")) {
    return setting.refuse("takes a name or a path; put the template itself in a file");
  }
  if (is_template_name(text, setting.folder())) {
    language.template_name = lower(text);
    return {};
  }
  Result<std::string> source = setting.locate(read_template_file(RATEIO_TRY(setting.path())));
  if (!source && !problem) problem = source.error().message;
  language.template_source = std::move(source).value_or("");
  return {};
}

}  // namespace

Result<Language::CacheType> read_cache_type(const Setting& setting) {
  const std::string_view word = RATEIO_TRY(setting.choice({"f16", "q8_0", "q4_0"}));
  if (word == "f16") return Language::CacheType::kF16;
  return word == "q8_0" ? Language::CacheType::kQ8 : Language::CacheType::kQ4;
}

std::string_view to_string(Language::CacheType type) {
  if (type == Language::CacheType::kF16) return "f16";
  return type == Language::CacheType::kQ8 ? "q8_0" : "q4_0";
}

Result<> read_language(const Section& keys, Model& model) {
  if (!model.language) {
    for (const char* key : {"context", "kv_cache", "threads", "chat_template", "worker"}) {
      if (const Setting* setting = keys[key]) {
        return setting->refuse("is only for a language model, whose path ends in .gguf");
      }
    }
    return {};
  }
  Language& language = *model.language;
  if (const Setting* context = keys["context"]) {
    language.context = RATEIO_TRY(context->integer(kShortestContext, kMostTokens));
  }
  if (const Setting* cache = keys["kv_cache"]) RATEIO_TRY(read_cache(*cache, language));
  if (const Setting* threads = keys["threads"]) {
    language.threads = RATEIO_TRY(threads->integer(1, kMostThreads));
  }
  if (const Setting* worker = keys["worker"]) language.worker = RATEIO_TRY(worker->boolean());
  if (const Setting* chat = keys["chat_template"]) {
    RATEIO_TRY(read_template(*chat, language, model.problem));
  }
  if (const Setting* rows = keys["max_batch"]; rows && model.max_batch > kMostSequences) {
    rows->warn(fmt::format("a language model runs at most {} sequences at once", kMostSequences));
    model.max_batch = kMostSequences;
  }
  if (const Setting* pad = keys["pad"]; pad && !model.problem) {
    model.problem = pad->where() + ": a language model's requests are never padded; remove the key";
  }
  return {};
}

}  // namespace rateio::config
