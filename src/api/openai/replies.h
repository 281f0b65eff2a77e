// The way from the engine's reply to the client's connection.
#pragma once

#include "api/openai/response.h"
#include "engine/job.h"
#include "net/http_message.h"

namespace rateio::api::openai {

// A worker writes to it between tokens, so all encoding is left to the connection's thread.
std::shared_ptr<engine::ReplyStream> make_reply_stream(Heading heading,
                                                       std::shared_ptr<net::HttpExchange> exchange);

void add_stream_headers(net::HttpResponse& first);

// With the headers that go with the status.
net::HttpResponse refusal_response(const Refusal& refusal);
net::HttpResponse refusal_response(int status, const Refusal& refusal);

}  // namespace rateio::api::openai
