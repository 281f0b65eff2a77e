#include "engine/outcomes.h"

#include "engine/catalog.h"

namespace rateio::engine {

Error explain(const pool::Answer& answer, const Job& job, const config::Config& config) {
  const config::Model& model = config.models[index_of(job.step.model)];
  const std::string name = describe(model);
  const auto overloaded = [&](std::unexpected<Error> refusal) {
    refusal.error().retry_after =
        std::max(std::chrono::seconds(1), std::chrono::ceil<std::chrono::seconds>(answer.backlog));
    return refusal.error();
  };
  switch (answer.outcome) {
    case pool::Outcome::kShed:
      return overloaded(fail(Code::kOverloaded,
                             "the device is overloaded, so this request to {} was shed: it would "
                             "miss the SLO of {}; retry later",
                             name, to_string(*model.slo)));
    case pool::Outcome::kQueueFull:
      return overloaded(fail(Code::kOverloaded,
                             "the queue of {} is full at {} requests (max_queue); retry later",
                             name, model.max_queue));
    case pool::Outcome::kQueuedBytesFull:
      return overloaded(fail(Code::kOverloaded,
                             "this tenant's queue is full: another {} would pass the limit of {} "
                             "(limits.queued_size); retry later",
                             to_string(job.step.bytes), to_string(config.limits.queued_size)));
    case pool::Outcome::kTimedOut:
      return fail(Code::kTimeout, "Request timeout expired: {} could not answer within {}", name,
                  to_string(*job.timeout))
          .error();
    case pool::Outcome::kCancelled:
      return {Code::kCancelled, "the request was cancelled"};
    case pool::Outcome::kUnavailable:
      return {Code::kUnavailable, name + " is on no device"};
    case pool::Outcome::kDone:
    case pool::Outcome::kFailed:
      break;
  }
  check_failed("the outcome is the pool's own");
}

telemetry::Outcome outcome_of(const Error& error) {
  switch (error.code) {
    case Code::kOverloaded:
      return telemetry::Outcome::kQueueFull;
    case Code::kUnavailable:
      return telemetry::Outcome::kUnavailable;
    case Code::kTimeout:
      return telemetry::Outcome::kTimeout;
    case Code::kCancelled:
      return telemetry::Outcome::kCancelled;
    case Code::kInternal:
      return telemetry::Outcome::kFailed;
    default:
      return telemetry::Outcome::kInvalid;
  }
}

}  // namespace rateio::engine
