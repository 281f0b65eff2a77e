#include "api/status.h"

#include <grpc/status.h>

#include "base/check.h"
#include "base/text.h"
#include "wire/json_response.h"

namespace rateio::api {
namespace {

struct Statuses {
  int http;
  grpc_status_code grpc;
};

Statuses statuses(Code code) {
  switch (code) {
    case Code::kInvalid:
      return {400, GRPC_STATUS_INVALID_ARGUMENT};
    case Code::kUnauthenticated:
      return {401, GRPC_STATUS_UNAUTHENTICATED};
    case Code::kNotFound:
      return {404, GRPC_STATUS_NOT_FOUND};
    case Code::kTooLarge:
      return {413, GRPC_STATUS_RESOURCE_EXHAUSTED};
    case Code::kUnsupported:
      return {501, GRPC_STATUS_UNIMPLEMENTED};
    case Code::kOverloaded:
      // Not UNAVAILABLE, which clients retry at once and so add to the overload.
      return {503, GRPC_STATUS_RESOURCE_EXHAUSTED};
    case Code::kUnavailable:
      return {503, GRPC_STATUS_UNAVAILABLE};
    case Code::kTimeout:
      return {504, GRPC_STATUS_DEADLINE_EXCEEDED};
    case Code::kCancelled:
      return {499, GRPC_STATUS_CANCELLED};
    case Code::kInternal:
      return {500, GRPC_STATUS_INTERNAL};
  }
  check_failed("every code has a status");
}

}  // namespace

int http_status(Code code) { return statuses(code).http; }

int grpc_status(Code code) { return statuses(code).grpc; }

net::HttpResponse json_response(std::string json, int status) {
  net::HttpResponse response{.status = status, .body = {Buffer::adopt(std::move(json))}};
  response.add_header("Content-Type", "application/json");
  return response;
}

net::HttpResponse error_response(int status, std::string_view message) {
  std::string json = R"({"error":)";
  wire::append_json_string(json, printable(message));
  return json_response(json + "}", status);
}

net::HttpResponse error_response(const Error& error) {
  net::HttpResponse response = error_response(http_status(error.code), error.message);
  if (error.code == Code::kOverloaded) {
    response.add_header("Retry-After", std::to_string(error.retry_after.count()));
  }
  if (error.code == Code::kUnauthenticated) response.add_header("WWW-Authenticate", "Bearer");
  return response;
}

}  // namespace rateio::api
