#include "engine/python/environment.h"

#include <unistd.h>

#include <algorithm>
#include <map>

#include "backend/prefix.h"
#include "base/text.h"
#include "engine/python/archive.h"

namespace rateio::engine::python {
namespace {

namespace fs = std::filesystem;

constexpr std::array kArchiveEndings{".tar.gz", ".tgz", ".tar", ".tar.bz2", ".tar.xz", ".tar.zst"};

// None of these holds a key.
constexpr std::array kVariablesForAll{"TZ", "LANG", "LC_ALL", "LD_LIBRARY_PATH"};
constexpr std::array kVariablesForTheTrusted{"PATH",
                                             "HOME",
                                             "USER",
                                             "TMPDIR",
                                             "PYTHONPATH",
                                             "XDG_CACHE_HOME",
                                             "HF_HOME",
                                             "HF_HUB_CACHE",
                                             "HF_HUB_OFFLINE",
                                             "TRANSFORMERS_OFFLINE",
                                             "SSL_CERT_FILE",
                                             "SSL_CERT_DIR",
                                             "CUDA_VISIBLE_DEVICES",
                                             "CUDA_DEVICE_ORDER",
                                             "CUDA_MPS_PIPE_DIRECTORY",
                                             "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
                                             "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"};
// A run has one lane.
constexpr std::array kThreadCounts{
    "OMP_NUM_THREADS",     "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS",   "BLIS_NUM_THREADS",
    "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS",    "RAYON_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"};

}  // namespace

bool is_archive(const fs::path& path) {
  return std::ranges::any_of(kArchiveEndings,
                             [&](const char* ending) { return path.native().ends_with(ending); });
}

fs::path own_interpreter() { return backend::runtime_prefix() / "bin/python3"; }

Result<Environment> find_environment(const fs::path& named) {
  const fs::path path = named.empty() ? own_interpreter() : named;
  std::error_code error;
  std::vector<fs::path> candidates{path};
  const bool is_folder = fs::is_directory(path, error);
  if (is_folder) candidates = {path / "bin/python3", path / "bin/python"};
  for (const fs::path& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) != 0) continue;
    // Not the interpreter's own link, by which a venv is known.
    return Environment{candidate, fs::canonical(candidate.parent_path(), error).parent_path()};
  }
  std::string why = fs::exists(path, error) ? "is not a program" : "does not exist";
  if (is_folder) why = "has no bin/python that can be run";
  return fail(Code::kInvalid,
              "its Python, {}, {}; set \"python\" to a venv, a conda prefix or an interpreter",
              printable(path.string()), why);
}

Result<Environment> open_environment(const config::Python& python, const std::stop_token& stop) {
  if (!is_archive(python.environment)) return find_environment(python.environment);
  Unpacked unpacked = RATEIO_TRY(unpack(python.environment, python.unpacked_archives, stop));
  Environment environment = RATEIO_TRY(find_environment(unpacked.folder));
  environment.lease = std::move(unpacked.lease);
  return environment;
}

std::vector<std::string> variables_for(const config::Python& python,
                                       const Environment& environment) {
  std::map<std::string, std::string> values{{"PATH", "/usr/local/bin:/usr/bin:/bin"},
                                            {"PYTHONUTF8", "1"},
                                            {"PYTHONFAULTHANDLER", "1"},
                                            {"TOKENIZERS_PARALLELISM", "false"}};
  const auto pass = [&](const auto& names) {
    for (const auto& name : names) {
      if (const char* value = std::getenv(std::string(name).c_str())) values[name] = value;
    }
  };
  for (const char* name : kThreadCounts) values[name] = "1";
  pass(kVariablesForAll);
  if (!python.built_in.empty()) {
    values["PYTHONNOUSERSITE"] = "1";
  } else if (!python.fence) {
    pass(kVariablesForTheTrusted);
    pass(python.variables);
  }
  const auto prepend = [&](const char* name, const fs::path& folder) {
    std::string& list = values[name];
    list = folder.string() + (list.empty() ? "" : ":" + list);
  };
  prepend("PATH", environment.interpreter.parent_path());
  // As Triton does, since the libraries of a packed environment look for each other where they
  // were.
  if (python.names_own_environment || is_archive(python.environment)) {
    prepend("LD_LIBRARY_PATH", environment.prefix / "lib");
  }
  std::vector<std::string> variables;
  variables.reserve(values.size());
  for (const auto& [name, value] : values) variables.push_back((name + '=').append(value));
  return variables;
}

}  // namespace rateio::engine::python
