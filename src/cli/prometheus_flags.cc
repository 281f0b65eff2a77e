#include "cli/prometheus_flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/key.h"

namespace rateio::cli {
namespace {

Result<std::string> read_flag_secret(const Given& given, std::string_view flag) {
  const std::optional<std::string> text = given.one(flag);
  if (!text) return "";
  const size_t colon = text->find(':');
  const std::string scheme = lower(text->substr(0, colon));
  if (colon == std::string::npos || (scheme != "env" && scheme != "file")) {
    return fail(Code::kInvalid, "{} is written env:NAME or file:PATH, and never as itself", flag);
  }
  std::error_code error;
  Result<std::string> secret =
      config::read_secret({scheme, text->substr(colon + 1)}, std::filesystem::current_path(error));
  if (secret) return secret;
  return fail(Code::kInvalid, "{}: {}", flag, secret.error().message);
}

bool is_label_name(std::string_view name) {
  const auto fits = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  return !name.empty() && (name[0] < '0' || name[0] > '9') && std::ranges::all_of(name, fits);
}

}  // namespace

std::vector<Option> prometheus_options() {
  return {{"--prometheus", "URL", "The Prometheus that scrapes the cluster's scheduler and pools"},
          {"--prometheus-token", "SOURCE", "A bearer token, as env:NAME or file:PATH"},
          {"--prometheus-user", "NAME", "For basic authentication"},
          {"--prometheus-password", "SOURCE", "The user's, as env:NAME or file:PATH"},
          {"--prometheus-ca", "FILE", "The authorities to trust, in place of the system's"},
          {"--prometheus-header", "NAME:VALUE", "Such as X-Scope-OrgID:ml", {}, true},
          {"--match", "LABEL=VALUE", "Only series with this label; may be repeated", {}, true}};
}

Result<usage::promql::Access> read_prometheus_access(const Given& given) {
  Result<net::Url> url = net::parse_url(given.one("--prometheus").value_or(""));
  if (!url || url->grpc) {
    return fail(Code::kInvalid,
                "--prometheus must be http://HOST:PORT or https://HOST:PORT, with any path prefix; "
                "credentials have flags of their own");
  }
  // People paste the address of the API or of the web page.
  for (const std::string_view page : {"/api/v1", "/graph"}) {
    if (url->prefix.ends_with(page)) url->prefix.resize(url->prefix.size() - page.size());
  }
  if (given.has("--prometheus-user") != given.has("--prometheus-password") ||
      (given.has("--prometheus-user") && given.has("--prometheus-token"))) {
    return fail(Code::kInvalid,
                "give --prometheus-token, or --prometheus-user and --prometheus-password");
  }
  usage::promql::Access access{.url = *std::move(url),
                               .user = given.one("--prometheus-user").value_or(""),
                               .headers = given.all("--prometheus-header"),
                               .ca_file = given.one("--prometheus-ca").value_or("")};
  access.bearer_token = RATEIO_TRY(read_flag_secret(given, "--prometheus-token"));
  access.password = RATEIO_TRY(read_flag_secret(given, "--prometheus-password"));
  for (const std::string& header : access.headers) {
    if (!header.contains(':') || header.starts_with(':') || printable(header) != header) {
      return fail(Code::kInvalid, "--prometheus-header must be one line of the form NAME:VALUE");
    }
  }
  return access;
}

Result<std::string> read_matchers(const Given& given) {
  std::string matchers;
  for (const std::string& text : given.all("--match")) {
    const size_t equals = text.find('=');
    if (equals == std::string::npos || !is_label_name(text.substr(0, equals)) ||
        printable(text) != text) {
      return fail(Code::kInvalid, "--match: {} is not LABEL=VALUE", quote(text));
    }
    std::string_view value = std::string_view(text).substr(equals + 1);
    if (value.size() > 1 && value.starts_with('"') && value.ends_with('"')) {
      value = value.substr(1, value.size() - 2);
    }
    matchers += fmt::format("{}{}=\"", matchers.empty() ? "" : ",", text.substr(0, equals));
    for (const char c : value) {
      if (c == '"' || c == '\\') matchers += '\\';
      matchers += c;
    }
    matchers += '"';
  }
  return matchers;
}

}  // namespace rateio::cli
