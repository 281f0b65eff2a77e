#include "engine/outcomes.h"

#include <fmt/format.h>

#include "base/text.h"

namespace rateio::engine {

namespace {

std::string describe_limit(const pool::Shortage& shortage, std::span<const device::Device> devices,
                           std::string_view tenant) {
  const std::string available = to_string(shortage.available);
  if (shortage.limit == pool::Shortage::Limit::kQuota) {
    return fmt::format("the quota of tenant {} leaves {} (quota.memory)", quote(tenant), available);
  }
  const device::Device& device = devices[index_of(shortage.device)];
  if (shortage.limit == pool::Shortage::Limit::kWhileLoading) {
    return fmt::format("device {} has {} in all", quote(device.name), available);
  }
  std::string text = fmt::format("device {} has {}", quote(device.name), available);
  if (shortage.available < device.budget) text += " left of its " + to_string(device.budget);
  if (device.reserve > Bytes{}) text += " after its " + to_string(device.reserve) + " reserve";
  return text;
}

}  // namespace

std::string why_too_large(const pool::Shortage& shortage, std::span<const device::Device> devices,
                          std::string_view tenant) {
  const device::Device& device = devices[index_of(shortage.device)];
  std::string remedy = "raise the quota";
  if (shortage.limit != pool::Shortage::Limit::kQuota) {
    remedy = "give the device more memory";
    if (device.reserve > Bytes{}) remedy += " or less reserve";
    if (shortage.available < device.budget) remedy += ", free what is pinned or held by others";
  }
  return fmt::format(
      "it needs {}{}, but {}; {}, or quantize the model", to_string(shortage.needed),
      shortage.limit == pool::Shortage::Limit::kWhileLoading ? " while it loads" : "",
      describe_limit(shortage, devices, tenant), remedy);
}

Error explain(const pool::Answer& answer, const Job& job, const Catalog& catalog,
              std::span<const device::Device> devices) {
  const config::Config& config = catalog.config();
  const config::Model& model = catalog.model(answer.about.value_or(job.step.model));
  const std::string name = describe(model);
  const config::Tenant& tenant = config.tenants[index_of(job.tenant)];
  // A reload may have lifted a limit since it refused the request, so none is taken to be set.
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
                           quote(tenant.name), limit, *quota_of(answer), to_string(wait)));
  };
  switch (answer.outcome) {
    case pool::Outcome::kShed:
      return overloaded(fail(Code::kOverloaded,
                             "the device is overloaded, so this request to {} was shed: it would "
                             "miss the SLO of {}; retry later",
                             name, to_string(model.slo.value_or(Duration()))));
    case pool::Outcome::kQueueFull:
      if (job.queue.most_of_its_level > 0) {
        return overloaded(fail(Code::kOverloaded,
                               "this tenant's queue for {} is full at {} requests of priority {} "
                               "(max_queue_size); retry later",
                               name, job.queue.most_of_its_level, job.priority));
      }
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
                                    tenant.quota.requests_per_second.value_or(0),
                                    tenant.quota.burst));
    case pool::Outcome::kOverDeviceTimeQuota:
      return over_quota(fmt::format("{:g}% of device time over {}, counting what it has waiting",
                                    tenant.quota.device_time.value_or(0) * 100,
                                    to_string(pool::kQuotaWindow)));
    case pool::Outcome::kOverQueuedQuota:
      return over_quota(fmt::format("{} of waiting requests, with this one of {}",
                                    to_string(tenant.quota.queued_size.value_or(Bytes{})),
                                    to_string(job.step.bytes)));
    case pool::Outcome::kOverTokenQuota:
      if (answer.retry_after > Duration::zero()) {
        return over_quota(
            fmt::format("{} tokens a minute", tenant.quota.tokens_per_minute.value_or(0)));
      }
      return fail(Code::kInvalid,
                  "this request's prompts alone are more than the {} tokens a minute of tenant {} "
                  "(quota.tokens_per_minute); send less at a time",
                  tenant.quota.tokens_per_minute.value_or(0), quote(tenant.name))
          .error();
    case pool::Outcome::kPromptTooLarge:
      return fail(Code::kTooLarge,
                  "this prompt needs {} of the KV cache of {}, but beside its weights {}; shorten "
                  "it",
                  to_string(answer.shortage.needed), name,
                  describe_limit(answer.shortage, devices, tenant.name))
          .error();
    case pool::Outcome::kInterrupted:
      return overloaded(fail(Code::kUnavailable,
                             "{} lost this request's KV cache, with the {} that held it; send the "
                             "request again",
                             name, model.sandbox ? "worker" : "copy"));
    case pool::Outcome::kTimedOut:
      return fail(Code::kTimeout, "Request timeout expired: {} could not {} within {}", name,
                  job.timeout ? "answer" : "start on it",
                  to_string(job.timeout.value_or(job.queue.longest_wait.value_or(Duration()))))
          .error();
    case pool::Outcome::kCancelled:
      return {Code::kCancelled, "the request was cancelled"};
    case pool::Outcome::kModelTooLarge: {
      const std::string text =
          name + " cannot be served: " + why_too_large(answer.shortage, devices, tenant.name);
      // Only a new config can change the answer.
      return quota_of(answer) ? Error{Code::kOverQuota, text, std::chrono::minutes(1)}
                              : Error{Code::kUnavailable, text};
    }
    case pool::Outcome::kRunTooLarge:
      return fail(Code::kTooLarge,
                  "{} needs at least {} of working memory for this request, but beside its weights "
                  "{}; send less at a time",
                  name, to_string(answer.shortage.needed),
                  describe_limit(answer.shortage, devices, tenant.name))
          .error();
    case pool::Outcome::kWaitedForMemory:
      return overloaded(fail(Code::kUnavailable,
                             "this request waited {} (loading.timeout) for {} to be loaded or to "
                             "have the memory to run; retry later",
                             to_string(config.load_timeout), name));
    case pool::Outcome::kUnavailable:
      if (model.python && !catalog.failure(answer.about.value_or(job.step.model))) {
        return overloaded(
            fail(Code::kUnavailable,
                 "{} keeps losing its process, and restarts after a pause; retry later", name));
      }
      return catalog.failure(answer.about.value_or(job.step.model))
          .value_or(Error{Code::kUnavailable,
                          name + " cannot be loaded on any device that this tenant may use"});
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
  if (answer.outcome == pool::Outcome::kFailed || answer.outcome == pool::Outcome::kRunTooLarge ||
      answer.outcome == pool::Outcome::kInterrupted)
    return telemetry::Cause::kError;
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

std::optional<std::string_view> quota_of(const pool::Answer& answer) {
  switch (answer.outcome) {
    case pool::Outcome::kModelTooLarge:
    case pool::Outcome::kRunTooLarge:
    case pool::Outcome::kPromptTooLarge:
      if (answer.shortage.limit == pool::Shortage::Limit::kQuota) return "memory";
      return std::nullopt;
    case pool::Outcome::kOverRateQuota:
      return "requests_per_second";
    case pool::Outcome::kOverDeviceTimeQuota:
      return "device_time";
    case pool::Outcome::kOverTokenQuota:
      return "tokens_per_minute";
    case pool::Outcome::kOverQueuedQuota:
      return "queued_size";
    default:
      return std::nullopt;
  }
}

}  // namespace rateio::engine
