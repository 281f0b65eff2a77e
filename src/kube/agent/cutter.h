// Cuts and removes MIG instances until the cards are as the scheduler wants them.
#pragma once

#include <functional>

#include "kube/agent/recut.h"
#include "kube/agent/survey.h"

namespace rateio::kube::agent {

// The node's pods as the API has them at this moment.
using FetchPods = std::function<Result<Pods>()>;

// For one thread. The survey and the record must outlive it.
class Cutter {
 public:
  struct Outcome {
    std::vector<Instance> ready;
    std::vector<Instance> refused;
    std::map<std::string, uint8_t> foreign_slices;
  };

  // How long an instance may wait for one that is on its way out, and how long a failure stands.
  static constexpr Duration kPatience = std::chrono::seconds(10);

  Cutter(Survey& survey, Record& record, FetchPods fetch)
      : survey_(survey), record_(record), fetch_(std::move(fetch)) {}

  // Refreshes the survey if it changes a card. With a refusal it cuts nothing new.
  Outcome reconcile(std::vector<Instance> wanted, const Pods& pods, const std::string& refusal,
                    Time now);

 private:
  struct Pass;

  void plan_card(const device::Board& board, Pass& pass);
  void remove(const device::Board& board, const Recut& plan, Pass& pass);
  Result<> cut(const device::Board& board, const Instance& wanted);
  void note_failure(const Instance& wanted, const Result<>& result, Time now);

  Survey& survey_;
  Record& record_;
  FetchPods fetch_;
  // Each is by what is wanted, with no answer.
  std::map<Instance, std::pair<std::string, Time>> failures_;
  std::map<Instance, Time> blocked_since_;
};

}  // namespace rateio::kube::agent
