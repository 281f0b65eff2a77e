// Watches how the cards are used: counts what is foreign, raises events, and has pods evicted.
#pragma once

#include "kube/agent/conditions.h"
#include "kube/agent/overuse.h"
#include "kube/agent/stance.h"
#include "kube/agent/survey.h"
#include "kube/agent/writer.h"

namespace rateio::kube::agent {

// For one thread. The writer must outlive it.
class Warden {
 public:
  struct Sight {
    const Survey& survey;
    const Pods& pods;
    // By card.
    const std::map<std::string, std::vector<Use>>& uses;
    std::span<const Holding> holdings;
    const Stance& stance;
    bool is_paused = false;
    Time now;
  };

  Warden(Writer& writer, Duration interval, std::optional<Duration> grace)
      : writer_(writer), interval_(interval), overuse_(grace) {}

  // Adds their foreign use to `cards`.
  void inspect(const Sight& sight, std::span<CardReport> cards);

 private:
  void police(const Sight& sight);
  void name_intruder(const Use& use, Time now);
  void count_foreign(const Sight& sight, const device::Board& board, CardReport& card);

  Writer& writer_;
  const Duration interval_;
  Overuse overuse_;
  Conditions conditions_;
  std::map<std::string, ForeignGauge> gauges_;
};

}  // namespace rateio::kube::agent
