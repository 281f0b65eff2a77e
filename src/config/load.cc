#include "config/load.h"

#include <fmt/format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "config/devices.h"
#include "config/listen.h"
#include "config/loading.h"
#include "config/models.h"
#include "config/names.h"
#include "config/repository.h"
#include "config/sandbox.h"
#include "config/setting.h"
#include "config/sharing.h"
#include "config/source.h"
#include "config/tenants.h"
#include "config/text_file.h"
#include "config/yaml.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

Result<Limits> read_limits(const Setting& section) {
  const Section keys = RATEIO_TRY(section.section({"request_size", "queued_size", "connections"}));
  Limits limits;
  if (const Setting* size = keys["request_size"]) {
    // No protobuf message can be larger.
    limits.request_size = RATEIO_TRY(size->size_limit(mebibytes(2048)));
    limits.queued_size = std::max(limits.queued_size, limits.request_size);
  }
  if (const Setting* size = keys["queued_size"]) {
    limits.queued_size = RATEIO_TRY(size->size_limit(kQueuedSizeBound));
  }
  if (const Setting* count = keys["connections"]) {
    limits.connections = RATEIO_TRY(count->integer(1, 1'000'000));
  }
  return limits;
}

Result<> check_keys_without_effect(const Section& keys) {
  if (const Setting* list = keys["admin_keys"]) RATEIO_TRY(check_key_list(*list));

  if (const Setting* section = keys["billing"]) {
    const Section billing = RATEIO_TRY(section->section({"currency", "timezone"}));
    for (const char* key : {"currency", "timezone"}) {
      if (const Setting* setting = billing[key]) RATEIO_TRY(setting->text());
    }
  }
  for (const char* key : {"admin_keys", "billing"}) {
    if (const Setting* setting = keys[key]) setting->warn_of_no_effect();
  }
  return {};
}

Result<fs::path> find_hub_cache(const Setting* state, const fs::path& here) {
  if (state) return RATEIO_TRY(state->path()) / "hub";
  if (const std::string cache = environment_variable("RATEIO_CACHE"); !cache.empty()) {
    return resolve_path(cache + "/hub", here);
  }
  if (const std::string cache = environment_variable("XDG_CACHE_HOME"); !cache.empty()) {
    return resolve_path(cache + "/rateio/hub", here);
  }
  // Services often run with no HOME, and containers with no account either.
  std::string home = environment_variable("HOME");
  if (home.empty()) {
    const passwd* account = getpwuid(getuid());
    home = account ? account->pw_dir : ".";
  }
  return resolve_path(home + "/.cache/rateio/hub", here);
}

// Adds the models of each repository once, however often it is named.
class RepositoryReader {
 public:
  RepositoryReader(ModelList& models, std::vector<std::string>& warnings)
      : models_(models), warnings_(warnings) {}

  Result<> read(std::string_view text, const fs::path& from) {
    if (text.contains("://")) return fail(Code::kInvalid, "a repository must be a local folder");
    const fs::path folder = RATEIO_TRY(resolve_path(text, from));
    std::error_code error;
    const fs::path real = fs::canonical(folder, error);
    if (!seen_.insert(error ? folder : real).second) return {};
    Repository repository = RATEIO_TRY(read_repository(folder));
    if (repository.models.empty()) why_empty_ = repository.warnings.back();
    warnings_.insert(warnings_.end(), repository.warnings.begin(), repository.warnings.end());
    for (std::vector<Model>& versions : repository.models) {
      std::string origin = printable((folder / versions.front().name).string());
      RATEIO_TRY(models_.add(std::move(versions), std::move(origin)));
    }
    return {};
  }

  // Set once a repository has held no models.
  const std::optional<std::string>& why_empty() const { return why_empty_; }

 private:
  ModelList& models_;
  std::vector<std::string>& warnings_;
  std::set<fs::path> seen_;
  std::optional<std::string> why_empty_;
};

Result<> gather_models(const Arguments& arguments, const Section& keys, const fs::path& here,
                       Config& config) {
  ModelList models;
  RepositoryReader repositories(models, config.warnings);
  if (const Setting* list = keys["repository"]) {
    if (list->empty()) return list->refuse("has no value");
    for (const Setting& item : list->items()) {
      const std::string text = RATEIO_TRY(item.text());
      RATEIO_TRY(item.locate(repositories.read(text, item.folder())));
    }
  }
  for (const fs::path& folder : arguments.repositories) {
    if (const Result<> read = repositories.read(folder.string(), here); !read) {
      return fail(Code::kInvalid, "--model-repository: {}", read.error().message);
    }
  }
  for (const std::string& argument : arguments.models) {
    Model model = RATEIO_TRY(parse_model_argument(argument, here));
    if (const Result<> added = models.add({std::move(model)}, printable(argument)); !added) {
      return fail(Code::kInvalid, "{}; choose names with NAME=PATH", added.error().message);
    }
  }
  if (const Setting* section = keys["models"]) {
    RATEIO_TRY(models.read_section(*section, config.tenants));
  }

  config.models = models.sorted();
  if (!config.models.empty()) return {};
  if (repositories.why_empty()) return fail(Code::kInvalid, "{}", *repositories.why_empty());
  if (arguments.file) {
    return fail(Code::kInvalid,
                R"({}:1: has no models; add some under "models", or a "repository")",
                printable(arguments.file->string()));
  }
  return fail(Code::kInvalid, "no models to serve; give a MODEL, --model-repository or --config");
}

Result<Config> assemble(const Arguments& arguments, const Section& keys, const fs::path& here) {
  Config config;
  config.listen = RATEIO_TRY(read_listen(keys["listen"], arguments));
  config.hub_cache = RATEIO_TRY(find_hub_cache(keys["state"], here));
  config.graph_cache.folder = config.hub_cache.parent_path() / "graphs";
  RATEIO_TRY(check_keys_without_effect(keys));
  if (const Setting* size = keys["parked_memory"]) {
    config.parked_memory = RATEIO_TRY(size->size());
    if (config.parked_memory != Bytes{}) RATEIO_TRY(size->size_limit(kMemoryBound));
  }
  if (const Setting* limits = keys["limits"]) config.limits = RATEIO_TRY(read_limits(*limits));
  if (const Setting* devices = keys["devices"]) config.devices = RATEIO_TRY(read_devices(*devices));
  if (const Setting* box = keys["sandbox"]) config.sandboxes = RATEIO_TRY(read_sandboxes(*box));
  if (const Setting* floor = keys["floor"]) config.floor = RATEIO_TRY(read_floor(*floor));
  if (const Setting* tenants = keys["tenants"]) {
    config.tenants = RATEIO_TRY(read_tenants(*tenants));
  } else {
    config.tenants = {Tenant{.name = "default", .anonymous = true}};
    config.open = true;
  }
  RATEIO_TRY(gather_models(arguments, keys, here, config));
  RATEIO_TRY(read_loading(keys["loading"], config));
  return config;
}

}  // namespace

Result<Config> load(const Arguments& arguments) {
  std::error_code error;
  const fs::path here = fs::current_path(error);
  if (error) return fail(Code::kInvalid, "the working folder is unusable: {}", error.message());
  if (!arguments.file) return assemble(arguments, {}, here);

  const std::string given = arguments.file->string();
  const Result<fs::path> path = resolve_path(given, here);
  if (!path) return fail(Code::kInvalid, "--config: {}", path.error().message);
  const std::string text = RATEIO_TRY(read_text_file(*path));
  // A pipe, as in `--config <(...)`, has no folder of its own.
  const bool piped = !fs::is_regular_file(*path, error) || *path == "/dev/stdin";
  Document document{.name = printable(given), .folder = piped ? here : path->parent_path()};
  const std::shared_ptr<const YamlNode> tree = RATEIO_TRY(parse_yaml(text, document.name));

  const Setting root(document, *tree);
  // Even beside other models, since a file that was cut short would leave the server open.
  if (root.empty()) return root.refuse(R"(the file is empty; it needs "models" or "repository")");
  const Section keys = RATEIO_TRY(
      root.section({"models", "repository", "tenants", "devices", "floor", "listen", "limits",
                    "state", "admin_keys", "billing", "parked_memory", "loading", "sandbox"}));
  Config config = RATEIO_TRY(assemble(arguments, keys, here));
  config.sandboxes.secrets = document.key_files;
  config.sandboxes.secrets.push_back(*path);
  config.warnings.insert(config.warnings.begin(), document.warnings.begin(),
                         document.warnings.end());
  return config;
}

}  // namespace rateio::config
