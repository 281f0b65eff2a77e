// The one place where an error becomes an HTTP or a gRPC status.
#pragma once

#include "base/error.h"
#include "net/http_message.h"

namespace rateio::api {

net::HttpResponse json_response(std::string json, int status = 200);

// {"error": "..."}, with the headers that go with the status.
net::HttpResponse error_response(const Error& error);
net::HttpResponse error_response(int status, std::string_view message);

// One message, in parts. One too large for gRPC gives an error response.
net::HttpResponse grpc_response(std::vector<Buffer> message);
net::HttpResponse grpc_error_response(const Error& error);

}  // namespace rateio::api
