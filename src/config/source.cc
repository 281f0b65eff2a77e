#include "config/source.h"

#include <fmt/format.h>
#include <sys/stat.h>

#include "base/text.h"
#include "config/encoder.h"
#include "config/hub.h"
#include "config/names.h"
#include "config/python.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

// Where a repository of the hub keeps its ONNX export.
constexpr auto kHubModel = "onnx/model.onnx";

// A whole repository has no file.
Result<Source> parse_hub_source(std::string_view text) {
  const std::string_view bare = text.substr(0, text.find_last_not_of('/') + 1);
  Result<HubFile> whole = parse_hub_file(std::string(bare) + "/x");
  if (!whole || whole->file != "x") return parse_hub_file(text);
  whole->file.clear();
  return *std::move(whole);
}

fs::path file_of(const Source& source) {
  const auto* hub = std::get_if<HubFile>(&source);
  return hub ? fs::path(hub->file) : std::get<fs::path>(source);
}

// Follows a folder to its model.onnx.
std::optional<std::string> find_file(fs::path& path) {
  std::error_code error;
  if (fs::is_directory(path, error)) {
    if (!fs::exists(path / "model.onnx", error) && fs::exists(path / kHubModel, error)) {
      path /= "onnx";
    }
    if (!fs::exists(path / "model.onnx", error)) {
      return fmt::format(
          "{} is a folder with no model.onnx; name a file, or give a Triton repository to "
          "--model-repository",
          printable(path.string()));
    }
    path /= "model.onnx";
  }
  const fs::file_status status = fs::status(path, error);
  if (fs::is_regular_file(status)) return std::nullopt;
  const std::string name = printable(path.string());
  if (status.type() == fs::file_type::not_found) return name + " does not exist";
  return error ? name + " cannot be read: " + error.message() : name + " is not a regular file";
}

}  // namespace

std::string stamp_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "";
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

Result<Source> parse_source(std::string_view text, const fs::path& folder) {
  if (equal_ignoring_case(text.substr(0, 3), "hf:")) return parse_hub_source(text);
  if (text.contains("://")) {
    // Not quoted, since a URL may hold a password.
    return fail(Code::kInvalid,
                "a model is a local path or hf://OWNER/REPO/FILE; download any other URL first");
  }
  return resolve_path(text, folder);
}

void set_source(Model& model, Source source) {
  if (auto* hub = std::get_if<HubFile>(&source); hub != nullptr && hub->file.empty()) {
    hub->file = kHubModel;
    model.encoder = std::make_shared<const Encoder>(Encoder{.is_declared = true});
  }
  if (auto* path = std::get_if<fs::path>(&source)) {
    model.problem = find_file(*path);
    model.stamp = stamp_of(*path);
  }
  if (lower(file_of(source).extension().string()) == ".gguf") {
    model.language.emplace();
    // A config.pbtxt describes tensors, and a language model has none.
    model.triton.reset();
  }
  if (const auto* path = std::get_if<fs::path>(&source); path && path->extension() == ".py") {
    if (!model.python) model.python = std::make_shared<const Python>();
  }
  model.source = std::move(source);
}

Result<Model> parse_model_argument(std::string_view argument, const fs::path& folder) {
  const auto refuse = [&](std::string_view why) {
    return fail(Code::kInvalid, "model {}: {}", quote(argument), why);
  };
  // Checkpoints have names such as "epoch=3.onnx", so a file that exists is never split.
  std::error_code error;
  const size_t equals = argument.find('=');
  const bool named = equals < argument.find('/') && !fs::exists(folder / argument, error);
  Result<Source> source = parse_source(named ? argument.substr(equals + 1) : argument, folder);
  if (!source) return std::unexpected(source.error());

  const fs::path file = file_of(*source);
  const std::string extension = lower(file.extension().string());
  if (extension == ".yaml" || extension == ".yml") {
    return refuse("this looks like a config file; put --config before it");
  }
  Model model;
  const auto* hub = std::get_if<HubFile>(&*source);
  if (named) {
    model.name = argument.substr(0, equals);
  } else if (hub != nullptr && hub->file.empty()) {
    model.name = hub->repository.substr(hub->repository.find('/') + 1);
  } else {
    const bool keeps_suffix = extension != ".onnx" && fs::is_directory(file, error);
    model.name = keeps_suffix ? file.filename() : file.stem();
  }
  if (const Result<> valid = check_name(model.name); !valid) {
    return refuse(fmt::format("{} is not a valid name: {}; choose one with NAME=PATH",
                              quote(model.name), valid.error().message));
  }
  set_source(model, *std::move(source));
  return model;
}

}  // namespace rateio::config
