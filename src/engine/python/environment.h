// Which Python a model runs in, and with which variables.
#pragma once

#include <memory>
#include <stop_token>

#include "config/python.h"

namespace rateio::engine::python {

struct Environment {
  std::filesystem::path interpreter;
  // The folder above its bin.
  std::filesystem::path prefix;
  // Keeps an unpacked archive on the disk.
  std::shared_ptr<const void> lease;
};

bool is_archive(const std::filesystem::path& path);

// The one that is installed with Rateio, which has NumPy and tokenizers.
std::filesystem::path own_interpreter();

// `named` is as in config::Python, but no archive.
Result<Environment> find_environment(const std::filesystem::path& named);

// The same for any. An archive is unpacked once, which blocks.
Result<Environment> open_environment(const config::Python& python, const std::stop_token& stop);

// All that the process gets, as "NAME=VALUE".
std::vector<std::string> variables_for(const config::Python& python,
                                       const Environment& environment);

}  // namespace rateio::engine::python
