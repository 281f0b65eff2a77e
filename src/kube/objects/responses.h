// What the scheduler's ports answer with.
#pragma once

#include "net/http_message.h"
#include "wire/json.h"

namespace rateio::kube {

inline net::HttpResponse text_response(int status, std::string text,
                                       std::string type = "text/plain; charset=utf-8") {
  net::HttpResponse response{.status = status, .body = {Buffer::adopt(std::move(text))}};
  response.add_header("Content-Type", std::move(type));
  return response;
}

inline net::HttpResponse json_response(const wire::Json& json) {
  return text_response(200, wire::to_string(json), "application/json");
}

}  // namespace rateio::kube
