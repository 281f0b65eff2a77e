// The part of encoder.h that finds a model's files, on the disk or on the hub.
#include <fstream>

#include "base/text.h"
#include "config/encoder.h"
#include "config/hub.h"
#include "config/names.h"
#include "config/source.h"
#include "config/text_file.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

// A tokenizer_config.json may list thousands of tokens.
constexpr Bytes kLargestJsonFile = mebibytes(16);
constexpr auto kTokenizerName = "tokenizer.json";

bool is_plain_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

// A folder, on the disk or in a repository.
Source folder_above(Source source) {
  if (auto* hub = std::get_if<HubFile>(&source)) {
    hub->file = fs::path(hub->file).parent_path();
    return source;
  }
  return std::get<fs::path>(source).parent_path();
}

Source file_within(Source folder, const std::string& name) {
  if (auto* hub = std::get_if<HubFile>(&folder)) {
    hub->file = fs::path(hub->file) / name;
    return folder;
  }
  return std::get<fs::path>(folder) / name;
}

// An export's folder or a version's. Above any other are strangers' files.
bool is_inner_folder(const fs::path& folder) {
  const std::string name = lower(folder.filename().string());
  return name.starts_with("onnx") || parse_digits(name);
}

// Nearest first.
std::vector<Source> folders_around(const Source& model) {
  std::vector<Source> folders{folder_above(model)};
  const auto* local = std::get_if<fs::path>(&folders.front());
  if (local != nullptr && !is_inner_folder(*local)) return folders;
  if (Source above = folder_above(folders[0]); above != folders[0]) folders.push_back(above);
  return folders;
}

// Empty where there is no such file. A note of that lets a later start do without the hub.
Result<fs::path> fetch_if_any(const Source& source, const fs::path& cache,
                              const std::stop_token& stop) {
  const auto* hub = std::get_if<HubFile>(&source);
  if (hub == nullptr) {
    return is_plain_file(std::get<fs::path>(source)) ? std::get<fs::path>(source) : fs::path();
  }
  // No owner's name starts with a dot.
  const fs::path note = place_of(*hub, cache / ".absent");
  if (is_plain_file(note) && !is_plain_file(place_of(*hub, cache))) return fs::path();
  Result<fs::path> file = fetch(*hub, cache, stop);
  if (file || file.error().code != Code::kNotFound) return file;
  std::error_code error;
  fs::create_directories(note.parent_path(), error);
  std::ofstream(note).close();
  return fs::path();
}

JsonFiles json_files_in(std::vector<Source> folders, const fs::path& cache,
                        const std::stop_token& stop) {
  return [folders = std::move(folders), cache,
          stop](const std::string& name) -> Result<wire::Json> {
    // modules.json chooses one of the names.
    if (name.starts_with('/') || name.contains("..") || name != printable(name)) {
      return fail(Code::kInvalid, "{} is not a file inside the model's folder", quote(name));
    }
    for (const Source& folder : folders) {
      const Source source = file_within(folder, name);
      const fs::path file = RATEIO_TRY(fetch_if_any(source, cache, stop));
      if (file.empty()) continue;
      auto json = wire::parse_json(RATEIO_TRY(read_text_file(file, kLargestJsonFile)));
      if (json) return json;
      return fail(Code::kInvalid, "{} cannot be read: {}", to_string(source), json.error().message);
    }
    return wire::Json();
  };
}

// So that the next attempt asks the hub again.
void forget_absence(const Source& file, const fs::path& cache) {
  std::error_code error;
  if (const auto* hub = std::get_if<HubFile>(&file)) {
    fs::remove(place_of(*hub, cache / ".absent"), error);
  }
}

// A base with no modules.json pools by default, but one that a mirror lacks has unknown settings.
JsonFiles files_of_base(const Source& folder, const fs::path& cache, const std::stop_token& stop) {
  return [folder, cache, files = json_files_in({folder}, cache, stop)](
             const std::string& name) -> Result<wire::Json> {
    wire::Json found = RATEIO_TRY(files(name));
    if (!found.is_null() || name != "modules.json" || !std::holds_alternative<HubFile>(folder)) {
      return found;
    }
    if (!RATEIO_TRY(files("config.json")).is_null()) return found;
    for (const char* absent : {"modules.json", "config.json"}) {
      forget_absence(file_within(folder, absent), cache);
    }
    return fail(Code::kNotFound, "the hub has no modules.json or config.json in {}",
                to_string(folder));
  };
}

// Where it is, and its place on this machine.
Result<std::pair<Source, fs::path>> locate_tokenizer(const Source& model, const fs::path& cache,
                                                     const std::stop_token& stop) {
  for (const Source& folder : folders_around(model)) {
    fs::path file = RATEIO_TRY(fetch_if_any(file_within(folder, kTokenizerName), cache, stop));
    if (!file.empty()) return std::pair(folder, std::move(file));
  }
  // The name may be wrong, or the file may be on its way.
  for (const Source& folder : folders_around(model)) {
    forget_absence(file_within(folder, kTokenizerName), cache);
  }
  return fail(Code::kNotFound, "there is no tokenizer.json beside {}{}", to_string(model),
              folders_around(model).size() > 1 ? ", or in the folder above" : "");
}

}  // namespace

std::optional<fs::path> find_local_tokenizer(const fs::path& model) {
  const auto found = locate_tokenizer(model, {}, {});
  return found ? std::optional(found->second) : std::nullopt;
}

std::string stamp_text_files(const Model& model) {
  std::string stamps;
  const auto stamp = [&](const std::vector<Source>& folders) {
    if (!std::holds_alternative<fs::path>(folders.front())) return;
    std::vector<std::string> names =
        recipe_files(json_files_in(folders, {}, {})("modules.json").value_or(wire::Json()));
    names.emplace_back(kTokenizerName);
    for (const Source& folder : folders) {
      for (const std::string& name : names)
        stamps += stamp_of(std::get<fs::path>(folder) / name) + ';';
    }
  };
  stamp(folders_around(model.source));
  if (model.encoder && model.encoder->base) stamp({*model.encoder->base});
  return stamps;
}

Result<fs::path> fetch_tokenizer(const Source& model, const fs::path& hub_cache,
                                 const std::stop_token& stop) {
  return RATEIO_TRY(locate_tokenizer(model, hub_cache, stop)).second;
}

Result<Recipe> fetch_recipe(const Encoder& encoder, const fs::path& hub_cache,
                            const std::stop_token& stop) {
  const Source home = RATEIO_TRY(locate_tokenizer(encoder.model, hub_cache, stop)).first;
  const auto* hub = std::get_if<HubFile>(&home);
  return work_out_recipe(
      encoder, hub != nullptr ? hub->repository : "",
      json_files_in(folders_around(encoder.model), hub_cache, stop),
      [&](const Source& folder) { return files_of_base(folder, hub_cache, stop); });
}

}  // namespace rateio::config
