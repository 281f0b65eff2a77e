#include "net/url.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <charconv>
#include <memory>
#include <new>

#include "base/text.h"

namespace rateio::net {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

std::string part_of(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  if (curl_url_get(url, part, &text, 0) != CURLUE_OK) return "";
  return CurlText(text, curl_free).get();
}

}  // namespace

Result<Url> parse_url(std::string_view text) {
  constexpr std::string_view kAdvice = "write http://HOST:PORT or grpc://HOST:PORT";
  const std::string whole = (text.contains("://") ? "" : "http://") + std::string(trim(text));
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (const CURLUcode code =
          curl_url_set(parsed.get(), CURLUPART_URL, whole.c_str(), CURLU_NON_SUPPORT_SCHEME)) {
    return fail(Code::kInvalid, "not a URL ({}); {}", curl_url_strerror(code), kAdvice);
  }
  const auto part = [&](CURLUPart name) { return part_of(parsed.get(), name); };
  const std::string scheme = lower(part(CURLUPART_SCHEME));
  Url url{.grpc = scheme == "grpc" || scheme == "grpcs",
          .tls = scheme == "https" || scheme == "grpcs",
          .prefix = part(CURLUPART_PATH)};
  if (!url.grpc && !url.tls && scheme != "http") {
    return fail(Code::kInvalid, "the scheme {} is not http, https, grpc or grpcs", quote(scheme));
  }
  if (!(part(CURLUPART_USER) + part(CURLUPART_PASSWORD) + part(CURLUPART_QUERY)).empty()) {
    return fail(Code::kInvalid, "the URL cannot hold a user, a password or a query; {}", kAdvice);
  }

  const std::string host = part(CURLUPART_HOST);
  url.address.host = host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
  const std::string port = part(CURLUPART_PORT);
  const int usual_port = url.tls ? 443 : 80;
  url.address.port = static_cast<uint16_t>(port.empty() ? usual_port : std::stoi(port));

  // People paste the address of a call as often as that of the server.
  url.prefix += '/';
  url.prefix.resize(std::min(url.prefix.find("/v2/"), url.prefix.size()));
  while (url.prefix.ends_with('/')) url.prefix.pop_back();
  if (url.grpc && !url.prefix.empty()) return fail(Code::kInvalid, "a gRPC URL has no path");
  return url;
}

std::string to_string(const Url& url) {
  return fmt::format("{}{}://{}{}", url.grpc ? "grpc" : "http", url.tls ? "s" : "",
                     to_string(url.address), url.prefix);
}

std::string percent_encode(std::string_view text) {
  if (text.empty()) return "";
  const CurlText encoded(curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())),
                         curl_free);
  if (!encoded) throw std::bad_alloc();
  return encoded.get();
}

// A '%' that two hex digits do not follow stands for itself.
std::string percent_decode(std::string_view text) {
  if (!text.contains('%')) return std::string(text);
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      const char* digits = &text[i + 1];
      uint8_t escaped = 0;
      if (std::from_chars(digits, digits + 2, escaped, 16).ptr == digits + 2) {
        byte = escaped;
        i += 2;
      }
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace rateio::net
