// The one place where an error becomes an HTTP or a gRPC status.
#pragma once

#include "base/error.h"
#include "net/http_message.h"

namespace rateio::api {

int http_status(Code code);

// A grpc::StatusCode.
int grpc_status(Code code);

net::HttpResponse json_response(std::string json, int status = 200);

// {"error": "..."}, with the headers that go with the status.
net::HttpResponse error_response(const Error& error);
net::HttpResponse error_response(int status, std::string_view message);

}  // namespace rateio::api
