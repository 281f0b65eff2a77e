#include "net/http_message.h"

#include <algorithm>
#include <boost/beast/http/status.hpp>
#include <ranges>

#include "base/check.h"
#include "base/text.h"
#include "net/url.h"

namespace rateio::net {

std::optional<std::string_view> HttpRequest::header(std::string_view name) const {
  for (const auto& [key, value] : headers) {
    if (equal_ignoring_case(key, name)) return value;
  }
  return std::nullopt;
}

std::vector<std::string> HttpRequest::path() const {
  std::vector<std::string> segments;
  segments.reserve(6);
  for (const auto segment :
       std::views::split(std::string_view(target).substr(0, target.find('?')), '/')) {
    if (!segment.empty()) segments.push_back(percent_decode(std::string_view(segment)));
  }
  return segments;
}

void HttpResponse::add_header(std::string_view name, std::string value) {
  RATEIO_CHECK(!value.contains('\n') && !value.contains('\r'));
  headers.reserve(4);
  headers.push_back({name, std::move(value)});
}

size_t HttpResponse::size() const {
  size_t sum = 0;
  for (const Buffer& bytes : body) sum += bytes.size();
  return sum;
}

size_t HttpResponse::footprint() const {
  if (keep_until_sent) return 0;
  size_t sum = size();
  for (const HttpField& trailer : trailers) sum += sizeof(trailer) + trailer.value.size();
  return sum;
}

std::string HttpResponse::head(bool keep_alive, bool is_chunked) const {
  namespace http = boost::beast::http;
  std::string text;
  text.reserve(320);
  text.append("HTTP/1.1 ").append(std::to_string(status)).append(" ");
  text.append(http::obsolete_reason(static_cast<http::status>(status))).append("\r\n");
  for (const auto& [name, value] : headers)
    text.append(name).append(": ").append(value).append("\r\n");
  if (part == Part::kWhole)
    text.append("Content-Length: ").append(std::to_string(size())).append("\r\n");
  if (is_chunked) text.append("Transfer-Encoding: chunked\r\n");
  // HTTP/1.0 clients keep a connection only when told to.
  text.append(keep_alive ? "Connection: keep-alive\r\n\r\n" : "Connection: close\r\n\r\n");
  return text;
}

}  // namespace rateio::net
