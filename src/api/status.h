// The one place where an error becomes an HTTP or a gRPC status.
#pragma once

#include "base/error.h"
#include "base/units.h"
#include "net/http_message.h"

namespace rateio::api {

net::HttpResponse json_response(std::string json, int status = 200);

// The value of a Server-Timing header.
std::string server_timing(Duration queue, Duration load, Duration compute);

int http_status(Code code);

// Any error's JSON, with the headers that go with it.
net::HttpResponse error_response(int status, std::string json, std::chrono::seconds retry_after);
// {"error": "..."}
net::HttpResponse error_response(const Error& error);
net::HttpResponse error_response(int status, std::string_view message);
// A 405. `allowed` is its Allow header.
net::HttpResponse refuse_method(const char* allowed, std::string_view message);

// One message, in parts. One too large for gRPC gives an error response.
net::HttpResponse grpc_response(std::vector<Buffer> message);
net::HttpResponse grpc_error_response(const Error& error);

}  // namespace rateio::api
