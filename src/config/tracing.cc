#include "config/tracing.h"

#include <algorithm>

#include "base/text.h"
#include "config/key.h"
#include "net/url.h"

namespace rateio::config {
namespace {

constexpr std::string_view kTracesPath = "/v1/traces";
constexpr uint16_t kGrpcPort = 4317;
constexpr size_t kMostHeaders = 16;
constexpr size_t kLongestHeader = 4096;
constexpr size_t kLongestService = 255;

Result<std::string> read_endpoint(const Setting& setting) {
  const std::string written = RATEIO_TRY(setting.text());
  Result<net::Url> url = net::parse_url(written);
  if (!url || url->grpc || written.contains('#')) {
    return setting.refuse(
        "must be the http:// or https:// address of a collector's OTLP/HTTP receiver, such as "
        "http://collector:4318, with no user, password or query; credentials go under headers");
  }
  if (url->address.port == kGrpcPort) {
    setting.warn("4317 is the usual port of OTLP over gRPC; traces go over HTTP, usually to 4318");
  }
  // The parser cuts a path at "/v2/", as suits an inference server.
  const size_t slash = written.find('/', written.contains("://") ? written.find("://") + 3 : 0);
  url->prefix = written.substr(std::min(slash, written.size()));
  while (url->prefix.ends_with('/')) url->prefix.pop_back();
  if (!url->prefix.ends_with(kTracesPath)) url->prefix += kTracesPath;
  return to_string(*url);
}

Result<std::string> read_header_value(const Setting& header, std::string_view name) {
  if (header.empty()) return header.refuse("has no value");
  const std::string start = lower(trim(header.node().text)).substr(0, 5);
  const bool is_source =
      header.node().kind == YamlNode::Kind::kMap || start.starts_with("env:") || start == "file:";
  if (is_source) {
    const Result<KeySource> source = read_key_source(header);
    if (!source || source->scheme == "sha256") return header.refuse("write env:NAME or file:PATH");
    return header.locate(read_secret(*source, header.folder()));
  }
  if (name == "authorization") {
    return header.refuse("a secret is written env:NAME or file:PATH, and never as itself");
  }
  std::string value = RATEIO_TRY(header.text());
  if (value.size() > kLongestHeader ||
      !std::ranges::all_of(value, [](char c) { return c >= ' ' && c <= '~'; })) {
    return header.refuse("must be one line of at most 4096 ASCII characters");
  }
  return value;
}

Result<> read_headers(const Setting& section, Tracing& tracing) {
  const std::vector<Setting> headers = RATEIO_TRY(section.named());
  if (headers.size() > kMostHeaders) return section.refuse("has more than the limit of 16 headers");
  for (const Setting& header : headers) {
    const std::string name = lower(header.key());
    const auto is_allowed = [](char c) {
      return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-' || c == '_' || c == '.';
    };
    if (!std::ranges::all_of(name, is_allowed)) return header.refuse("is not the name of a header");
    if (name.starts_with("content-") || name == "transfer-encoding" || name == "user-agent") {
      return header.refuse("the exporter sets this header itself");
    }
    if (!tracing.headers.emplace(name, RATEIO_TRY(read_header_value(header, name))).second) {
      return header.refuse("is there twice, since letter case does not count");
    }
  }
  return {};
}

}  // namespace

Result<Tracing> read_tracing(const Setting& section) {
  const Section keys = RATEIO_TRY(
      section.section({"endpoint", "sample", "parents_per_second", "service", "headers"}));
  const Setting* endpoint = keys["endpoint"];
  if (endpoint == nullptr) {
    return section.refuse(R"(needs the collector's address: "endpoint: http://HOST:4318")");
  }
  Tracing tracing{.url = RATEIO_TRY(read_endpoint(*endpoint))};
  if (const Setting* sample = keys["sample"]) tracing.sample = RATEIO_TRY(sample->percent(0, 1));
  if (const Setting* parents = keys["parents_per_second"]) {
    tracing.parents_per_second = RATEIO_TRY(parents->integer(0, 100'000));
  }
  if (const Setting* service = keys["service"]) {
    tracing.service = RATEIO_TRY(service->text());
    if (tracing.service.size() > kLongestService || printable(tracing.service) != tracing.service) {
      return service->refuse("must be one line of at most 255 bytes of UTF-8");
    }
  }
  if (const Setting* headers = keys["headers"]) RATEIO_TRY(read_headers(*headers, tracing));
  return tracing;
}

}  // namespace rateio::config
