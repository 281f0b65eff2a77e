#include "config/load.h"

#include <fmt/ranges.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "config/billing.h"
#include "config/devices.h"
#include "config/listen.h"
#include "config/loading.h"
#include "config/models.h"
#include "config/names.h"
#include "config/python.h"
#include "config/repository.h"
#include "config/sandbox.h"
#include "config/setting.h"
#include "config/sharing.h"
#include "config/source.h"
#include "config/tenants.h"
#include "config/text_file.h"
#include "config/tls.h"
#include "config/tracing.h"
#include "config/upstream.h"
#include "config/yaml.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

// So that one tenant, doing its worst, leaves the process alive. Decoding JSON can take nine times
// a body's size, and a tenant has several queues.
Limits default_limits(std::optional<Bytes> memory) {
  Limits limits;
  if (!memory) return limits;
  const uint64_t mib = std::max<uint64_t>(memory->count >> 20, 128);
  limits.request_size = std::min(limits.request_size, mebibytes(mib / 32));
  limits.queued_size = std::min(limits.queued_size, mebibytes(mib / 8));
  limits.connections = static_cast<uint32_t>(std::min<uint64_t>(limits.connections, 2 * mib));
  return limits;
}

Result<Limits> read_limits(const Setting& section, Limits limits) {
  const Section keys = RATEIO_TRY(section.section({"request_size", "queued_size", "connections"}));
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

// Services often run with no HOME, and containers with no account either.
std::string home_folder() {
  if (std::string home = environment_variable("HOME"); !home.empty()) return home;
  const passwd* account = getpwuid(getuid());
  return account ? account->pw_dir : ".";
}

// By default each config file has a folder of its own, so that `rateio usage` finds it by the file.
Result<State> find_state(const Setting* chosen, const fs::path& file, const fs::path& here) {
  if (chosen) return State{RATEIO_TRY(chosen->path()), true};
  if (file.empty()) return State{};
  std::string base = environment_variable("XDG_STATE_HOME");
  if (base.empty()) base = home_folder() + "/.local/state";
  const Sha256 digest = sha256(file.lexically_normal().string());
  return State{RATEIO_TRY(resolve_path(
      fmt::format("{}/rateio/{:02x}", base, fmt::join(std::span(digest).first(8), "")), here))};
}

Result<fs::path> find_hub_cache(const Setting* state, const fs::path& here) {
  if (state) return RATEIO_TRY(state->path()) / "hub";
  if (const std::string cache = environment_variable("RATEIO_CACHE"); !cache.empty()) {
    return resolve_path(cache + "/hub", here);
  }
  if (const std::string cache = environment_variable("XDG_CACHE_HOME"); !cache.empty()) {
    return resolve_path(cache + "/rateio/hub", here);
  }
  return resolve_path(home_folder() + "/.cache/rateio/hub", here);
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
  // Its models may come later.
  const std::string& mode = arguments.control.mode;
  if (repositories.why_empty() && (mode == "explicit" || mode == "poll")) return {};
  if (repositories.why_empty()) return fail(Code::kInvalid, "{}", *repositories.why_empty());
  if (arguments.file) {
    return fail(Code::kInvalid,
                R"({}:1: has no models; add some under "models", or a "repository")",
                printable(arguments.file->string()));
  }
  return fail(Code::kInvalid, "no models to serve; give a MODEL, --model-repository or --config");
}

// `file` is empty unless the config is a regular file.
using Assembler = Result<Config> (*)(const Arguments& arguments, const Section& keys,
                                     const fs::path& file, const fs::path& here);

Result<Config> assemble_site(const Arguments& arguments, const Section& keys, const fs::path& file,
                             const fs::path& here) {
  Config config;
  config.listen = RATEIO_TRY(read_listen(keys["listen"], arguments));
  config.state = RATEIO_TRY(find_state(keys["state"], file, here));
  config.billing = std::make_shared<const Billing>(RATEIO_TRY(read_billing(keys["billing"])));
  if (const Setting* tls = keys["tls"]) {
    config.tls = std::make_shared<const Tls>(RATEIO_TRY(read_tls(*tls)));
  }
  return config;
}

Result<> read_operations(const Section& keys, Config& config) {
  if (const Setting* list = keys["admin_keys"]) {
    config.admin_keys = RATEIO_TRY(read_operator_keys(*list, config.tenants));
  }
  if (const Setting* list = keys["metrics_keys"]) {
    if (list->empty()) return list->refuse("is empty; add a key, or remove it to ask for none");
    config.metrics_keys = RATEIO_TRY(read_operator_keys(*list, config.tenants));
  }
  if (const Setting* list = keys["gateway_keys"]) {
    if (list->empty()) return list->refuse("is empty; add a key, or remove it");
    if (config.open) {
      return list->refuse(R"(needs "tenants" for a gateway to speak for, such as {default: {}})");
    }
    config.gateway_keys = RATEIO_TRY(read_operator_keys(*list, config.tenants));
  }
  if (const Setting* tracing = keys["tracing"]) {
    config.tracing = std::make_shared<const Tracing>(RATEIO_TRY(read_tracing(*tracing)));
  }
  if (const Setting* format = keys["log_format"]) {
    config.logs_json = RATEIO_TRY(format->choice({"text", "json"})) == "json";
  }
  return {};
}

Result<Config> assemble(const Arguments& arguments, const Section& keys, const fs::path& file,
                        const fs::path& here) {
  Config config = RATEIO_TRY(assemble_site(arguments, keys, file, here));
  config.hub_cache = RATEIO_TRY(find_hub_cache(keys["state"], here));
  config.graph_cache.folder = config.hub_cache.parent_path() / "graphs";
  if (const Setting* size = keys["parked_memory"]) {
    config.parked_memory = RATEIO_TRY(size->size());
    if (config.parked_memory != Bytes{}) RATEIO_TRY(size->size_limit(kMemoryBound));
  }
  config.limits = default_limits(arguments.memory);
  if (const Setting* limits = keys["limits"]) {
    config.limits = RATEIO_TRY(read_limits(*limits, config.limits));
  }
  if (const Setting* devices = keys["devices"]) config.devices = RATEIO_TRY(read_devices(*devices));
  if (const Setting* box = keys["sandbox"]) config.sandboxes = RATEIO_TRY(read_sandboxes(*box));
  // A worker that kept away from the daemon would escape the pod's limits, or get no card at all.
  if (environment_variable("RATEIO_GPU_ISOLATION") == "mps") config.sandboxes.mps = true;
  if (const Setting* floor = keys["floor"]) config.floor = RATEIO_TRY(read_floor(*floor));
  if (const Setting* tenants = keys["tenants"]) {
    config.tenants = RATEIO_TRY(read_tenants(*tenants, keys["gateway_keys"] != nullptr));
  } else {
    config.tenants = {Tenant{.name = "default", .anonymous = true}};
    config.open = true;
  }
  RATEIO_TRY(read_operations(keys, config));
  RATEIO_TRY(gather_models(arguments, keys, here, config));
  RATEIO_TRY(read_loading(keys["loading"], config));
  RATEIO_TRY(read_python_defaults(keys["python"], config));
  RATEIO_TRY(gather_sites(config));
  warn_of_budgets_without_prices(config);
  return config;
}

Result<Config> read(const Arguments& arguments, Assembler assembler) {
  std::error_code error;
  const fs::path here = fs::current_path(error);
  if (error) return fail(Code::kInvalid, "the working folder is unusable: {}", error.message());
  if (!arguments.file) return assembler(arguments, {}, {}, here);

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
  const Section keys = RATEIO_TRY(root.section(
      {"models", "repository", "tenants", "devices", "floor", "listen", "limits", "state",
       "admin_keys", "metrics_keys", "gateway_keys", "billing", "parked_memory", "loading",
       "python", "sandbox", "tls", "tracing", "log_format"}));
  Config config = RATEIO_TRY(assembler(arguments, keys, piped ? fs::path() : *path, here));
  config.sandboxes.secrets = document.key_files;
  config.sandboxes.secrets.push_back(*path);
  config.warnings.insert(config.warnings.begin(), document.warnings.begin(),
                         document.warnings.end());
  return config;
}

}  // namespace

Result<Config> load(const Arguments& arguments) { return read(arguments, assemble); }

bool can_read_again(const Arguments& arguments) {
  std::error_code error;
  return !arguments.file ||
         !(fs::is_other(*arguments.file, error) || *arguments.file == "/dev/stdin");
}

Result<Config> load_site(const Arguments& arguments) { return read(arguments, assemble_site); }

}  // namespace rateio::config
