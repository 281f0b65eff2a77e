#include "config/upstream.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/billing.h"
#include "config/key.h"
#include "config/text_file.h"
#include "net/dialer/peers.h"

namespace rateio::config {
namespace {

constexpr size_t kLongestUpstreamName = 1024;

Result<std::string> read_upstream_name(const Setting& setting) {
  std::string name = RATEIO_TRY(setting.text());
  // A server would take either for a step in the path.
  if (name.size() > kLongestUpstreamName || printable(name) != name || name == "." ||
      name == "..") {
    return setting.refuse(fmt::format("must be a name of at most {} bytes", kLongestUpstreamName));
  }
  return name;
}

Result<Site> read_site_terms(const Section& keys) {
  Site site;
  if (const Setting* file = keys["ca"]) {
    const std::filesystem::path path = RATEIO_TRY(file->path());
    site.authorities = RATEIO_TRY(file->locate(read_text_file(path)));
    RATEIO_TRY(file->locate(net::make_client_tls(site.authorities)));
    file->note_key_file(path);
  }
  if (const Setting* each = keys["each_address"]) site.each_address = RATEIO_TRY(each->boolean());
  if (const Setting* most = keys["max_concurrency"]) {
    site.max_concurrency = RATEIO_TRY(most->integer(1, kHighestConcurrency));
  }
  if (const Setting* fixed = keys["concurrency"]) {
    if (site.max_concurrency) return fixed->refuse("is fixed, so remove max_concurrency");
    site.concurrency = RATEIO_TRY(fixed->integer(1, kHighestConcurrency));
  }
  if (const Setting* price = keys["price_per_hour"]) {
    site.price_per_hour = RATEIO_TRY(read_money(*price, kHighestPrice));
  }
  return site;
}

Result<> add_site(const Setting& item, Site site, Upstream& upstream) {
  const std::string text = RATEIO_TRY(item.text());
  const net::Url url = RATEIO_TRY(item.locate(net::parse_url(text)));
  if (url.grpc) return item.refuse("must be the server's HTTP port, which serves gRPC clients too");
  if (url.address.host.contains(',')) return item.refuse("a list is written [a, b]");
  if (site.authorities && !url.tls) return item.refuse(R"(must be https://, since "ca" is set)");
  site.tls = url.tls;
  site.address = {lower(url.address.host), url.address.port};
  site.prefix = url.prefix;
  // An OpenAI client's base URL has the version, which for OpenVINO Model Server is 3.
  std::string root = "/v1";
  if (site.prefix.ends_with("/v1") || site.prefix.ends_with("/v3")) {
    root = site.prefix.substr(site.prefix.size() - root.size());
    site.prefix.resize(site.prefix.size() - root.size());
  }
  if (!upstream.sites.empty() && root != upstream.openai_root) {
    return item.refuse("either all of the URLs end in /v3, or none does");
  }
  if (std::ranges::contains(upstream.sites, site.name(), &Site::name)) {
    return item.refuse("is in the list twice");
  }
  upstream.openai_root = root;
  upstream.sites.push_back(std::move(site));
  return {};
}

Result<> read_upstream_identity(const Section& keys, Upstream& upstream) {
  if (const Setting* name = keys["model"]) upstream.model = RATEIO_TRY(read_upstream_name(*name));
  if (const Setting* version = keys["version"]) {
    if (!upstream.takes_tensors()) return version->refuse("OpenAI's API has no versions");
    upstream.version = RATEIO_TRY(read_upstream_name(*version));
  }
  if (const Setting* passes = keys["passes_versions"]) {
    upstream.passes_versions = RATEIO_TRY(passes->boolean());
    if (upstream.passes_versions && !upstream.takes_tensors()) {
      return passes->refuse("OpenAI's API has no versions");
    }
    if (upstream.passes_versions && !upstream.version.empty()) {
      return passes->refuse("leaves the version to the client, so remove version");
    }
  }
  if (const Setting* key = keys["key"]) {
    const Result<KeySource> source = read_key_source(*key);
    if (!source || source->scheme == "sha256") {
      return key->refuse("is written env:NAME or file:PATH, and never as itself");
    }
    upstream.key = RATEIO_TRY(key->locate(read_secret(*source, key->folder())));
  }
  if (const Setting* names = keys["names_tenants"]) {
    upstream.names_tenants = RATEIO_TRY(names->boolean());
  }
  return {};
}

Result<> read_upstream_limits(const Section& keys, Upstream& upstream) {
  for (const auto& [key, time] : {std::pair("connect_timeout", &upstream.connect_timeout),
                                  std::pair("idle_timeout", &upstream.idle_timeout),
                                  std::pair("health_interval", &upstream.health_interval)}) {
    const Setting* own = keys[key];
    if (own == nullptr) continue;
    *time = RATEIO_TRY(own->duration());
    if (*time < std::chrono::milliseconds(100)) return own->refuse("must be at least 100ms");
  }
  if (const Setting* size = keys["max_reply"]) {
    upstream.max_reply = RATEIO_TRY(size->size_limit(mebibytes(2048)));
  }
  return {};
}

// The key on which they disagree, if any.
std::optional<std::string_view> merge_site(Site& all, const Site& own) {
  std::optional<std::string_view> clash;
  const auto merge = [&](std::string_view key, auto member) {
    if (!(all.*member)) all.*member = own.*member;
    if (own.*member && own.*member != all.*member) clash = key;
  };
  merge("ca", &Site::authorities);
  merge("each_address", &Site::each_address);
  merge("concurrency", &Site::concurrency);
  merge("max_concurrency", &Site::max_concurrency);
  merge("price_per_hour", &Site::price_per_hour);
  if (all.concurrency && all.max_concurrency) clash = "concurrency";
  if (all.tls != own.tls) clash = "scheme";
  return clash;
}

}  // namespace

std::string Upstream::kserve_root(std::string_view asked) const {
  const std::string_view chosen = passes_versions ? asked : version;
  return "/v2/models/" + net::percent_encode(model) +
         (chosen.empty() ? "" : "/versions/" + net::percent_encode(chosen));
}

Result<> read_upstream(const Setting& section, Model& model) {
  const Section keys = RATEIO_TRY(section.section(
      {"protocol", "urls", "model", "version", "passes_versions", "key", "names_tenants", "ca",
       "each_address", "concurrency", "max_concurrency", "price_per_hour", "connect_timeout",
       "idle_timeout", "health_interval", "max_reply"}));
  const Setting* urls = keys["urls"];
  if (!keys["protocol"] || !urls || urls->empty()) {
    return section.refuse("needs both keys of {protocol: openai, urls: [http://HOST:PORT]}");
  }
  const std::string_view word =
      RATEIO_TRY(keys["protocol"]->choice({"openai", "kserve", "rateio"}));
  Upstream upstream{.model = model.name};
  if (word == "kserve") upstream.protocol = Upstream::Protocol::kKserve;
  if (word == "rateio") upstream.protocol = Upstream::Protocol::kRateio;
  const std::vector<Setting> items = urls->items();
  if (items.size() > kMostUrls) {
    return urls->refuse(fmt::format("has more than the limit of {} URLs", kMostUrls));
  }
  const Site terms = RATEIO_TRY(read_site_terms(keys));
  for (const Setting& item : items) RATEIO_TRY(add_site(item, terms, upstream));
  RATEIO_TRY(read_upstream_identity(keys, upstream));
  RATEIO_TRY(read_upstream_limits(keys, upstream));

  // No file has this path. It tells a reload, and a rollout's record, that this is another model.
  std::string identity = "upstream " + upstream.kserve_root();
  for (const Site& site : upstream.sites) identity += ' ' + site.name();
  model.source = std::filesystem::path(identity);
  model.load = Model::Load::kOnDemand;
  model.upstream = std::make_shared<const Upstream>(std::move(upstream));
  return {};
}

Result<> refuse_local_keys(const Section& keys) {
  for (const char* key : {"max_batch", "interruptible", "devices", "pad", "load", "unload_after",
                          "context", "kv_cache", "threads", "chat_template", "worker"}) {
    if (const Setting* own = keys[key]) return own->refuse("is for the upstream server to decide");
  }
  return {};
}

Result<std::map<std::string, Site>> gather_sites(const Config& config) {
  std::map<std::string, Site> sites;
  for (const Model& model : config.models) {
    if (!model.upstream || model.standing != Model::Standing::kLive) continue;
    for (const Site& own : model.upstream->sites) {
      if (const auto key = merge_site(sites.try_emplace(own.name(), own).first->second, own)) {
        return fail(Code::kInvalid,
                    "model {} gives the upstream {} another {} than a model before it; models "
                    "that share a URL share that setting, so write it once",
                    quote(model.name), own.name(), *key);
      }
    }
  }
  return sites;
}

}  // namespace rateio::config
