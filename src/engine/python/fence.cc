#include "engine/python/fence.h"

#include "base/text.h"
#include "engine/entries.h"
#include "engine/python/environment.h"
#include "engine/sandbox/confinement.h"
#include "engine/sandbox/grants.h"

namespace rateio::engine::python {
namespace {

namespace fs = std::filesystem;

Result<std::vector<fs::path>> list_readable(const config::Model& model) {
  const config::Python& python = *model.python;
  std::vector<fs::path> paths;
  std::error_code error;
  const auto* file = std::get_if<fs::path>(&model.source);
  if (file != nullptr && python.built_in.empty()) {
    paths.push_back(python.folder.empty() ? file->parent_path() : python.folder);
  } else if (file != nullptr) {
    paths.push_back(*file);
    for (const std::string& name : python.beside) paths.push_back(file->parent_path() / name);
  }
  if (is_archive(python.environment)) {
    return fail(Code::kInvalid,
                "no archive is unpacked for a sandbox; unpack its Python environment, and name the "
                "folder");
  }
  if (python.names_own_environment) {
    const fs::path own = fs::weakly_canonical(python.folder, error);
    if (!sandbox::is_within(fs::weakly_canonical(python.environment, error), own)) {
      return fail(Code::kInvalid,
                  "its EXECUTION_ENV_PATH leads out of its folder, and only the model's \"python\" "
                  "key can give a sandbox more");
    }
  }
  // A link in the model's own environment is followed no further than to the toolchain.
  const Environment environment =
      RATEIO_TRY(find_environment(python.names_own_environment ? "" : python.environment));
  paths.push_back(environment.prefix);
  // What a venv was made from.
  paths.push_back(fs::canonical(environment.interpreter, error).parent_path().parent_path());
  for (fs::path& path : paths) path = fs::weakly_canonical(path, error);
  return paths;
}

Result<config::Python::Fence> fence_of(const config::Config& config, const config::Model& model,
                                       SandboxId id) {
  if (sandbox::landlock_version() == 0) {
    return fail(Code::kInvalid, "this system has no Landlock (Linux 5.13) to confine its Python");
  }
  const config::Tenant& tenant = config.tenants[index_of(owner_of(id))];
  config::Python::Fence fence{tenant.name, RATEIO_TRY(list_readable(model)), tenant.quota.memory};
  RATEIO_TRY(sandbox::check_readable(config, id, fence.readable));
  return fence;
}

}  // namespace

void fence_in(config::Config& config) {
  for (config::Model& model : config.models) {
    if (!model.python || !model.sandbox || model.problem) continue;
    Result<config::Python::Fence> fence = fence_of(config, model, *model.sandbox);
    if (!fence) {
      model.problem = fence.error().message;
      continue;
    }
    config::Python python = *model.python;
    python.fence = *std::move(fence);
    model.python = std::make_shared<const config::Python>(std::move(python));
  }
}

}  // namespace rateio::engine::python
