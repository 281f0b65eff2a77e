// A model of Triton's Python backend. docs/python-models.md describes its settings.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace inference {
class ModelConfig;
}

namespace rateio::config {

struct Config;
struct Model;
struct Place;
class Setting;

// Of one model on one device.
inline constexpr uint32_t kMostPythonInstances = 256;

struct Python {
  // What confines a sandboxed tenant's processes.
  struct Fence {
    std::string tenant;
    // Real paths. Files from the hub are added as they are fetched.
    std::vector<std::filesystem::path> readable;
    std::optional<Bytes> memory;

    bool operator==(const Fence&) const = default;
  };

  // The module in backend/python that stands in for a model.py. The model's source is then a file
  // for it to read, and it finds the path in args["model_source"].
  std::string built_in;
  // Added to those of its config.
  std::vector<std::pair<std::string, std::string>> parameters;
  // Further files that a built-in model reads if they exist, relative to its source's folder.
  std::vector<std::string> beside;

  // The model's folder in its repository, if it is in one.
  std::filesystem::path folder;
  // A venv, a conda prefix, an interpreter or an archive. Empty means the toolchain's Python.
  std::filesystem::path environment;
  // By EXECUTION_ENV_PATH, which is the model's word rather than the operator's.
  bool names_own_environment = false;
  // The names of the server's variables that it gets beyond the usual ones.
  std::vector<std::string> variables;

  // The rest is the same for every model.
  std::filesystem::path unpacked_archives;
  Duration hang_limit{};
  Duration run_limit{};

  // Set for a sandboxed tenant's entry. See engine/python/fence.h.
  std::optional<Fence> fence;

  bool operator==(const Python&) const = default;
};

// `folder` is the model's, which holds its config.pbtxt.
Result<std::shared_ptr<const Python>> read_python(const inference::ModelConfig& message,
                                                  const Place& top,
                                                  const std::filesystem::path& folder);

// A model's `python` key.
Result<> read_python(const Setting& setting, Model& model);

// The top-level `python` key, which may be null. Completes every Python model, so call it last.
Result<> read_python_defaults(const Setting* setting, Config& config);

// `python` with what is the same for every model, for one that is added to a loaded config.
std::shared_ptr<const Python> complete_python(Python python, const Config& config);

}  // namespace rateio::config
