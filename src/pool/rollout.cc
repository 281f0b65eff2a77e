#include "pool/rollout.h"

#include <fmt/format.h>

#include <algorithm>

namespace rateio::pool {
namespace {

using enum RolloutProgress::Phase;

RolloutProgress under(const RolloutTerms& terms, RolloutProgress progress) {
  const auto last = static_cast<uint32_t>(terms.steps.size() - 1);
  progress.step = std::min(progress.step, last);
  if (progress.phase == kWaiting && (terms.promotes_itself || progress.step < last)) {
    progress.phase = kTrying;
  }
  return progress;
}

}  // namespace

Rollout::Rollout(RolloutTerms terms, RolloutProgress progress, uint64_t seed)
    : terms_(std::move(terms)),
      progress_(under(terms_, std::move(progress))),
      random_(seed),
      versions_(terms_, terms_.steps[progress_.step], random_()),
      neighbours_(terms_, random_()) {}

void Rollout::begin(uint32_t step) {
  progress_ = {.step = step};
  versions_ = VersionTest(terms_, terms_.steps[step], random_());
  neighbours_ = NeighbourTest(terms_, random_());
  started_.reset();
}

void Rollout::note(const RolloutSample& sample) {
  if (progress_.has_ended()) return;
  versions_.note(sample);
  if (!sample.is_canary || sample.end != RolloutSample::End::kAnswered) return;
  if (!started_ && versions_.tally(true).answered > 0) started_ = sample.ended;
  canary_takes_ += (sample.whole - canary_takes_) / 8;
}

void Rollout::note_neighbour(uint32_t neighbour, bool has_missed, Time now) {
  // Before its first answer, what hurts them may be its load.
  if (progress_.has_ended() || !started_) return;
  neighbours_.advance(now, canary_takes_);
  neighbours_.note(neighbour, has_missed, now);
}

bool Rollout::has_passed(Time now) const {
  return is_fit_ && started_ && now - *started_ >= terms_.step_time &&
         versions_.tally(true).answered >= terms_.min_requests && !neighbours_.is_probing() &&
         !versions_.doubt();
}

bool Rollout::advance(Time now) {
  if (progress_.has_ended()) return false;
  neighbours_.advance(now, canary_takes_);
  if (auto fault = versions_.fault().or_else([&] { return neighbours_.fault(); })) {
    roll_back(*std::move(fault));
    return true;
  }
  if (progress_.phase == kWaiting || !has_passed(now)) return false;
  if (progress_.step + 1 < terms_.steps.size()) {
    begin(progress_.step + 1);
  } else if (terms_.promotes_itself) {
    promote("it passed every step");
  } else {
    progress_.phase = kWaiting;
  }
  return true;
}

void Rollout::promote(std::string reason) {
  progress_ = {kPromoted, progress_.step, std::move(reason)};
}

void Rollout::roll_back(std::string reason) {
  progress_ = {kRolledBack, progress_.step, std::move(reason)};
}

void Rollout::restart() { begin(0); }

RolloutStep Rollout::step() const {
  RolloutStep step = terms_.steps[progress_.step];
  step.is_shadow = step.is_shadow || !is_fit_;
  return step;
}

std::string Rollout::reason(Time now) const {
  if (progress_.has_ended()) return progress_.reason;
  if (progress_.phase == kWaiting) return "it passed every step, and waits to be promoted";
  if (!is_fit_) return "waiting for both versions to load";
  if (const uint64_t answered = versions_.tally(true).answered; answered < terms_.min_requests) {
    return fmt::format("waiting for requests: it has answered {} of {}", answered,
                       terms_.min_requests);
  }
  if (neighbours_.is_probing()) {
    return "a neighbour misses its SLO, so it is paused at random to see if it is the cause";
  }
  if (const auto doubt = versions_.doubt()) {
    return fmt::format("waiting for enough requests to be sure of its {}", *doubt);
  }
  const Duration left = terms_.step_time - (now - started_.value_or(now));
  return fmt::format("sound so far; the step has {} s left",
                     std::max<int64_t>(0, std::chrono::ceil<std::chrono::seconds>(left).count()));
}

}  // namespace rateio::pool
