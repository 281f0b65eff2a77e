#include "kube/client/access.h"

#include <fmt/format.h>

#include <cstdlib>
#include <ranges>

#include "base/text.h"
#include "config/text_file.h"

namespace rateio::kube {
namespace {

std::string_view variable_or_nothing(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// One that cannot be looked at counts, so that reading it says why.
bool may_exist(const std::filesystem::path& file) {
  std::error_code error;
  return std::filesystem::exists(file, error) || error;
}

Result<Access> read_listed_files(std::string_view list, const std::optional<std::string>& context) {
  std::vector<std::filesystem::path> files;
  for (const auto piece : std::views::split(list, ':')) {
    const std::filesystem::path file = std::string_view(piece);
    if (may_exist(file)) files.push_back(file);
  }
  if (files.empty()) {
    return fail(Code::kNotFound, "KUBECONFIG is {}, which names no file that exists", quote(list));
  }
  return read_kubeconfig(files, context);
}

Result<Access> read_service_account(std::string_view host, const std::filesystem::path& folder) {
  const std::string_view port = variable_or_nothing("KUBERNETES_SERVICE_PORT");
  const std::string bracketed = host.contains(':') ? fmt::format("[{}]", host) : std::string(host);
  Result<net::Url> server = parse_server(fmt::format("{}:{}", bracketed, port));
  if (!server) {
    return fail(Code::kInvalid, "KUBERNETES_SERVICE_HOST {} and _PORT {} are not an address",
                quote(host), quote(port));
  }
  Access access{.server = std::move(*server),
                .authorities = RATEIO_TRY(read_authorities(folder / "ca.crt"))};
  access.user.token.file = folder / "token";
  if (const Result<std::string> name = config::read_text_file(folder / "namespace")) {
    if (!trim(*name).empty()) access.own_namespace = trim(*name);
  }
  return access;
}

}  // namespace

Result<std::string> read_authorities(const std::filesystem::path& file) {
  std::string text = RATEIO_TRY(config::read_text_file(file));
  if (text.contains("-----BEGIN CERTIFICATE-----")) return text;
  return fail(Code::kInvalid, "{}: holds no certificate in PEM form", printable(file.string()));
}

Result<net::Url> parse_server(std::string_view text) {
  const std::string whole = (text.contains("://") ? "" : "https://") + std::string(trim(text));
  const size_t path = std::min(whole.find('/', whole.find("://") + 3), whole.size());
  Result<net::Url> url = net::parse_url(whole.substr(0, path));
  if (!url || url->grpc || whole.find_first_of("?# ") != std::string::npos) {
    return fail(Code::kInvalid, "is not like https://HOST:PORT, with no user and no query");
  }
  // Gateways such as Rancher's put each cluster under a path.
  url->prefix = whole.substr(path);
  while (url->prefix.ends_with('/')) url->prefix.pop_back();
  return url;
}

Result<Access> find_access(const std::optional<std::string>& kubeconfig,
                           const std::optional<std::string>& context,
                           const std::filesystem::path& service_account) {
  const auto read_one = [&](const std::filesystem::path& file) {
    return read_kubeconfig({&file, 1}, context);
  };
  if (kubeconfig && !kubeconfig->empty()) return read_one(*kubeconfig);
  if (const std::string_view list = variable_or_nothing("KUBECONFIG"); !list.empty()) {
    return read_listed_files(list, context);
  }
  const std::string_view host = variable_or_nothing("KUBERNETES_SERVICE_HOST");
  const bool is_in_pod = !host.empty() && context.value_or("").empty();
  if (is_in_pod && may_exist(service_account / "token")) {
    return read_service_account(host, service_account);
  }
  const std::filesystem::path home = variable_or_nothing("HOME");
  if (!home.empty() && may_exist(home / ".kube/config")) return read_one(home / ".kube/config");
  if (is_in_pod) {
    return fail(Code::kNotFound,
                "this pod has no token in {}; set automountServiceAccountToken: true on it",
                printable(service_account.string()));
  }
  return fail(
      Code::kNotFound,
      "no cluster is configured: give --kubeconfig, set KUBECONFIG or write ~/.kube/config");
}

}  // namespace rateio::kube
