#include "config/repository.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/text.h"
#include "config/names.h"
#include "config/source.h"
#include "config/text_file.h"
#include "config/triton_config.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostEntries = 10'000;

// What a folder holds, less what is hidden.
struct Listing {
  // Both sorted.
  std::vector<std::string> folders;
  std::vector<int64_t> versions;
  // Those named model.*, in no order.
  std::vector<std::string> model_files;
  bool has_config = false;
  bool has_onnx = false;

  bool is_model() const { return has_config || !versions.empty(); }
};

Result<Listing> list(const fs::path& folder) {
  Listing listing;
  std::error_code error;
  size_t count = 0;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (++count > kMostEntries) {
      return fail(Code::kInvalid, "{} has more than the limit of {} entries",
                  printable(folder.string()), kMostEntries);
    }
    const std::string name = entry->path().filename();
    if (name.starts_with('.') || name == "__MACOSX" || name == "lost+found") continue;
    listing.has_config = listing.has_config || name == "config.pbtxt";
    listing.has_onnx = listing.has_onnx || name.ends_with(".onnx");
    if (name.starts_with("model.")) listing.model_files.push_back(name);
    if (std::error_code unreadable; !entry->is_directory(unreadable)) continue;
    listing.folders.push_back(name);
    // As in Triton, a name that starts with 0 is not a version.
    const std::optional<int64_t> version = parse_digits(name);
    if (version && !name.starts_with('0')) listing.versions.push_back(*version);
  }
  if (error) {
    return fail(Code::kInvalid, "{} cannot be read as a folder: {}", printable(folder.string()),
                error.message());
  }
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.versions);
  return listing;
}

// With no config.pbtxt, that of an empty one.
Result<TritonFile> read_config(const fs::path& folder, const Listing& listing) {
  const fs::path path = folder / "config.pbtxt";
  // Opening a pipe would wait for ever.
  if (std::error_code error; fs::is_other(path, error)) {
    return fail(Code::kInvalid, "{} is not a regular file", printable(path.string()));
  }
  const std::string text = listing.has_config ? RATEIO_TRY(read_text_file(path)) : "";
  Listing latest;
  if (!listing.versions.empty()) {
    latest = list(folder / std::to_string(listing.versions.back())).value_or(Listing{});
  }
  return parse_triton_config(text, printable((listing.has_config ? path : folder).string()), folder,
                             latest.model_files);
}

// What a clone has in place of a large file, until that is pulled.
bool is_lfs_pointer(const fs::path& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  std::string start(kStart.size(), '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), kStart.size());
  return start == kStart;
}

std::vector<int64_t> select(const VersionPolicy& policy, std::span<const int64_t> present) {
  if (!policy.specific.empty()) return policy.specific;
  const std::span<const int64_t> latest = present.last(std::min(policy.latest, present.size()));
  return {latest.begin(), latest.end()};
}

std::vector<Model> read_model(const fs::path& folder, const Listing& listing) {
  Result<TritonFile> read = read_config(folder, listing);
  const TritonFile file = read ? *std::move(read) : TritonFile{.problem = read.error().message};
  Model model = version_from(file, folder.filename());
  model.source = folder;
  model.problem = file.problem;
  if (!file.problem && (listing.has_config || file.python)) model.triton = file.config;

  std::vector<Model> versions;
  for (const int64_t number : select(file.versions, listing.versions)) {
    Model& version = versions.emplace_back(model);
    version.version = number;
    // An ensemble has no file, so its source stays its folder.
    if (model.problem || model.ensemble) continue;
    set_source(version, folder / std::to_string(number) / file.model_file);
    const fs::path& path = std::get<fs::path>(version.source);
    if (!version.problem && is_lfs_pointer(path)) {
      version.problem = printable(path.string()) + " is a Git LFS pointer; run git lfs pull";
    }
    if (version.problem)
      version.problem->insert(0, model.python ? kFileIsMissing : kWeightsAreMissing);
  }
  if (versions.empty()) {
    // Git keeps no empty folder, so an ensemble needs none.
    if (!model.problem && !model.ensemble) {
      model.problem =
          fmt::format("{}{} has no numbered version folder; put the model at 1/{} in it",
                      model.python ? kFileIsMissing : kWeightsAreMissing,
                      printable(folder.string()), printable(file.model_file));
    }
    versions.push_back(std::move(model));
  }
  return versions;
}

}  // namespace

Result<Repository> read_repository(const fs::path& folder) {
  const Listing top = RATEIO_TRY(list(folder));
  Repository repository;
  bool laid_out = false;
  for (const std::string& name : top.folders) {
    const fs::path path = folder / name;
    const auto pass_over = [&](std::string_view why) {
      repository.warnings.push_back(
          fmt::format("{} is passed over: {}", printable(path.string()), why));
    };
    const Result<Listing> listing = list(path);
    laid_out = laid_out || (listing && listing->is_model());
    if (const Result<> valid = check_name(name); !valid) {
      pass_over(valid.error().message);
    } else if (!listing) {
      repository.models.push_back(
          {Model{.name = name, .source = path, .problem = listing.error().message}});
    } else if (listing->is_model() || listing->has_onnx) {
      repository.models.push_back(read_model(path, *listing));
    } else {
      pass_over("it has neither a config.pbtxt nor a version folder (1, 2, ...)");
    }
  }

  const std::string name = printable(folder.string());
  if (!laid_out && top.is_model()) {
    return fail(Code::kInvalid,
                "{} is the folder of one model; a repository is the folder above it, {}", name,
                printable(folder.parent_path().string()));
  }
  if (repository.models.empty()) {
    repository.warnings.push_back(fmt::format(
        "{} holds no models; a repository has MODEL/1/model.onnx{}", name,
        top.has_onnx ? ", and a file on its own is served with \"rateio serve FILE\"" : ""));
  }
  return repository;
}

Result<Model> read_model_folder(const fs::path& folder) {
  return std::ranges::max(read_model(folder, RATEIO_TRY(list(folder))), {}, &Model::version);
}

std::map<int64_t, fs::path> find_version_files(const Model& model) {
  const auto* source = std::get_if<fs::path>(&model.source);
  if (source == nullptr) return {};
  // The second is for a model.onnx that is a folder.
  for (const fs::path& file : {*source, source->parent_path()}) {
    const fs::path folder = file.parent_path().parent_path();
    if (folder.filename() != model.name ||
        file.parent_path().filename() != std::to_string(model.version)) {
      continue;
    }
    const Listing listing = list(folder).value_or(Listing{});
    std::map<int64_t, fs::path> files;
    for (const int64_t number : listing.versions) {
      files[number] = folder / std::to_string(number) / file.filename();
    }
    return files;
  }
  return {};
}

}  // namespace rateio::config
