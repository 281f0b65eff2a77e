#include "engine/sandbox/grants.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>

#include "base/text.h"
#include "engine/entries.h"
#include "usage/records.h"

namespace rateio::engine::sandbox {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostFiles = 4096;

fs::path real(const fs::path& path) {
  std::error_code error;
  fs::path resolved = fs::weakly_canonical(path, error);
  return error ? path : resolved;
}

// What the config shows to be someone else's.
struct Foreign {
  // With their folders resolved. A link's target is not counted, or any tenant could disown
  // another's model by linking to it.
  std::set<fs::path> models;
  std::set<fs::path> secrets;
  // Another tenant has a model from the same repository of the hub.
  bool shares_repository = false;

  Foreign(const config::Config& config, SandboxId id, const config::Source& source) {
    const auto* hub_file = std::get_if<config::HubFile>(&source);
    std::set<fs::path> own;
    std::set<fs::path> others;
    std::set<std::string> own_in_repository;
    std::set<std::string> others_in_repository;
    for (const config::Model& model : config.models) {
      const bool usable =
          model.tenants.empty() ||
          std::ranges::contains(model.tenants, config.tenants[index_of(owner_of(id))].name);
      const bool is_in_a_sandbox = model.sandbox && !sole_model_of(*model.sandbox);
      const bool is_own = is_in_a_sandbox ? owner_of(*model.sandbox) == owner_of(id) : usable;
      if (is_own && model.standing == config::Model::Standing::kRetired) continue;
      if (const auto* path = std::get_if<fs::path>(&model.source)) {
        (is_own ? own : others).insert(*path);
      } else if (const auto& other = std::get<config::HubFile>(model.source);
                 hub_file != nullptr && other.repository == hub_file->repository) {
        (is_own ? own_in_repository : others_in_repository).insert(other.file);
      }
    }
    for (const fs::path& path : others) {
      if (!own.contains(path)) models.insert(real(path.parent_path()) / path.filename());
    }
    shares_repository = !std::ranges::includes(own_in_repository, others_in_repository);
    for (const fs::path& path : config.sandboxes.secrets) secrets.insert(real(path));
    if (!config.state.folder.empty()) secrets.insert(real(usage::records_folder(config.state)));
    // Every tenant's models pass through these.
    secrets.insert(real(config.graph_cache.folder));
    secrets.insert(real(config.graph_cache.folder.parent_path() / "sandboxes"));
    if (hub_file == nullptr) secrets.insert(real(config.hub_cache));
  }

  bool is_secret(const fs::path& file) const {
    return std::ranges::any_of(secrets,
                               [&](const auto& secret) { return is_within(file, secret); });
  }

  bool has_any_in(const fs::path& folder) const {
    const auto inside = [&](const fs::path& path) { return is_within(path, folder); };
    return shares_repository || std::ranges::any_of(models, inside) ||
           std::ranges::any_of(secrets, inside);
  }
};

// Returns where the file really is.
Result<fs::path> hold(const fs::path& path, Grant& grant) {
  // O_PATH, since opening a pipe or a device may block or have effects.
  const Descriptor& file = grant.files.emplace_back(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) {
    return fail(Code::kNotFound, "cannot open {}: {}", printable(path.string()),
                std::strerror(errno));
  }
  std::error_code error;
  fs::path place = fs::read_symlink("/proc/self/fd/" + std::to_string(file.get()), error);
  if (error || !S_ISREG(status.st_mode)) {
    return fail(Code::kInvalid, "{} is not a plain file", printable(path.string()));
  }
  grant.size.count += status.st_size;
  return place;
}

// The hub's own tools keep a repository in "models--OWNER--NAME", as links from snapshots to blobs.
fs::path folder_of(const fs::path& model) {
  for (fs::path above = model.parent_path(); above.has_filename(); above = above.parent_path()) {
    if (above.filename().native().starts_with("models--")) return above;
  }
  return model.parent_path();
}

std::unexpected<Error> refuse(const fs::path& path, std::string_view why) {
  return fail(Code::kInvalid, "a sandbox is not given {}, since {}", printable(path.string()), why);
}

// A model with a worker of its own is trusted like one in the server, so its links may lead
// anywhere but to a secret.
Result<Grant> grant_trusted(const config::Config& config, const ModelFiles& files) {
  Grant granted;
  std::vector<fs::path> paths = files.weights;
  paths.push_back(files.model);
  for (const fs::path& path : paths) {
    const fs::path file = RATEIO_TRY(hold(path, granted));
    if (std::ranges::contains(config.sandboxes.secrets, file, real)) {
      return refuse(path, "it is a config or a key");
    }
  }
  return granted;
}

}  // namespace

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

Result<> check_readable(const config::Config& config, SandboxId id,
                        std::span<const fs::path> paths) {
  const Foreign foreign(config, id, fs::path());
  for (const fs::path& path : paths) {
    if (!foreign.is_secret(path) && !foreign.has_any_in(path)) continue;
    return refuse(path,
                  "it holds a config, a key, a cache or another tenant's model; give the model and "
                  "its Python folders of their own");
  }
  return {};
}

Result<Grant> grant_files(const config::Config& config, SandboxId id, const config::Source& source,
                          const ModelFiles& files) {
  if (files.weights.size() > kMostFiles) {
    return fail(Code::kTooLarge, "its weights are in {} files, and a sandbox's limit is {}",
                files.weights.size(), kMostFiles);
  }
  if (sole_model_of(id)) return grant_trusted(config, files);
  Grant granted;
  const fs::path model = RATEIO_TRY(hold(files.model, granted));
  // The very file that the operator named, and no other.
  if (files.weights.empty() && model == files.model.lexically_normal()) return granted;

  const Foreign foreign(config, id, source);
  const fs::path folder = real(folder_of(files.model));
  const bool shares_folder = foreign.has_any_in(folder);
  const auto check = [&](const fs::path& named, const fs::path& file) -> Result<> {
    if (!is_within(file, folder)) {
      return refuse(named, "it leads out of the model's folder; copy the file there");
    }
    if (foreign.is_secret(file) || foreign.models.contains(file)) {
      return refuse(named, "it is a config, a key, a cache or another tenant's model");
    }
    const std::string own_name = files.model.filename();
    if (!shares_folder ||
        (file.parent_path() == folder && file.filename().native().starts_with(own_name))) {
      return {};
    }
    return refuse(named,
                  "the model's folder also holds what is not this tenant's; give the model "
                  "a folder of its own, or start the file's name with " +
                      quote(own_name));
  };
  RATEIO_TRY(check(files.model, model));
  for (const fs::path& path : files.weights) {
    RATEIO_TRY(check(path, RATEIO_TRY(hold(path, granted))));
  }
  return granted;
}

}  // namespace rateio::engine::sandbox
