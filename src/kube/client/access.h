// Where an API server is, and who to be there. No error holds a token, a key or a password.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "net/url.h"
#include "wire/json.h"

namespace rateio::kube {

// A program that prints an ExecCredential, as the managed clusters' kubeconfigs name.
struct CredentialPlugin {
  enum class Terminal : uint8_t { kNever, kIfAvailable, kAlways };

  std::string api_version;
  // The program and its arguments.
  std::vector<std::string> command;
  // Each is "NAME=VALUE".
  std::vector<std::string> variables;
  std::string install_hint;
  Terminal terminal = Terminal::kIfAvailable;
  // What it is told of the cluster. Null unless it has asked.
  wire::Json cluster;
};

// Given as it is, or in a file that may be replaced. The file counts if there are both.
struct Rotating {
  std::string text;
  std::filesystem::path file;

  bool is_given() const { return !text.empty() || !file.empty(); }
};

struct ApiUser {
  Rotating token;
  // As PEM. Either both are given or neither is.
  Rotating certificate;
  Rotating key;
  // Only where there is no token and no certificate.
  std::optional<CredentialPlugin> plugin;
};

struct Access {
  net::Url server;
  // The name in the server's certificate, where it is not the host's.
  std::string tls_server_name;
  // As PEM. With none, the system's authorities are trusted.
  std::string authorities;
  bool verifies = true;
  bool compresses = true;
  // With none, the usual variables count.
  std::string proxy;
  std::string own_namespace = "default";
  ApiUser user;
  // Whole lines, such as "Impersonate-User: ana".
  std::vector<std::string> headers;
};

// Merges the files as kubectl does: the first to define a name or the current context wins.
Result<Access> read_kubeconfig(std::span<const std::filesystem::path> files,
                               const std::optional<std::string>& context);

inline constexpr std::string_view kServiceAccountFolder =
    "/var/run/secrets/kubernetes.io/serviceaccount";

// Without `kubeconfig`: $KUBECONFIG, then the pod's service account, then ~/.kube/config.
Result<Access> find_access(const std::optional<std::string>& kubeconfig,
                           const std::optional<std::string>& context,
                           const std::filesystem::path& service_account = kServiceAccountFolder);

// Of a file of certificates to trust. An error starts with the path.
Result<std::string> read_authorities(const std::filesystem::path& file);
// With no scheme, HTTPS. An error does not repeat the text.
Result<net::Url> parse_server(std::string_view text);

}  // namespace rateio::kube
