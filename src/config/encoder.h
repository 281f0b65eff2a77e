// ONNX models that take text too. docs/encoders.md describes the keys.
#pragma once

#include <functional>
#include <stop_token>

#include "config/config.h"
#include "config/recipe.h"
#include "config/setting.h"
#include "wire/json.h"

namespace rateio::config {

// What the operator says, over the model's files.
struct Encoder {
  // By an `encoder` section, or a path that is a whole repository of the hub. Text is then what the
  // model is for, and all that this needs loads with it.
  bool is_declared = false;
  // `encoder: false`
  bool is_off = false;
  std::optional<Recipe::Pooling> pooling;
  std::string output;
  std::optional<bool> normalizes;
  std::optional<bool> has_sigmoid;
  std::optional<bool> is_matryoshka;
  std::optional<uint32_t> max_tokens;
  std::optional<bool> lowercases;
  std::optional<std::string> prompt;
  std::vector<Recipe::Prompt> prompts;
  // The folder that has modules.json. A HubFile names no file here.
  std::optional<Source> base;
  bool follows_base = true;

  // Set for the model's parts: its ONNX file, and the stamps of the local files around that.
  Source model;
  std::string stamp;

  bool operator==(const Encoder&) const = default;
};

Result<> read_encoder(const Setting& section, Model& model);

// A JSON file by its path within a model's folder. Null where there is no such file.
using JsonFiles = std::function<Result<wire::Json>(const std::string& name)>;

// `repository` is the model's own, or empty where it is local. Reads only through the arguments.
Result<Recipe> work_out_recipe(const Encoder& encoder, std::string_view repository,
                               const JsonFiles& own,
                               const std::function<JsonFiles(const Source& folder)>& files_in);

// Every file that it may read in a folder whose modules.json has `modules`.
std::vector<std::string> recipe_files(const wire::Json& modules);

// The rest is in encoder_files.cc.

// Beside a local model or in the folder above.
std::optional<std::filesystem::path> find_local_tokenizer(const std::filesystem::path& model);
// It changes with any local file that says how the model takes text. Empty if there are none.
std::string stamp_text_files(const Model& model);

// These download what the cache lacks, and so block. The cache also keeps which files are absent.
Result<std::filesystem::path> fetch_tokenizer(const Source& model,
                                              const std::filesystem::path& hub_cache,
                                              const std::stop_token& stop);
Result<Recipe> fetch_recipe(const Encoder& encoder, const std::filesystem::path& hub_cache,
                            const std::stop_token& stop);

}  // namespace rateio::config
