#include "api/status.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "net/grpc_reader.h"
#include "wire/json_response.h"

namespace rateio::api {
namespace {

// Clients refuse trailers much beyond 8 KiB.
constexpr size_t kLongestGrpcMessage = 4000;

enum class Grpc {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kResourceExhausted = 8,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

struct Statuses {
  int http;
  Grpc grpc;
};

Statuses statuses(Code code) {
  switch (code) {
    case Code::kInvalid:
      return {400, Grpc::kInvalidArgument};
    case Code::kUnauthenticated:
      return {401, Grpc::kUnauthenticated};
    case Code::kNotFound:
      return {404, Grpc::kNotFound};
    case Code::kTooLarge:
      return {413, Grpc::kResourceExhausted};
    case Code::kUnsupported:
      return {501, Grpc::kUnimplemented};
    case Code::kOverloaded:
      // Not UNAVAILABLE, which clients retry at once and so add to the overload.
      return {503, Grpc::kResourceExhausted};
    case Code::kOverQuota:
      return {429, Grpc::kResourceExhausted};
    case Code::kUnavailable:
      return {503, Grpc::kUnavailable};
    case Code::kTimeout:
      return {504, Grpc::kDeadlineExceeded};
    case Code::kCancelled:
      return {499, Grpc::kCancelled};
    case Code::kInternal:
      return {500, Grpc::kInternal};
  }
  check_failed("every code has a status");
}

net::HttpResponse grpc_status_response(Grpc status) {
  net::HttpResponse response;
  response.add_header("content-type", "application/grpc");
  response.add_header("grpc-accept-encoding", "identity,gzip,deflate");
  response.trailers.reserve(3);
  response.trailers.push_back({"grpc-status", std::to_string(std::to_underlying(status))});
  return response;
}

std::string error_json(std::string_view message) {
  std::string json = R"({"error":)";
  wire::append_json_string(json, printable(message));
  return json + "}";
}

// To the microsecond, without the cost of formatting a float.
char* write_timing(char* out, std::string_view label, Duration duration) {
  constexpr int kMostDigits = 16;
  const int64_t microseconds = duration / std::chrono::microseconds(1);
  out = std::ranges::copy(label, out).out;
  char* point = std::to_chars(out, out + kMostDigits, microseconds / 1000).ptr;
  out = std::to_chars(point, point + 4, 1000 + microseconds % 1000).ptr;
  *point = '.';
  return out;
}

}  // namespace

std::string server_timing(Duration queue, Duration load, Duration compute) {
  std::array<char, 128> text;
  char* end = write_timing(text.data(), "queue;dur=", queue);
  end = write_timing(end, ", load;dur=", load);
  return {text.data(), write_timing(end, ", compute;dur=", compute)};
}

int http_status(Code code) { return statuses(code).http; }

net::HttpResponse json_response(std::string json, int status) {
  net::HttpResponse response{.status = status, .body = {Buffer::adopt(std::move(json))}};
  response.add_header("Content-Type", "application/json");
  return response;
}

net::HttpResponse error_response(int status, std::string json, std::chrono::seconds retry_after) {
  net::HttpResponse response = json_response(std::move(json), status);
  if (status == 401) response.add_header("WWW-Authenticate", "Bearer");
  if (retry_after.count() > 0)
    response.add_header("Retry-After", std::to_string(retry_after.count()));
  return response;
}

net::HttpResponse error_response(int status, std::string_view message) {
  return error_response(status, error_json(message), {});
}

net::HttpResponse error_response(const Error& error) {
  return error_response(http_status(error.code), error_json(error.message), error.retry_after);
}

net::HttpResponse refuse_method(const char* allowed, std::string_view message) {
  net::HttpResponse response = error_response(405, message);
  response.add_header("Allow", allowed);
  return response;
}

net::HttpResponse grpc_response(std::vector<Buffer> message) {
  size_t size = 0;
  for (const Buffer& part : message) size += part.size();
  if (size > INT32_MAX) {
    return grpc_error_response(
        {Code::kTooLarge, "the answer passes gRPC's limit of 2 GiB; use HTTP"});
  }
  net::HttpResponse response = grpc_status_response(Grpc::kOk);
  response.body = std::move(message);
  response.body.insert(response.body.begin(), Buffer::adopt(net::grpc_prefix(size)));
  return response;
}

net::HttpResponse grpc_error_response(const Error& error) {
  std::string encoded;
  const std::string message = printable(error.message);
  for (const char c : trim(message)) {
    const auto byte = static_cast<unsigned char>(c);
    const bool starts_character = (byte & 0xC0) != 0x80;
    if (starts_character && encoded.size() >= kLongestGrpcMessage) break;
    encoded += byte > '~' || byte == '%' ? fmt::format("%{:02X}", byte) : std::string(1, c);
  }
  net::HttpResponse response = grpc_status_response(statuses(error.code).grpc);
  response.trailers.push_back({"grpc-message", std::string(trim(encoded))});
  if (error.retry_after.count() > 0) {
    response.trailers.push_back(
        {"grpc-retry-pushback-ms", std::to_string(error.retry_after.count() * 1000)});
  }
  return response;
}

}  // namespace rateio::api
