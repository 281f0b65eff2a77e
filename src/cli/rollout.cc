// `rateio rollout`: a client of a running server's admin API.
#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/log.h"
#include "base/text.h"
#include "cli/command.h"
#include "config/key.h"
#include "config/load.h"
#include "config/names.h"
#include "config/tls.h"
#include "net/download.h"
#include "net/listener.h"
#include "net/url.h"
#include "wire/json.h"

namespace rateio::cli {
namespace {

using wire::Json;

constexpr const char* kKeyVariable = "RATEIO_ADMIN_KEY";
constexpr long kPatienceSeconds = 30;
constexpr Bytes kLargestAnswer = mebibytes(64);

struct Target {
  net::Url url{.address = config::Listen().http};
  std::string key;
  // Each is a PEM file, or empty.
  std::string authority;
  std::string client_certificate;
  std::string client_key;
};

Result<std::string> read_admin_key(const Given& given) {
  if (const auto file = given.one("--key-file")) {
    std::error_code error;
    return config::read_secret({"file", *file}, std::filesystem::current_path(error));
  }
  if (config::environment_variable(kKeyVariable).empty()) {
    return fail(Code::kInvalid, "this needs an admin key: set {}, or give --key-file",
                kKeyVariable);
  }
  return config::read_secret({"env", kKeyVariable}, {});
}

Result<> follow_config(const std::string& file, Target& target) {
  const config::Config site = RATEIO_TRY(config::load_site({.file = file}));
  net::Address& address = target.url.address = site.listen.http;
  if (address.host == "0.0.0.0") address.host = "127.0.0.1";
  if (address.host == "::") address.host = "::1";
  target.url.tls = site.tls && site.tls->http;
  // The server's own certificate is the surest thing to trust.
  if (target.url.tls) target.authority = site.tls->certificate;
  return {};
}

Result<Target> find_target(const Given& given) {
  Target target{.authority = config::environment_variable("SSL_CERT_FILE")};
  if (const auto file = given.one("--config")) RATEIO_TRY(follow_config(*file, target));
  if (const auto text = given.one("--url")) {
    const Result<net::Url> url = net::parse_url(*text);
    if (!url) return fail(Code::kInvalid, "--url: {}", url.error().message);
    if (url->grpc) return fail(Code::kInvalid, "--url: the admin API is on the HTTP port");
    target.url = *url;
  }
  if (target.url.address.port == 0) {
    return fail(Code::kInvalid, "the server picks its own port; give it with --url");
  }
  if (const char* bundle = net::certificate_bundle(); bundle && target.authority.empty()) {
    target.authority = bundle;
  }
  target.authority = given.one("--ca").value_or(target.authority);
  target.client_certificate = given.one("--client-cert").value_or("");
  target.client_key = given.one("--client-key").value_or("");
  target.key = RATEIO_TRY(read_admin_key(given));
  return target;
}

size_t keep_body(const char* data, size_t /*one*/, size_t size, void* body) {
  auto& text = *static_cast<std::string*>(body);
  if (text.size() + size > kLargestAnswer.count) return CURL_WRITEFUNC_ERROR;
  text.append(data, size);
  return size;
}

// Returns the status and the body.
Result<std::pair<long, std::string>> exchange(const Target& target, const std::string& path,
                                              bool is_post) {
  const std::unique_ptr<CURL, void (*)(CURL*)> easy(curl_easy_init(), curl_easy_cleanup);
  if (!easy) return fail(Code::kInternal, "libcurl cannot start");
  const auto set = [&](CURLoption option, auto value) {
    curl_easy_setopt(easy.get(), option, value);
  };
  std::string body;
  std::array<char, CURL_ERROR_SIZE> detail{};
  set(CURLOPT_URL, (to_string(target.url) + path).c_str());
  if (is_post) set(CURLOPT_POSTFIELDS, "");
  set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  set(CURLOPT_XOAUTH2_BEARER, target.key.c_str());
  // A proxy from the environment would be handed the key, and could not reach this host anyway.
  if (net::is_loopback(target.url.address)) set(CURLOPT_NOPROXY, "*");
  if (!target.authority.empty()) set(CURLOPT_CAINFO, target.authority.c_str());
  if (!target.client_certificate.empty()) set(CURLOPT_SSLCERT, target.client_certificate.c_str());
  if (!target.client_key.empty()) set(CURLOPT_SSLKEY, target.client_key.c_str());
  set(CURLOPT_TIMEOUT, kPatienceSeconds);
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_WRITEFUNCTION, &keep_body);
  set(CURLOPT_WRITEDATA, &body);
  if (const CURLcode code = curl_easy_perform(easy.get()); code != CURLE_OK) {
    return fail(Code::kUnavailable, "no answer from {}: {}{}", to_string(target.url),
                printable(detail[0] != '\0' ? detail.data() : curl_easy_strerror(code)),
                code == CURLE_PEER_FAILED_VERIFICATION
                    ? "; --ca names whom to trust, and --url a host that the certificate is for"
                    : "");
  }
  long status = 0;
  curl_easy_getinfo(easy.get(), CURLINFO_RESPONSE_CODE, &status);
  return std::pair(status, std::move(body));
}

// As text that is safe for a terminal.
std::string field(const Json* object, std::string_view name) {
  const Json* found = object != nullptr ? object->find(name) : nullptr;
  if (found == nullptr || found->is_null()) return "-";
  const auto* text = found->as<std::string>();
  return printable(text != nullptr ? *text : wire::to_string(*found));
}

std::optional<double> number(const Json* object, std::string_view name) {
  const Json* found = object != nullptr ? object->find(name) : nullptr;
  if (found == nullptr) return std::nullopt;
  if (const auto* whole = found->as<int64_t>()) return static_cast<double>(*whole);
  const auto* real = found->as<double>();
  return real != nullptr ? std::optional(*real) : std::nullopt;
}

Result<Json::Array> ask(const Target& target, const std::string& action,
                        const std::optional<std::string>& model) {
  const bool shows = action == "show";
  const std::string path = shows ? "" : "/" + net::percent_encode(*model) + "/" + action;
  const auto [status, body] = RATEIO_TRY(exchange(target, "/admin/rollouts" + path, !shows));
  Json answer = wire::parse_json(body).value_or(Json{});
  if (status == 401) {
    return fail(Code::kUnauthenticated, "the server refused the key: it is none of its admin_keys");
  }
  if (status != 200 && answer.find("error") != nullptr) {
    return fail(Code::kUnavailable, "{}", field(&answer, "error"));
  }
  if (status == 200 && !shows && answer.find("state") != nullptr) return Json::Array(1, answer);
  auto* all = answer.as<Json::Array>();
  if (status != 200 || all == nullptr) {
    return fail(Code::kUnavailable, "{} does not answer as Rateio's HTTP port does (status {})",
                to_string(target.url), status);
  }
  if (!model) return std::move(*all);
  std::erase_if(*all, [&](const Json& each) { return field(&each, "model") != printable(*model); });
  if (all->empty()) return fail(Code::kNotFound, "no model named {} has a canary", quote(*model));
  return std::move(*all);
}

std::string time_of(const Json* version, std::string_view name) {
  const std::optional<double> seconds = number(version, name);
  if (!seconds) return "-";
  return to_string(scaled(std::chrono::seconds(1), std::clamp(*seconds, 0.0, 1e9)));
}

void print_rollouts(const Json::Array& rollouts) {
  using Row = std::array<std::string, 10>;
  std::vector<Row> rows{{"MODEL", "STATE", "STEP", "TRAFFIC", "VERSION", "REQUESTS", "ERRORS",
                         "P50", "P95", "REASON"}};
  for (const Json& rollout : rollouts) {
    const auto add = [&](Row row, const char* role) {
      const Json* version = rollout.find(role);
      row[4] = field(version, "version") + " " + role;
      row[5] = field(version, "requests");
      row[6] = field(version, "errors");
      row[7] = time_of(version, "p50_seconds");
      row[8] = time_of(version, "p95_seconds");
      rows.push_back(std::move(row));
    };
    Row first{field(&rollout, "model"), field(&rollout, "state"),
              field(&rollout, "step") + "/" + field(&rollout, "steps"),
              fmt::format("{:g}%", 100 * number(&rollout, "traffic").value_or(0))};
    first.back() = field(&rollout, "reason");
    add(std::move(first), "canary");
    add({}, "stable");
  }
  std::array<size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    fmt::println("{}", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

int run(const Given& given) {
  const std::string action = given.one("ACTION").value_or("show");
  const std::optional<std::string> model = given.one("MODEL");
  if (action != "show" && model.value_or("").empty()) {
    log::error("name the model: rateio rollout {} MODEL", action);
    return kBadUsage;
  }
  const Result<Target> target = find_target(given);
  if (!target) {
    log::error("{}", target.error().message);
    return kBadUsage;
  }
  const Result<Json::Array> rollouts = ask(*target, action, model);
  if (!rollouts) {
    log::error("{}", rollouts.error().message);
    return kFailed;
  }
  if (given.one("--format") == "json") {
    fmt::println("{}", wire::to_string(Json{*rollouts}));
  } else if (rollouts->empty()) {
    fmt::println("no model has a canary");
  } else {
    print_rollouts(*rollouts);
  }
  return kDone;
}

}  // namespace

Command rollout_command() {
  return {
      .name = "rollout",
      .summary = "Show, promote, roll back or restart a running server's canaries",
      .options = {{"ACTION", "", "Default show", {"show", "promote", "rollback", "restart"}},
                  {"MODEL", "NAME", "With show, default all"},
                  {"-c,--config", "FILE", "The server's config, for its address and certificate"},
                  {"--url", "URL", "Its HTTP port; default http://127.0.0.1:8000"},
                  {"--key-file", "FILE", "Holds an admin key"},
                  {"--ca", "FILE", "The certificates to trust, for https"},
                  {"--client-cert", "FILE", "For a server that has tls.client_ca"},
                  {"--client-key", "FILE", "That certificate's key, if it is in another file"},
                  {"--format", "FORMAT", "How to print the rollouts", {"table", "json"}}},
      .footer = "Without --key-file, the admin key is read from RATEIO_ADMIN_KEY.",
      .run = run};
}

}  // namespace rateio::cli
