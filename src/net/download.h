// A blocking HTTP GET of a large body.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/units.h"

namespace rateio::net {

struct Download {
  std::string url;
  // Sent only to the scheme, host and port of `url`, never to another that it redirects to.
  std::string bearer_token;
  // How long connecting may take, and how long nothing may arrive.
  std::chrono::seconds stall_timeout{30};
  // Gets the body of a 200 reply piece by piece, with its length where the server states it. An
  // error ends the download, and is its result.
  std::function<Result<>(std::string_view piece, std::optional<Bytes> length)> on_body;
};

struct DownloadReply {
  int status = 0;
  // Of every reply along the redirects, by lower-case name. The latest of a name wins, and
  // those that start with "content-" are the last reply's own.
  std::map<std::string, std::string> headers;
};

// Makes one attempt, following up to 10 redirects but none from HTTPS to HTTP. Any status is a
// reply. Fails with kUnavailable where another attempt may succeed, as when the body is cut short,
// and with kCancelled as soon as `stop` is requested. No error holds the URL or the token.
// Trusts the certificates in SSL_CERT_FILE or CURL_CA_BUNDLE, or else those of the system.
Result<DownloadReply> download(const Download& request, const std::stop_token& stop);

// The file of those certificates, for other users of libcurl. Null where none is found.
const char* certificate_bundle();

// Percent-encodes all but letters, digits, "-._~" and the characters in `keep`.
std::string escape_url(std::string_view text, std::string_view keep = "");

}  // namespace rateio::net
