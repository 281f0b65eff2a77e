#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

// A listener's --*-address and --*-port flags, which win over the config file.
struct ListenFlags {
  std::optional<std::string> host;
  std::optional<uint16_t> port;
};

// Triton's --model-control-mode, in lower case, and --load-model. See config/control.h.
struct ControlFlags {
  std::string mode;
  std::vector<std::string> models;
};

// What `rateio serve` and `rateio check` were given. The three sources of models may be combined.
struct Arguments {
  std::optional<std::filesystem::path> file;
  std::vector<std::filesystem::path> repositories;
  // Each is PATH, hf://OWNER/REPO/FILE, or either after "NAME=".
  std::vector<std::string> models;
  ListenFlags http;
  ListenFlags grpc;
  ListenFlags metrics;
  // "text" or "json", over the file's `log_format`.
  std::optional<std::string> log_format;
  ControlFlags control;
  // What the process may use. Where that is little, the defaults of `limits` are lower.
  std::optional<Bytes> memory;
};

// Reads the config file, keys and repositories, but no weights and nothing from the network.
// An error means that the config is malformed, and names the file, line and key where it can.
Result<Config> load(const Arguments& arguments);

// False for a config that came through a pipe.
bool can_read_again(const Arguments& arguments);

// Only `listen`, `tls`, `state` and `billing`: what a command needs to find a server and its
// records. It reads no key and looks for no model.
Result<Config> load_site(const Arguments& arguments);

}  // namespace rateio::config
