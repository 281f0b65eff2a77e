#pragma once

#include <mutex>

#include "api/dashboard/window.h"

namespace rateio::api::dashboard {

// Notes what the engine does. That is on the path of requests, so it only appends, and leaves the
// sums to whoever takes the notes.
class Recorder final : public engine::Observer {
 public:
  // Between two calls of take(). Any more are dropped.
  static constexpr size_t kMostNotes = size_t{1} << 20;
  static constexpr std::chrono::milliseconds kLongRun{20};

  // From any thread. What `intake` held is dropped, and its memory is used again.
  void take(Intake& intake) {
    intake.notes.clear();
    intake.long_charges.clear();
    const std::scoped_lock lock(mutex_);
    std::swap(intake, intake_);
  }

  void on_ending(const engine::Ending& ending) override {
    if (ending.job != nullptr && ending.job->is_shadow) return;
    const telemetry::FinishedRequest& request = ending.request;
    const bool is_answered = request.outcome == telemetry::Outcome::kOk;
    note({{ending.tenant, std::to_underlying(ending.model), fact_of(request),
           verdict_of(ending.met_slo, request.cause),
           is_answered ? bucket_of(request.first_token.value_or(request.latency)) : uint16_t{0}}});
  }

  void on_tokens(const engine::Job& job, DeviceId /*device*/,
                 const telemetry::TokenCount& count) override {
    if (job.is_shadow || !count.gap || !count.next_token_slo) return;
    note({{job.tenant, std::to_underlying(job.step.model), Fact::kNextToken,
           verdict_of(*count.gap <= *count.next_token_slo, {}), bucket_of(*count.gap)}});
  }

  void on_waited(const pool::Waited& waited) override {
    if (waited.holder == waited.tenant) return;
    note({{waited.tenant, std::to_underlying(waited.holder), Fact::kWaited}, waited.time.count()});
  }

  void on_run(const engine::RunEnding& run) override {
    started_ = run.started;
    took_ = run.took;
  }

  void on_charge(const pool::Charge& charge) override {
    if (took_ < kLongRun) {
      note({{charge.tenant, std::to_underlying(charge.device), Fact::kCharged},
            charge.device_time.count()});
      return;
    }
    const std::scoped_lock lock(mutex_);
    if (intake_.long_charges.size() == kMostNotes) return;
    intake_.long_charges.push_back({charge, started_, started_ + took_});
  }

 private:
  static Fact fact_of(const telemetry::FinishedRequest& request) {
    using enum telemetry::Outcome;
    switch (request.outcome) {
      case kOk:
        return request.has_slo ? Fact::kAnswered : Fact::kAnsweredBelowClass;
      case kShed:
      case kQueueFull:
      case kOverQuota:
        return Fact::kRefused;
      case kInvalid:
      case kCancelled:
        return Fact::kInvalidOrCancelled;
      default:
        return Fact::kFailed;
    }
  }

  static Verdict verdict_of(std::optional<bool> met, telemetry::Cause cause) {
    if (!met) return Verdict::kNone;
    if (*met) return Verdict::kMet;
    return static_cast<Verdict>(index_of(Verdict::kMissed) + index_of(cause));
  }

  void note(const Note& fresh) {
    const std::scoped_lock lock(mutex_);
    if (intake_.notes.size() < kMostNotes) intake_.notes.push_back(fresh);
  }

  // Of the latest run to end, whose charges come next. The engine's lock guards them.
  Time started_;
  Duration took_{};

  std::mutex mutex_;
  Intake intake_;
};

}  // namespace rateio::api::dashboard
