#include "engine/outcomes.h"

#include <fmt/format.h>

#include "base/text.h"
#include "engine/catalog.h"

namespace rateio::engine {

Error explain(const pool::Answer& answer, const Job& job, const config::Config& config) {
  const config::Model& model = config.models[index_of(job.step.model)];
  const std::string name = describe(model);
  const config::Tenant& tenant = config.tenants[index_of(job.tenant)];
  const auto overloaded = [&](std::unexpected<Error> refusal) {
    refusal.error().retry_after = std::max(
        std::chrono::seconds(1), std::chrono::ceil<std::chrono::seconds>(answer.retry_after));
    return refusal.error();
  };
  const auto over_quota = [&](const std::string& limit) {
    const Duration wait =
        std::max(std::chrono::milliseconds(1),
                 std::chrono::ceil<std::chrono::milliseconds>(answer.retry_after));
    return overloaded(fail(Code::kOverQuota,
                           "tenant {} is over its quota of {} (quota.{}); retry in {}",
                           quote(tenant.name), limit, *quota_of(answer.outcome), to_string(wait)));
  };
  switch (answer.outcome) {
    case pool::Outcome::kShed:
      return overloaded(fail(Code::kOverloaded,
                             "the device is overloaded, so this request to {} was shed: it would "
                             "miss the SLO of {}; retry later",
                             name, to_string(*model.slo)));
    case pool::Outcome::kQueueFull:
      return overloaded(
          fail(Code::kOverloaded,
               "this tenant's queue for {} is full at {} requests (max_queue); retry later", name,
               model.max_queue));
    case pool::Outcome::kQueuedBytesFull:
      return overloaded(fail(Code::kOverloaded,
                             "this tenant's queue is full: another {} would pass the limit of {} "
                             "(limits.queued_size); retry later",
                             to_string(job.step.bytes), to_string(config.limits.queued_size)));
    case pool::Outcome::kOverRateQuota:
      return over_quota(fmt::format("{:g} requests a second, in bursts of {}",
                                    *tenant.quota.requests_per_second, tenant.quota.burst));
    case pool::Outcome::kOverDeviceTimeQuota:
      return over_quota(fmt::format("{:g}% of device time over {}, counting what it has waiting",
                                    *tenant.quota.device_time * 100,
                                    to_string(pool::kQuotaWindow)));
    case pool::Outcome::kOverQueuedQuota:
      return over_quota(fmt::format("{} of waiting requests, with this one of {}",
                                    to_string(*tenant.quota.queued_size),
                                    to_string(job.step.bytes)));
    case pool::Outcome::kTimedOut:
      return fail(Code::kTimeout, "Request timeout expired: {} could not answer within {}", name,
                  to_string(*job.timeout))
          .error();
    case pool::Outcome::kCancelled:
      return {Code::kCancelled, "the request was cancelled"};
    case pool::Outcome::kUnavailable:
      return {Code::kUnavailable, name + " is on no device that this tenant may use"};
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
    case Code::kOverQuota:
      return telemetry::Outcome::kOverQuota;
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

telemetry::Cause cause_of(const pool::Answer& answer) {
  if (answer.outcome == pool::Outcome::kFailed) return telemetry::Cause::kError;
  switch (answer.cause) {
    case pool::Cause::kOwnLoad:
      return telemetry::Cause::kOwnLoad;
    case pool::Cause::kNeighbour:
      return telemetry::Cause::kNeighbour;
    case pool::Cause::kColdLoad:
      return telemetry::Cause::kColdLoad;
    case pool::Cause::kSlowRun:
      return telemetry::Cause::kSlowRun;
  }
  check_failed("every cause has a name");
}

std::optional<std::string_view> quota_of(pool::Outcome outcome) {
  switch (outcome) {
    case pool::Outcome::kOverRateQuota:
      return "requests_per_second";
    case pool::Outcome::kOverDeviceTimeQuota:
      return "device_time";
    case pool::Outcome::kOverQueuedQuota:
      return "queued_size";
    default:
      return std::nullopt;
  }
}

}  // namespace rateio::engine
