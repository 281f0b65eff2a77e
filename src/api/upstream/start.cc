#include "api/upstream/start.h"

#include "base/text.h"
#include "engine/shadow.h"
#include "pool/served_class.h"
#include "wire/json.h"

namespace rateio::api::upstream {

engine::Job job_for(const Caller& caller, ModelId model, Time arrived, Bytes size) {
  return {.tenant = caller.tenant,
          .step = {.model = model, .bytes = size},
          .arrived = arrived,
          .timeout = caller.catalog->model(model).timeout,
          .traceparent = caller.traceparent,
          .tracestate = caller.tracestate};
}

std::optional<Class> class_to_tell(const Caller& caller, const engine::Job& job) {
  const config::Model& model = caller.catalog->model(job.step.model);
  const Class own = pool::served_class(job.asked_class, caller.catalog->tenant(job.tenant), model);
  const bool is_rateio = model.upstream->protocol == config::Upstream::Protocol::kRateio;
  return is_rateio && own != Class::kOnline ? std::optional(own) : std::nullopt;
}

void start(engine::Engine& engine, engine::Forward forward,
           const std::shared_ptr<net::HttpExchange>& exchange) {
  engine::Forwarder& forwarder = engine.forwarder();
  if (exchange) {
    exchange->on_disconnect([&forwarder, request = forwarder.submit(std::move(forward))] {
      forwarder.cancel(request);
    });
  } else if (auto copy = engine::shadow_of(forward.job, forward.job.step.model)) {
    forward.job = *std::move(copy);
    forwarder.submit(std::move(forward));
  }
}

Error error_of(const engine::Forwarded& reply) {
  Error error = reply.failure.value_or(Error());
  if (const Result<wire::Json> json = wire::parse_json(reply.body.view())) {
    const wire::Json* inner = json->find("error");
    for (const wire::Json* found : {inner, inner ? inner->find("message") : nullptr,
                                    json->find("message"), json->find("detail")}) {
      if (found == nullptr || found->as<std::string>() == nullptr) continue;
      error.message = *found->as<std::string>();
      return error;
    }
  }
  error.message = fail(error.code, "the upstream server answered with the status {}: {}",
                       reply.head.status, quote(trim(reply.body.view())))
                      .error()
                      .message;
  return error;
}

}  // namespace rateio::api::upstream
