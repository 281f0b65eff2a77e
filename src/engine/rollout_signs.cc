#include "engine/rollout_signs.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::engine {
namespace {

using telemetry::Outcome;
using End = pool::RolloutSample::End;

End end_of(Outcome outcome) {
  switch (outcome) {
    case Outcome::kOk:
      return End::kAnswered;
    // A client's own mistakes fall on both versions alike, and so cancel out.
    case Outcome::kInvalid:
    case Outcome::kFailed:
      return End::kFailed;
    case Outcome::kCancelled:
      return End::kLeft;
    default:
      return End::kRefused;
  }
}

// An input must take every shape that it took. An output need only be able to give the same.
bool suits(const TensorSpec& old, const TensorSpec& own, bool is_input) {
  if (old.type != own.type) return false;
  if (old.any_shape || own.any_shape) return own.any_shape || !is_input;
  return std::ranges::equal(old.shape, own.shape, [&](int64_t before, int64_t after) {
    return before == after || after == kDynamic || (before == kDynamic && !is_input);
  });
}

std::string spell(const TensorSpec& spec) {
  return fmt::format("{} {}", to_string(spec.type),
                     spec.any_shape ? "of any shape" : to_string(spec.shape));
}

std::optional<std::string> mismatch_among(const std::vector<TensorSpec>& stable,
                                          const std::vector<TensorSpec>& canary, bool is_input) {
  const std::string_view kind = is_input ? "input" : "output";
  for (const TensorSpec& old : stable) {
    const auto own = std::ranges::find(canary, old.name, &TensorSpec::name);
    if (own == canary.end()) {
      return fmt::format("it lacks the stable version's {} {}", kind, quote(old.name));
    }
    if (!suits(old, *own, is_input)) {
      return fmt::format("its {} {} is {}, but the stable version's is {}", kind, quote(old.name),
                         spell(*own), spell(old));
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<pool::RolloutSample> sample_of(const Ending& ending, bool is_canary,
                                             std::span<const device::Device> devices) {
  const Job* job = ending.job;
  if (job == nullptr || job->names_version) return std::nullopt;
  const telemetry::FinishedRequest& request = ending.request;
  pool::RolloutSample sample{.is_canary = is_canary,
                             .is_copy = job->is_shadow,
                             .end = end_of(request.outcome),
                             .ended = ending.arrived + request.latency,
                             .whole = request.latency - ending.load,
                             .run_rows = request.run_rows,
                             .work_class = static_cast<uint32_t>(ending.served_as)};
  if (ending.load > Duration::zero()) {
    const bool ran_out_of_time = sample.end == End::kRefused || sample.end == End::kLeft;
    return ran_out_of_time ? std::nullopt : std::optional(sample);
  }
  // A client that left waited at least that long, which is all that shows of a canary that hangs.
  if (sample.end == End::kAnswered || sample.end == End::kLeft) {
    sample.latency = request.first_token.value_or(request.latency);
  }
  if (sample.end != End::kAnswered) return sample;
  if (const uint64_t tokens = ending.usage.completion_tokens; request.first_token && tokens > 1) {
    sample.next_token = (request.latency - *request.first_token) / static_cast<int64_t>(tokens - 1);
  }
  // At the lowest class, a card's runs and a team of cores are also billed for time spent waiting.
  if (!job->ask && ending.device && !devices[index_of(*ending.device)].cuda_index) {
    sample.device_time = ending.device_time / std::max(1U, request.rows);
  }
  return sample;
}

std::optional<bool> miss_of(const Ending& ending) {
  const Outcome outcome = ending.request.outcome;
  if (!ending.met_slo || ending.job == nullptr || ending.job->is_shadow ||
      outcome == Outcome::kFailed || outcome == Outcome::kOverQuota) {
    return std::nullopt;
  }
  return !*ending.met_slo;
}

std::optional<std::string> find_mismatch(const Signature& stable, const Signature& canary) {
  if (auto found = mismatch_among(stable.inputs, canary.inputs, true)) return found;
  for (const TensorSpec& own : canary.inputs) {
    if (std::ranges::contains(stable.inputs, own.name, &TensorSpec::name)) continue;
    return fmt::format("it needs an input {}, which the stable version has not", quote(own.name));
  }
  return mismatch_among(stable.outputs, canary.outputs, false);
}

}  // namespace rateio::engine
