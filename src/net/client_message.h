// What a client sends, and what comes back.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.h"
#include "net/url.h"

namespace rateio::net {

// The caller's own number for a call.
using CallId = uint64_t;

// Names are in lower case, and no value holds a line break.
using ClientHeaders = std::vector<std::pair<std::string, std::string>>;

// A request, encoded once so that it can be sent many times.
struct ClientRequest {
  // HTTP's head and body, or gRPC's framed message.
  std::string bytes;
  // Only gRPC's, which HTTP/2 encodes anew for each call.
  ClientHeaders headers;
  // How much of a successful reply's body to keep.
  size_t keep = 0;
  // Only HTTP's. Is given a successful reply's body as it arrives, and may not use the client. By
  // returning false it hangs up, and the reply ends there.
  std::function<bool(std::string_view)> on_body;
};

// A "host" among the headers replaces the URL's. With no body, an HTTP request is a GET.
ClientRequest make_http_request(const Url& url, std::string_view path, const ClientHeaders& headers,
                                std::string_view body);
ClientRequest make_grpc_request(const Url& url, std::string_view path, const ClientHeaders& headers,
                                std::string_view message);

// How much of a refusal's body is kept.
inline constexpr size_t kLongestRefusal = 4096;

struct ClientReply {
  enum class Kind { kHttp, kGrpc, kBroken };

  CallId call = 0;
  Kind kind = Kind::kBroken;
  // HTTP's status or gRPC's code.
  int status = 0;
  // The start of the body, gRPC's message of refusal, or why the connection broke.
  std::string text;
  // When its last byte was read.
  Time at;
  // HTTP/2 turned the call away before the server saw it, so it is safe to send again.
  bool unseen = false;

  bool succeeded() const {
    return (kind == Kind::kHttp && status == 200) || (kind == Kind::kGrpc && status == 0);
  }
};

}  // namespace rateio::net
