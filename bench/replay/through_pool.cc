#include "replay/through_pool.h"

#include <algorithm>

#include "base/check.h"
#include "pool/pool.h"

namespace rateio::bench {
namespace {

// Stands where the engine does: it brings the pool its events, and carries out its actions.
class Card {
 public:
  Card(const Workload& workload, uint32_t max_batch)
      : workload_(workload), max_batch_(std::min(max_batch, workload.curve.most_rows())) {
    pool_.handle(pool::Configured{.devices = {{.lanes = 1}}, .models = {{.slo = workload.slo}}},
                 now_);
    decide();
  }

  // Returns how many counted requests were on time.
  size_t play() {
    while (answered_ < workload_.arrivals.size()) {
      now_ = std::min({next_arrival(), run_ends_, pool_.next_wake()});
      RATEIO_CHECK(now_ != kNever);
      if (run_ends_ == now_) {
        run_ends_ = kNever;
        pool_.handle(run_, now_);
      }
      for (; next_arrival() == now_; ++sent_) {
        pool_.handle(
            pool::Arrived{.request = RequestId{sent_}, .step = {.batch_key = 0}, .at = now_}, now_);
      }
      decide();
    }
    return on_time_;
  }

 private:
  Time next_arrival() const {
    return sent_ < workload_.arrivals.size() ? workload_.arrivals[sent_] : kNever;
  }

  void decide() {
    for (auto actions = pool_.decide(now_); !actions.empty(); actions = pool_.decide(now_)) {
      for (const pool::Action& action : actions) {
        std::visit([&](const auto& alternative) { this->apply(alternative); }, action);
      }
    }
  }

  void apply(const pool::InspectModel& inspect) {
    pool_.handle(pool::Inspected{inspect.model, {pool::Footprint{}}}, now_);
  }

  void apply(const pool::LoadModel& load) {
    pool_.handle(pool::Loaded{.model = load.model, .device = load.device, .max_batch = max_batch_},
                 now_);
  }

  void apply(const pool::StartRun& start) {
    RATEIO_CHECK(run_ends_ == kNever && start.steps.size() <= max_batch_);
    run_ = {.run = start.run, .device_time = workload_.curve(start.steps.size())};
    run_.results.resize(start.steps.size());
    run_ends_ = now_ + run_.device_time;
  }

  void apply(const pool::Answer& answer) {
    ++answered_;
    const size_t index = index_of(answer.request);
    if (index >= workload_.warm_up && answer.outcome == pool::Outcome::kDone &&
        now_ - workload_.arrivals[index] <= workload_.slo) {
      ++on_time_;
    }
  }

  // Nothing else changes when a run ends.
  void apply(const auto& /*action*/) {}

  const Workload& workload_;
  uint32_t max_batch_;
  pool::Pool pool_;
  Time now_;
  pool::RunFinished run_;
  Time run_ends_ = kNever;
  size_t sent_ = 0;
  size_t answered_ = 0;
  size_t on_time_ = 0;
};

}  // namespace

double on_time_through_pool(const Workload& workload, uint32_t max_batch) {
  return workload.part_of_counted(Card(workload, max_batch).play());
}

}  // namespace rateio::bench
