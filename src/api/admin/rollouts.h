#pragma once

#include "engine/rollouts.h"
#include "net/http_message.h"

namespace rateio::api::admin {

// Answers a request under /admin/rollouts, from an administrator whom the audit log calls `actor`.
void serve_rollouts(engine::Rollouts& rollouts, const std::string& actor,
                    const net::HttpRequest& request,
                    const std::shared_ptr<net::HttpExchange>& exchange);

}  // namespace rateio::api::admin
