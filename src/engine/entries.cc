#include "engine/entries.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "backend/onnx/outline.h"
#include "base/text.h"
#include "config/triton/options.h"
#include "engine/python/fence.h"

namespace rateio::engine {
namespace {

// A SandboxId holds an index, then whether that is a model's, and then a generation.
constexpr uint32_t kOfOneModel = 1U << 17;
constexpr uint32_t kOneGeneration = 1U << 18;
static_assert(kMostEntries <= kOfOneModel);

// The same text for the same path.
std::string path_of(const config::Source& source) {
  if (const auto* hub = std::get_if<config::HubFile>(&source)) {
    return "hf://" + hub->repository + '@' + hub->revision + '/' + hub->file;
  }
  const auto& path = std::get<std::filesystem::path>(source);
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(path.parent_path(), error);
  return (error ? path : folder / path.filename()).string();
}

// Gives the links to one file the name of the first. Not if it has external weights, which are
// looked for beside each link, and may differ.
class Links {
 public:
  std::string name_of(std::string path) {
    struct stat status{};
    if (!path.starts_with('/') || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode))
      return path;
    File& file = files_.try_emplace({status.st_dev, status.st_ino}, path).first->second;
    if (file.name != path && !file.is_whole) {
      const auto outline = backend::onnx::read_outline(path);
      file.is_whole = outline && outline->weight_files.empty();
    }
    return file.is_whole == true ? file.name : path;
  }

 private:
  struct File {
    std::string name;
    std::optional<bool> is_whole;
  };

  std::map<std::pair<dev_t, ino_t>, File> files_;
};

}  // namespace

Result<> split_by_sandbox(config::Config& config) {
  if (std::ranges::none_of(config.tenants, &config::Tenant::sandboxed)) return {};
  std::vector<config::Model> entries;
  for (config::Model& model : config.models) {
    if (model.upstream) {
      entries.push_back(std::move(model));
      continue;
    }
    const std::vector<std::string> users = std::exchange(model.tenants, {});
    std::vector<std::string> others;
    std::vector<config::Model> own;
    for (uint32_t id = 0; id < config.tenants.size(); ++id) {
      const config::Tenant& tenant = config.tenants[id];
      if (!users.empty() && !std::ranges::contains(users, tenant.name)) continue;
      if (tenant.sandboxed) {
        own.emplace_back(model).tenants = {tenant.name};
        own.back().sandbox = sandbox_of(TenantId{id}, 0);
      } else {
        others.push_back(tenant.name);
      }
    }
    if (!others.empty()) entries.emplace_back(std::move(model)).tenants = std::move(others);
    std::ranges::move(own, std::back_inserter(entries));
    if (entries.size() > kMostEntries) {
      return fail(Code::kInvalid,
                  "each sandboxed tenant has its own copy of every model that it may use, which "
                  "makes more than the limit of {}; list each model's \"tenants\"",
                  kMostEntries);
    }
  }
  config.models = std::move(entries);
  python::fence_in(config);
  return {};
}

void give_own_workers(config::Config& config, std::span<const device::Device> devices,
                      const Permits& permits) {
  const auto is_card = [&](DeviceId id) { return devices[index_of(id)].cuda_index.has_value(); };
  for (size_t id = 0; id < config.models.size(); ++id) {
    config::Model& model = config.models[id];
    if (!model.language || model.sandbox) continue;
    if (model.language->worker.value_or(std::ranges::any_of(permits.models[id], is_card) ||
                                        !permits.wings[id].empty())) {
      model.sandbox = worker_of(ModelId{static_cast<uint32_t>(id)});
    }
  }
}

SandboxId sandbox_of(TenantId tenant, uint32_t generation) {
  return SandboxId{static_cast<uint32_t>(tenant) + generation * kOneGeneration};
}

SandboxId worker_of(ModelId model) { return SandboxId{static_cast<uint32_t>(model) + kOfOneModel}; }

std::optional<ModelId> sole_model_of(SandboxId sandbox) {
  const auto id = static_cast<uint32_t>(sandbox);
  return (id & kOfOneModel) == 0 ? std::nullopt : std::optional(ModelId{id % kOfOneModel});
}

TenantId owner_of(SandboxId sandbox) {
  return TenantId{static_cast<uint32_t>(sandbox) % kOfOneModel};
}

std::vector<SandboxId> sandboxes_of(const config::Config& config) {
  std::set<SandboxId> ids;
  for (uint32_t id = 0; id < config.tenants.size(); ++id) {
    const config::Tenant& tenant = config.tenants[id];
    if (tenant.sandboxed) ids.insert(sandbox_of(TenantId{id}, tenant.sandbox_generation));
  }
  for (const config::Model& model : config.models) {
    if (model.sandbox) ids.insert(*model.sandbox);
  }
  return {ids.begin(), ids.end()};
}

TenantId first_user(const config::Config& config, const config::Model& model) {
  const auto user = std::ranges::find_if(config.tenants, [&](const config::Tenant& tenant) {
    return model.tenants.empty() ? !tenant.is_retired : tenant.name == model.tenants.front();
  });
  return TenantId{static_cast<uint32_t>(user - config.tenants.begin())};
}

std::string describe_sandbox(const config::Config& config, const config::Model& model) {
  if (!model.sandbox || sole_model_of(*model.sandbox)) return "";
  return " in the sandbox of tenant " +
         quote(config.tenants[index_of(owner_of(*model.sandbox))].name);
}

std::vector<WeightsId> identify_weights(const config::Config& config,
                                        std::span<const device::Device> devices) {
  const bool has_card = std::ranges::any_of(
      devices, [](const device::Device& device) { return device.cuda_index.has_value(); });
  Links links;
  std::map<std::tuple<std::string, std::string, std::optional<SandboxId>, bool>, WeightsId> known;
  std::vector<WeightsId> ids;
  for (const config::Model& model : config.models) {
    const WeightsId own{static_cast<uint32_t>(ids.size())};
    // Its weights go with a KV cache of its own, and a Python model's are its processes.
    if (model.language || model.python) {
      ids.push_back(own);
      continue;
    }
    const bool has_priority = has_card && model.highest_class == Class::kOnline;
    const std::string tuning = tuning_key(config::options_of(model).tuning);
    ids.push_back(known
                      .try_emplace({links.name_of(path_of(model.source)), model.stamp + tuning,
                                    model.sandbox, has_priority},
                                   own)
                      .first->second);
  }
  return ids;
}

}  // namespace rateio::engine
