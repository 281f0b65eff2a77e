// Reads the files that sentence-transformers reads, with its defaults.
#include "config/recipe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/encoder.h"
#include "config/hub.h"
#include "wire/json_member.h"

namespace rateio::config {
namespace {

using wire::Json;
using Pooling = Recipe::Pooling;

struct PoolingName {
  std::string_view ours;
  // A pooling module's config has either a flag for each, or one "pooling_mode".
  std::string_view flag;
  std::string_view mode;
};

// In the order of Recipe::Pooling.
constexpr auto kPoolingNames = std::to_array<PoolingName>({
    {"mean", "pooling_mode_mean_tokens", "mean"},
    {"cls", "pooling_mode_cls_token", "cls"},
    {"max", "pooling_mode_max_tokens", "max"},
    {"last", "pooling_mode_lasttoken", "lasttoken"},
    {"mean_sqrt_len", "pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"},
    {"weighted_mean", "pooling_mode_weightedmean_tokens", "weightedmean"},
});

// Whatever tokenizer.json says, these go by add_bos_token and add_eos_token. With their defaults.
struct FramingClass {
  std::string_view name;
  bool adds_bos = true;
  std::string_view bos;
  std::string_view eos;
};
constexpr auto kFramingClasses = std::to_array<FramingClass>({
    {"LlamaTokenizer", true, "<s>", "</s>"},
    {"CodeLlamaTokenizer", true, "<s>", "</s>"},
    {"GemmaTokenizer", true, "<bos>", "<eos>"},
    {"CohereTokenizer", true, "<BOS_TOKEN>", "<|END_OF_TURN_TOKEN|>"},
    {"GPTNeoXTokenizer", false, "<|endoftext|>", "<|endoftext|>"},
});

template <typename T>
std::optional<T> member_of(const Json& object, std::string_view name) {
  const T* value = wire::member_as<T>(object, name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

// A tokenizer with no limit states 1e30, which is no int64_t.
std::optional<uint32_t> length_in(const Json& object, std::string_view name) {
  const int64_t length = member_of<int64_t>(object, name).value_or(0);
  if (length < 8) return std::nullopt;
  return std::min<int64_t>(length, kMostTokensInAText);
}

std::optional<Recipe::Frame> frame_in(const Json& tokenizer) {
  const std::string name = text_in(tokenizer, "tokenizer_class");
  const auto* known = std::ranges::find_if(
      kFramingClasses, [&](const FramingClass& each) { return name.starts_with(each.name); });
  const bool adds_eos = member_of<bool>(tokenizer, "add_eos_token").value_or(false);
  // A model that brings its own class has no other reason to state this.
  const bool is_own_class = adds_eos && tokenizer.find("auto_map") != nullptr;
  if (known == kFramingClasses.end() && !is_own_class) return std::nullopt;
  const FramingClass usual =
      known != kFramingClasses.end() ? *known : FramingClass{.adds_bos = false};
  const auto token = [&](std::string_view key, std::string_view otherwise) {
    const Json* stated = tokenizer.find(key);
    std::string text = text_in(tokenizer, key);
    if (text.empty() && stated != nullptr) text = text_in(*stated, "content");
    return text.empty() ? std::string(otherwise) : text;
  };
  const bool adds_bos = member_of<bool>(tokenizer, "add_bos_token").value_or(usual.adds_bos);
  return Recipe::Frame{adds_bos ? token("bos_token", usual.bos) : "",
                       adds_eos ? token("eos_token", usual.eos) : ""};
}

void read_transformer(const Json& config, const Json& tokenizer, Recipe& recipe) {
  std::optional<uint32_t> positions = length_in(config, "max_position_embeddings");
  const std::string type = text_in(config, "model_type");
  if (type.contains("roberta") || type == "camembert" || type == "mpnet") recipe.first_position = 2;
  if (positions) *positions -= recipe.first_position;
  const std::optional<uint32_t> stated = length_in(tokenizer, "model_max_length");
  if (positions || stated) {
    recipe.max_tokens = std::min(positions.value_or(UINT32_MAX), stated.value_or(UINT32_MAX));
  }
  recipe.cuts_left = text_in(tokenizer, "truncation_side") == "left";
  recipe.is_uncased = member_of<bool>(tokenizer, "do_lower_case");
  recipe.strips_accents = member_of<bool>(tokenizer, "strip_accents");
  recipe.splits_chinese = member_of<bool>(tokenizer, "tokenize_chinese_chars");
  recipe.frame = frame_in(tokenizer);
  // vLLM's marks.
  recipe.is_matryoshka = member_of<bool>(config, "is_matryoshka").value_or(false) ||
                         member_of<Json::Array>(config, "matryoshka_dimensions").has_value();
}

Result<bool> read_activation(const Json& config) {
  const Json* section = config.find("sentence_transformers");
  std::string name = section != nullptr ? text_in(*section, "activation_fn") : "";
  if (name.empty()) name = text_in(config, "sbert_ce_default_activation_function");
  if (name.empty() || name.ends_with(".Sigmoid")) return true;
  if (name.ends_with(".Identity")) return false;
  return fail(Code::kInvalid,
              "config.json asks for the activation {}; set encoder.activation to sigmoid or none",
              quote(name));
}

void read_pooling(const Json& config, Recipe& recipe) {
  const Json* mode = config.find("pooling_mode");
  if (mode != nullptr && mode->is_null()) mode = nullptr;
  if (const auto* list = mode ? mode->as<Json::Array>() : nullptr; list && list->size() == 1) {
    mode = list->data();
  }
  size_t count = 0;
  for (size_t i = 0; i < kPoolingNames.size(); ++i) {
    const PoolingName& name = kPoolingNames[i];
    const bool is_on = mode != nullptr ? *mode == Json{std::string(name.mode)}
                                       : member_of<bool>(config, name.flag).value_or(i == 0);
    if (!is_on) continue;
    recipe.pooling = static_cast<Pooling>(i);
    ++count;
  }
  if (count != 1) recipe.obstacle = "its Pooling module does not name exactly one known mode";
}

std::string pooling_file(const Json& module) { return text_in(module, "path") + "/config.json"; }

// Returns whether a prompt's tokens are pooled with the rest.
Result<bool> read_modules(const Json& modules, const JsonFiles& files, Recipe& recipe) {
  const auto* list = modules.as<Json::Array>();
  if (list == nullptr) return fail(Code::kInvalid, "modules.json is not a list of modules");
  Json pooling;
  std::string stranger;
  for (const Json& module : *list) {
    const std::string type = text_in(module, "type");
    const std::string kind =
        type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
    if (kind == "Pooling") {
      const std::string name = pooling_file(module);
      pooling = RATEIO_TRY(files(name));
      if (pooling.is_null()) {
        recipe.obstacle = fmt::format("modules.json names {}, which is missing", quote(name));
      } else {
        read_pooling(pooling, recipe);
      }
    } else if (kind == "Normalize") {
      recipe.normalizes = true;
    } else if (kind != "Transformer" && kind != "Dropout") {
      stranger = type;
    }
  }
  if (pooling.is_null() && recipe.obstacle.empty()) recipe.obstacle = "modules.json has no Pooling";
  if (!stranger.empty()) {
    recipe.obstacle =
        fmt::format("modules.json has the module {}, which is not applied here", quote(stranger));
  }
  return member_of<bool>(pooling, "include_prompt").value_or(true);
}

// Older models keep them in a folder of the module's own, or name the file after their family.
std::vector<std::string> transformer_files(const Json::Array& modules) {
  std::string folder;
  for (const Json& module : modules) {
    if (text_in(module, "type").ends_with(".Transformer")) folder = text_in(module, "path");
  }
  if (!folder.empty()) folder += '/';
  std::vector<std::string> names;
  for (const char* family :
       {"bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"}) {
    names.push_back(fmt::format("{}sentence_{}_config.json", folder, family));
  }
  return names;
}

Result<Json> transformer_settings(const Json::Array& modules, const JsonFiles& files) {
  for (const std::string& name : transformer_files(modules)) {
    Json found = RATEIO_TRY(files(name));
    if (!found.is_null()) return found;
  }
  return Json();
}

Result<> read_text_settings(const Json::Array& modules, const JsonFiles& files, Recipe& recipe) {
  const Json transformer = RATEIO_TRY(transformer_settings(modules, files));
  recipe.max_tokens = length_in(transformer, "max_seq_length").value_or(recipe.max_tokens);
  recipe.lowercases = member_of<bool>(transformer, "do_lower_case").value_or(false);
  const Json model = RATEIO_TRY(files("config_sentence_transformers.json"));
  const std::string chosen = text_in(model, "default_prompt_name");
  for (const auto& [name, value] :
       member_of<Json::Object>(model, "prompts").value_or(Json::Object())) {
    const auto* text = value.as<std::string>();
    if (text == nullptr) continue;
    recipe.prompts.push_back({name, *text});
    if (name == chosen) recipe.prompt = *text;
  }
  return {};
}

// An export names the model that it was made from. So does a model that was trained from another,
// whose settings are no guide to its own, and only its name tells it from an export.
std::optional<Source> exported_from(const Json& config, std::string_view repository) {
  const std::string named = text_in(config, "_name_or_path");
  Result<HubFile> base = parse_hub_file("hf://" + named + "/x");
  if (!base || base->repository != named || named == repository) return std::nullopt;
  const std::string own = lower(repository.substr(repository.find('/') + 1));
  const std::string theirs = lower(named.substr(named.find('/') + 1));
  if (own != theirs && own != theirs + "-onnx") return std::nullopt;
  base->file.clear();
  return *std::move(base);
}

void apply_overrides(const Encoder& encoder, Recipe& recipe) {
  if (encoder.pooling) {
    recipe.pooling = *encoder.pooling;
    recipe.is_pooling_chosen = true;
    recipe.obstacle.clear();
  }
  recipe.output = encoder.output;
  recipe.normalizes = encoder.normalizes.value_or(recipe.normalizes);
  recipe.is_matryoshka = encoder.is_matryoshka.value_or(recipe.is_matryoshka);
  recipe.max_tokens = encoder.max_tokens.value_or(recipe.max_tokens);
  recipe.lowercases = encoder.lowercases.value_or(recipe.lowercases);
  recipe.prompt = encoder.prompt.value_or(recipe.prompt);
  for (const Recipe::Prompt& prompt : encoder.prompts) {
    std::erase_if(recipe.prompts, [&](const auto& other) { return other.name == prompt.name; });
    recipe.prompts.push_back(prompt);
  }
}

bool is_classifier(const Json& config) {
  const Json* kinds = config.find("architectures");
  return kinds != nullptr && to_string(*kinds).contains("ForSequenceClassification");
}

}  // namespace

std::vector<std::string> recipe_files(const Json& modules) {
  const Json::Array none;
  const Json::Array& list =
      modules.as<Json::Array>() != nullptr ? *modules.as<Json::Array>() : none;
  std::vector<std::string> names = transformer_files(list);
  names.insert(names.end(), {"config.json", "tokenizer_config.json", "modules.json",
                             "config_sentence_transformers.json"});
  for (const Json& module : list) {
    if (text_in(module, "type").ends_with(".Pooling")) names.push_back(pooling_file(module));
  }
  return names;
}

Result<Recipe> work_out_recipe(const Encoder& encoder, std::string_view repository,
                               const JsonFiles& own,
                               const std::function<JsonFiles(const Source&)>& files_in) {
  Recipe recipe{.origin = "from its own files"};
  const Json config = RATEIO_TRY(own("config.json"));
  read_transformer(config, RATEIO_TRY(own("tokenizer_config.json")), recipe);
  recipe.has_sigmoid =
      encoder.has_sigmoid ? *encoder.has_sigmoid : RATEIO_TRY(read_activation(config));
  if (is_classifier(config) && !encoder.pooling) {
    recipe.pooling = Pooling::kScore;
    apply_overrides(encoder, recipe);
    return recipe;
  }

  Json modules = encoder.base ? Json() : RATEIO_TRY(own("modules.json"));
  std::optional<Source> base = encoder.base;
  if (!base && modules.is_null() && encoder.follows_base) base = exported_from(config, repository);
  const JsonFiles files = base ? files_in(*base) : own;
  if (base) {
    modules = RATEIO_TRY(files("modules.json").transform_error([](Error error) {
      error.message += "; that is its base model, which encoder.base can replace, or set to none";
      return error;
    }));
    if (modules.is_null() && encoder.base) {
      return fail(Code::kInvalid, "encoder.base: {} has no modules.json", to_string(*base));
    }
    recipe.origin = "from the files of " + to_string(*base);
  }
  bool pools_prompt = true;
  if (modules.is_null()) {
    recipe.origin =
        "it has no modules.json, so what its \"encoder\" section leaves out is a default; "
        "encoder.base can name the model that it was exported from";
  } else {
    pools_prompt = RATEIO_TRY(read_modules(modules, files, recipe));
    RATEIO_TRY(read_text_settings(*modules.as<Json::Array>(), files, recipe));
  }
  apply_overrides(encoder, recipe);
  const auto has_text = [](const Recipe::Prompt& prompt) { return !prompt.text.empty(); };
  const bool averages = recipe.pooling != Pooling::kCls && recipe.pooling != Pooling::kLast;
  if (!pools_prompt && averages && !encoder.pooling &&
      (!recipe.prompt.empty() || std::ranges::any_of(recipe.prompts, has_text))) {
    // No mere obstacle, since a graph that pools for itself is not told of the prompt either.
    return fail(Code::kInvalid,
                "its Pooling module leaves prompts out, which is not done here; set "
                "encoder.pooling to serve vectors that have them in");
  }
  return recipe;
}

std::string describe(const Recipe& recipe) {
  std::string text;
  if (recipe.pooling == Pooling::kScore) {
    text = fmt::format("scores pairs of up to {} tokens, {}", recipe.max_tokens,
                       recipe.has_sigmoid ? "with a sigmoid" : "as logits");
  } else {
    const auto index = static_cast<size_t>(recipe.pooling);
    text = fmt::format("embeds texts of up to {} tokens, by {} pooling of {}, {}normalised",
                       recipe.max_tokens,
                       index < kPoolingNames.size() ? kPoolingNames[index].ours : "the graph's",
                       quote(recipe.output), recipe.normalizes ? "" : "not ");
  }
  if (recipe.lowercases) text += ", in lower case";
  if (!recipe.prompt.empty()) text += ", after the prompt " + quote(recipe.prompt);
  return fmt::format("{} ({})", text, printable(recipe.origin));
}

}  // namespace rateio::config
