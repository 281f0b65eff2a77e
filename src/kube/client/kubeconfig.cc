#include <absl/strings/escaping.h>
#include <curl/curl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "config/text_file.h"
#include "config/yaml.h"
#include "kube/client/access.h"
#include "kube/objects/field.h"
#include "kube/objects/from_yaml.h"

namespace rateio::kube {
namespace {

using config::YamlNode;

constexpr Bytes kLargestKubeconfig = mebibytes(8);

// A value of a kubeconfig, which may be absent, and where it stands or would.
struct Stanza {
  std::shared_ptr<const YamlNode> node;
  std::filesystem::path file;
  int line = 1;
  std::string key;

  bool is(YamlNode::Kind kind) const { return node && node->kind == kind; }
  explicit operator bool() const { return node && !is(YamlNode::Kind::kNull); }

  Stanza operator[](std::string_view name) const {
    if (is(YamlNode::Kind::kMap)) {
      const auto found = std::ranges::find(node->children, name, &YamlNode::Child::key);
      if (found != node->children.end()) return {found->value, file, found->line, found->key};
    }
    return {nullptr, file, line, std::string(name)};
  }

  std::unexpected<Error> refuse(std::string_view predicate) const {
    return fail(Code::kInvalid, "{}:{}: {} {}", printable(file.string()), line, printable(key),
                predicate);
  }

  Result<std::vector<Stanza>> children(YamlNode::Kind kind = YamlNode::Kind::kList) const {
    std::vector<Stanza> found;
    if (!*this) return found;
    if (!is(kind))
      return refuse(kind == YamlNode::Kind::kList ? "must be a list" : "must be a map");
    for (const YamlNode::Child& child : node->children) {
      found.push_back({child.value, file, child.line, child.key.empty() ? key : child.key});
    }
    return found;
  }

  Result<std::string> text() const {
    if (!*this) return "";
    if (!is(YamlNode::Kind::kText)) return refuse("must be text");
    return node->text;
  }

  Result<bool> flag() const {
    const std::string word = lower(RATEIO_TRY(text()));
    if (word == "true" || word == "yes" || word == "on" || word == "y") return true;
    if (word.empty() || word == "false" || word == "no" || word == "off" || word == "n")
      return false;
    return refuse("must be true or false");
  }

  // From the folder of its own file.
  Result<std::filesystem::path> path() const {
    const std::string name = RATEIO_TRY(text());
    // An error about a missing file would show its name. The second is PEM's start in Base64.
    if (name.contains("-----BEGIN") || name.starts_with("LS0tLS1CRUdJT")) {
      return refuse(fmt::format("must be a path; contents go under {}-data", key));
    }
    return name.empty() ? std::filesystem::path() : file.parent_path() / name;
  }

  Result<std::string> pem() const {
    std::string decoded;
    if (absl::Base64Unescape(RATEIO_TRY(text()), &decoded) &&
        (decoded.empty() || decoded.contains("-----BEGIN "))) {
      return decoded;
    }
    return refuse("is not a PEM file in Base64; `kubectl config view` shows one only with --raw");
  }
};

using Stanzas = std::map<std::string, Stanza>;

struct MergedKubeconfig {
  std::string current_context;
  Stanzas clusters;
  Stanzas contexts;
  Stanzas users;
};

Result<> merge_named(const Stanza& list, std::string_view kind, Stanzas& merged) {
  Stanzas own;
  for (const Stanza& item : RATEIO_TRY(list.children())) {
    const std::string name = RATEIO_TRY(item["name"].text());
    RATEIO_TRY(item[kind].children(YamlNode::Kind::kMap));
    if (!own.emplace(name, item[kind]).second) {
      return item.refuse(fmt::format("has {} twice", quote(name)));
    }
  }
  merged.merge(own);
  return {};
}

Result<> merge_file(const std::filesystem::path& file, MergedKubeconfig& merged) {
  const std::string text = RATEIO_TRY(config::read_text_file(file, kLargestKubeconfig));
  const Stanza root{RATEIO_TRY(config::parse_yaml(text, printable(file.string()))), file, 1,
                    "the file"};
  if (root && !root.is(YamlNode::Kind::kMap)) return root.refuse("is not a kubeconfig");
  if (root["kind"] && root["kind"].text() != "Config") {
    return root["kind"].refuse("is not Config, so this is not a kubeconfig");
  }
  if (merged.current_context.empty()) {
    merged.current_context = RATEIO_TRY(root["current-context"].text());
  }
  RATEIO_TRY(merge_named(root["clusters"], "cluster", merged.clusters));
  RATEIO_TRY(merge_named(root["contexts"], "context", merged.contexts));
  return merge_named(root["users"], "user", merged.users);
}

std::string names_in(const Stanzas& stanzas) {
  constexpr size_t kMostShown = 10;
  std::vector<std::string> names;
  for (const auto& name : stanzas | std::views::keys | std::views::take(kMostShown)) {
    names.push_back(quote(name));
  }
  if (stanzas.size() > kMostShown) names.emplace_back("...");
  return names.empty() ? "none is defined"
                       : fmt::format("the choice is {}", fmt::join(names, ", "));
}

Result<Stanza> look_up(const Stanza& reference, const Stanzas& stanzas) {
  const std::string name = RATEIO_TRY(reference.text());
  if (const auto found = stanzas.find(name); found != stanzas.end()) return found->second;
  return reference.refuse(fmt::format("{} is unknown; {}", quote(name), names_in(stanzas)));
}

// libcurl's own complaint would quote it, password and all.
Result<std::string> read_proxy(const Stanza& stanza) {
  std::string url = RATEIO_TRY(stanza.text());
  if (url.empty()) return url;
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  const bool is_socks = url.starts_with("socks5://");
  if ((!is_socks && !url.starts_with("http://") && !url.starts_with("https://")) ||
      curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), CURLU_NON_SUPPORT_SCHEME) != 0) {
    return stanza.refuse("is not an http://, https:// or socks5:// URL");
  }
  // As with kubectl, it is the proxy that looks names up.
  return is_socks ? url.insert(url.find(':'), "h") : url;
}

Result<Access> read_cluster(const Stanza& cluster) {
  const std::string server = RATEIO_TRY(cluster["server"].text());
  if (server.empty()) return cluster["server"].refuse("is missing");
  Result<net::Url> url = parse_server(server);
  if (!url) return cluster["server"].refuse(url.error().message);
  Access access{.server = std::move(*url),
                .tls_server_name = RATEIO_TRY(cluster["tls-server-name"].text()),
                .authorities = RATEIO_TRY(cluster["certificate-authority-data"].pem()),
                .verifies = !RATEIO_TRY(cluster["insecure-skip-tls-verify"].flag()),
                .compresses = !RATEIO_TRY(cluster["disable-compression"].flag()),
                .proxy = RATEIO_TRY(read_proxy(cluster["proxy-url"]))};
  if (access.tls_server_name.find_first_of("/@?#[] \r\n") != std::string::npos) {
    return cluster["tls-server-name"].refuse("is not a host's name");
  }
  const std::filesystem::path file = RATEIO_TRY(cluster["certificate-authority"].path());
  if (access.authorities.empty() && !file.empty()) {
    access.authorities = RATEIO_TRY(read_authorities(file));
  }
  if (!access.verifies && !access.authorities.empty()) {
    return cluster["insecure-skip-tls-verify"].refuse("cannot go with a certificate authority");
  }
  return access;
}

Result<Json> describe_for_plugin(const Stanza& cluster, const Access& access) {
  Json json = object({{"server", RATEIO_TRY(cluster["server"].text())},
                      {"tls-server-name", access.tls_server_name},
                      {"insecure-skip-tls-verify", !access.verifies},
                      {"certificate-authority-data", absl::Base64Escape(access.authorities)},
                      {"proxy-url", RATEIO_TRY(cluster["proxy-url"].text())}});
  for (const Stanza& item : RATEIO_TRY(cluster["extensions"].children())) {
    if (item["name"].text() == "client.authentication.k8s.io/exec" && item["extension"]) {
      member(json, "config") = json_of_yaml(*item["extension"].node);
    }
  }
  if (!is_utf8(wire::to_string(json))) return cluster.refuse("has text that is not UTF-8");
  return json;
}

Result<CredentialPlugin> read_plugin(const Stanza& exec) {
  CredentialPlugin plugin{.api_version = RATEIO_TRY(exec["apiVersion"].text()),
                          .install_hint = RATEIO_TRY(exec["installHint"].text())};
  if (plugin.api_version != "client.authentication.k8s.io/v1" &&
      plugin.api_version != "client.authentication.k8s.io/v1beta1") {
    return exec["apiVersion"].refuse("must be client.authentication.k8s.io/v1 or /v1beta1");
  }
  const std::string program = RATEIO_TRY(exec["command"].text());
  if (program.empty()) return exec["command"].refuse("is missing");
  plugin.command = {program.contains('/') ? RATEIO_TRY(exec["command"].path()).string() : program};
  for (const Stanza& argument : RATEIO_TRY(exec["args"].children())) {
    plugin.command.push_back(RATEIO_TRY(argument.text()));
  }
  for (const Stanza& item : RATEIO_TRY(exec["env"].children())) {
    const std::string name = RATEIO_TRY(item["name"].text());
    if (name.empty()) return item.refuse("has an entry with no name");
    plugin.variables.push_back(name + "=" + RATEIO_TRY(item["value"].text()));
  }
  const std::string mode = RATEIO_TRY(exec["interactiveMode"].text());
  if (mode == "Never") {
    plugin.terminal = CredentialPlugin::Terminal::kNever;
  } else if (mode == "Always") {
    plugin.terminal = CredentialPlugin::Terminal::kAlways;
  } else if (!mode.empty() && mode != "IfAvailable") {
    return exec["interactiveMode"].refuse("must be Never, IfAvailable or Always");
  }
  return plugin;
}

Result<Rotating> read_rotating_pem(const Stanza& user, const std::string& key) {
  std::string text = RATEIO_TRY(user[key + "-data"].pem());
  if (!text.empty()) return Rotating{.text = std::move(text)};
  return Rotating{.file = RATEIO_TRY(user[key].path())};
}

Result<ApiUser> read_api_user(const Stanza& user) {
  ApiUser read{{RATEIO_TRY(user["token"].text()), RATEIO_TRY(user["tokenFile"].path())},
               RATEIO_TRY(read_rotating_pem(user, "client-certificate")),
               RATEIO_TRY(read_rotating_pem(user, "client-key"))};
  if (read.certificate.is_given() != read.key.is_given()) {
    return user.refuse("needs both a client-certificate and a client-key, or neither");
  }
  if (read.token.is_given() || read.certificate.is_given()) return read;
  if (user["exec"]) {
    read.plugin = RATEIO_TRY(read_plugin(user["exec"]));
  } else if (user["auth-provider"]) {
    // OpenID Connect's, which kubectl renews.
    read.token.text = RATEIO_TRY(user["auth-provider"]["config"]["id-token"].text());
    if (read.token.text.empty()) {
      return user["auth-provider"].refuse("is not supported; use the provider's exec plugin");
    }
  } else if (user["password"]) {
    return user["password"].refuse("is not supported; use a token or a client certificate");
  }
  return read;
}

Result<std::vector<std::string>> read_impersonation(const Stanza& user) {
  std::vector<std::pair<std::string, Stanza>> values{{"User", user["as"]}, {"Uid", user["as-uid"]}};
  for (const Stanza& group : RATEIO_TRY(user["as-groups"].children())) {
    values.emplace_back("Group", group);
  }
  for (const Stanza& extra : RATEIO_TRY(user["as-user-extra"].children(YamlNode::Kind::kMap))) {
    for (const Stanza& value : RATEIO_TRY(extra.children())) {
      values.emplace_back("Extra-" + net::percent_encode(extra.key), value);
    }
  }
  std::vector<std::string> headers;
  for (const auto& [name, stanza] : values) {
    const std::string value = RATEIO_TRY(stanza.text());
    if (value != printable(value)) return stanza.refuse("must be one line of text");
    if (!value.empty()) headers.push_back(fmt::format("Impersonate-{}: {}", name, value));
  }
  return headers;
}

Result<Access> read_context(const Stanza& context, const MergedKubeconfig& merged) {
  const Stanza cluster = RATEIO_TRY(look_up(context["cluster"], merged.clusters));
  Access access = RATEIO_TRY(read_cluster(cluster));
  if (const std::string name = RATEIO_TRY(context["namespace"].text()); !name.empty()) {
    access.own_namespace = name;
  }
  if (RATEIO_TRY(context["user"].text()).empty()) return access;
  const Stanza user = RATEIO_TRY(look_up(context["user"], merged.users));
  access.headers = RATEIO_TRY(read_impersonation(user));
  // As with kubectl, no credential travels in the clear.
  if (!access.server.tls) return access;
  access.user = RATEIO_TRY(read_api_user(user));
  if (access.user.plugin && RATEIO_TRY(user["exec"]["provideClusterInfo"].flag())) {
    access.user.plugin->cluster = RATEIO_TRY(describe_for_plugin(cluster, access));
  }
  return access;
}

}  // namespace

Result<Access> read_kubeconfig(std::span<const std::filesystem::path> files,
                               const std::optional<std::string>& context) {
  MergedKubeconfig merged{.current_context = context.value_or("")};
  std::string where;
  for (const std::filesystem::path& file : files) {
    RATEIO_TRY(merge_file(file, merged));
    where += (where.empty() ? "" : ", ") + printable(file.string());
  }
  const std::string& name = merged.current_context;
  if (name.empty()) {
    return fail(Code::kInvalid, "{}: no current-context is set, so give --context; {}", where,
                names_in(merged.contexts));
  }
  const auto found = merged.contexts.find(name);
  if (found == merged.contexts.end()) {
    return fail(Code::kInvalid, "{}: context {} is unknown; {}", where, quote(name),
                names_in(merged.contexts));
  }
  return read_context(found->second, merged);
}

}  // namespace rateio::kube
