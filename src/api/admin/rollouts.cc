#include "api/admin/rollouts.h"

namespace rateio::api::admin {

// PLACEHOLDER
void serve_rollouts(engine::Rollouts&, const std::string&, const net::HttpRequest&,
                    const std::shared_ptr<net::HttpExchange>& exchange) {
  exchange->respond({.status = 404});
}

}  // namespace rateio::api::admin
