#include "config/python.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/config.h"
#include "config/names.h"
#include "config/setting.h"
#include "config/source.h"
#include "config/triton_place.h"
#include "wire/model_config.pb.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModelFolder = "$$TRITON_MODEL_DIRECTORY";
constexpr size_t kMostFilesLookedAt = 2000;

// A path, or a map that may have one.
Result<> read_python_key(const Setting& setting, Python& python) {
  const Setting* environment = &setting;
  Section keys;
  if (setting.node().kind == YamlNode::Kind::kMap) {
    keys = RATEIO_TRY(setting.section({"environment", "variables"}));
    environment = keys["environment"];
  }
  if (environment != nullptr) {
    python.environment = RATEIO_TRY(environment->path());
    python.names_own_environment = false;
  }
  const Setting* list = keys["variables"];
  if (list == nullptr || list->empty()) return {};
  for (const Setting& item : list->items()) {
    python.variables.push_back(RATEIO_TRY(item.text()));
    if (python.variables.back().find_first_of("=, ") == std::string::npos) continue;
    return item.refuse("list only names, as [HF_TOKEN, TZ]; their values are the server's");
  }
  return {};
}

// What running a model leaves in its folder, which must not restart it.
bool is_by_product(std::string_view name) {
  return name.starts_with('.') || name == "__pycache__" || name.ends_with(".log");
}

// A model's folder `is_top`: its config and its versions are followed apart.
void add_stamps(const fs::path& folder, bool is_top, std::vector<std::string>& stamps) {
  std::error_code error;
  size_t seen = 0;
  for (fs::recursive_directory_iterator
           entry(folder, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end && ++seen < kMostFilesLookedAt; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_by_product(name) ||
        (is_top && entry.depth() == 0 && (name == "config.pbtxt" || parse_digits(name)))) {
      entry.disable_recursion_pending();
    } else if (std::error_code gone; entry->is_regular_file(gone)) {
      stamps.push_back(stamp_of(entry->path()));
    }
  }
}

// Changes with what a model.py may import or read from beside it. One that is in no repository may
// lie anywhere, so only its modules count.
std::string stamp_of_files(const fs::path& file, const fs::path& model_folder) {
  std::vector<std::string> stamps;
  if (model_folder.empty()) {
    std::error_code error;
    size_t seen = 0;
    for (fs::directory_iterator entry(file.parent_path(), error), end;
         !error && entry != end && ++seen < kMostFilesLookedAt; entry.increment(error)) {
      if (entry->path().extension() == ".py") stamps.push_back(stamp_of(entry->path()));
    }
  } else {
    add_stamps(file.parent_path(), false, stamps);
    add_stamps(model_folder, true, stamps);
  }
  std::ranges::sort(stamps);
  std::string all;
  for (const std::string& stamp : stamps) all += stamp + ';';
  return std::to_string(std::hash<std::string>()(all));
}

}  // namespace

Result<std::shared_ptr<const Python>> read_python(const inference::ModelConfig& message,
                                                  const Place& top, const fs::path& folder) {
  Python python{.folder = folder};
  if (const auto found = message.parameters().find("EXECUTION_ENV_PATH");
      found != message.parameters().end()) {
    std::string path = found->second.string_value();
    if (path.empty() || path.contains('\0')) {
      return top.refuse("parameters", "EXECUTION_ENV_PATH must name a folder or an archive");
    }
    if (path.starts_with(kModelFolder)) path.replace(0, kModelFolder.size(), folder.string());
    // As in Triton, a relative path starts at the server's working folder.
    std::error_code error;
    python.environment = fs::absolute(path, error).lexically_normal();
    python.names_own_environment = true;
  }
  return std::make_shared<const Python>(std::move(python));
}

Result<> read_python(const Setting& setting, Model& model) {
  Python python = model.python ? *model.python : Python{};
  RATEIO_TRY(read_python_key(setting, python));
  if (model.python) {
    model.python = std::make_shared<const Python>(std::move(python));
  } else if (!model.problem) {
    return setting.refuse("is for Python models, and this is not one");
  }
  return {};
}

std::shared_ptr<const Python> complete_python(Python python, const Config& config) {
  python.unpacked_archives = config.hub_cache.parent_path() / "python";
  python.hang_limit = config.sandboxes.hang_limit;
  python.run_limit = config.sandboxes.run_limit;
  return std::make_shared<const Python>(std::move(python));
}

Result<> read_python_defaults(const Setting* setting, Config& config) {
  Python defaults;
  if (setting != nullptr) RATEIO_TRY(read_python_key(*setting, defaults));
  for (Model& model : config.models) {
    if (!model.python) continue;
    Python python = *model.python;
    // A built-in model needs the toolchain's modules.
    if (python.built_in.empty()) {
      if (python.environment.empty()) python.environment = defaults.environment;
      std::ranges::copy(defaults.variables, std::back_inserter(python.variables));
      if (const auto* file = std::get_if<fs::path>(&model.source); file && !model.problem) {
        model.stamp += ' ' + stamp_of_files(*file, python.folder);
        // Only an archive is one file that holds all its modules.
        if (std::error_code error; fs::is_regular_file(python.environment, error)) {
          model.stamp += ' ' + stamp_of(python.environment);
        }
      }
    }
    if (model.instances > kMostPythonInstances && !model.problem) {
      model.problem = fmt::format("its instance_group asks for {} processes, and the limit is {}",
                                  *model.instances, kMostPythonInstances);
    }
    model.python = complete_python(std::move(python), config);
  }
  return {};
}

}  // namespace rateio::config
