#include "telemetry/card_metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/registry.h>

#include <deque>
#include <utility>

namespace rateio::telemetry {
namespace {

using prometheus::Labels;

// Inferences per joule are taken over this long.
constexpr Duration kWindow = std::chrono::minutes(1);

// A gauge that is there only while it has a value.
class Figure {
 public:
  Figure(prometheus::Registry& registry, const char* name, const char* help, Labels labels)
      : family_(prometheus::BuildGauge().Name(name).Help(help).Register(registry)),
        labels_(std::move(labels)) {}

  void set(std::optional<double> value) {
    if (value) {
      gauge_ = &family_.Add(labels_, *value);
      gauge_->Set(*value);
    } else if (gauge_ != nullptr) {
      family_.Remove(std::exchange(gauge_, nullptr));
    }
  }

 private:
  prometheus::Family<prometheus::Gauge>& family_;
  Labels labels_;
  prometheus::Gauge* gauge_ = nullptr;
};

std::optional<double> in_bytes(std::optional<Bytes> size) {
  return size.transform([](Bytes bytes) { return static_cast<double>(bytes.count); });
}

}  // namespace

struct CardMetrics::State {
  State(prometheus::Registry& all, const Identity& identity)
      : registry(all), shares_board(identity.shares_board), device({{"device", identity.device}}) {}

  void count_energy(const Sample& sample) {
    // It starts again from zero when the driver does.
    if (!history.empty() && sample.joules < history.back().joules) history.clear();
    energy.Add(scoped).Increment(history.empty() ? 0 : *sample.joules - *history.back().joules);
    history.push_back(sample);
    while (history.size() > 2 && sample.time - history.front().time > kWindow) history.pop_front();
  }

  std::optional<double> inferences_per_joule() const {
    const double joules = *history.back().joules - *history.front().joules;
    if (shares_board || joules <= 0) return std::nullopt;
    return static_cast<double>(history.back().inferences - history.front().inferences) / joules;
  }

  prometheus::Registry& registry;
  const bool shares_board;
  const Labels device;
  const Labels scoped{*device.begin(), {"scope", shares_board ? "shared_board" : "device"}};

  Figure lost{registry, "rateio_card_lost", "1 once the card can no longer be used", device};
  Figure used{registry, "rateio_card_memory_used_bytes", "Memory that all processes hold", device};
  Figure free{registry, "rateio_card_memory_free_bytes", "Memory that no process holds", device};
  Figure utilisation{registry, "rateio_card_sm_utilization_ratio",
                     "The part of the time in which a kernel of any process ran", device};
  Figure power{registry, "rateio_card_power_watts", "What the whole board draws", scoped};
  Figure power_limit{registry, "rateio_card_power_limit_watts", "What the whole board may draw",
                     scoped};
  Figure per_joule{registry, "rateio_card_inferences_per_joule",
                   "Rows answered for each joule that the board used, over a minute", device};
  prometheus::Family<prometheus::Counter>& energy =
      prometheus::BuildCounter()
          .Name("rateio_card_energy_joules_total")
          .Help("What the whole board has used since the server started")
          .Register(registry);

  // The samples of the window that have joules, from the oldest.
  std::deque<Sample> history;
};

CardMetrics::CardMetrics(prometheus::Registry& registry, const Identity& identity)
    : state_(std::make_unique<State>(registry, identity)) {
  Figure(registry, "rateio_card_info", "What the device is; always 1",
         {{"device", identity.device},
          {"product", identity.product},
          {"uuid", identity.uuid},
          {"board", identity.board},
          {"kind", identity.kind},
          {"driver", identity.driver}})
      .set(1);
}

CardMetrics::CardMetrics(CardMetrics&&) noexcept = default;
CardMetrics::~CardMetrics() = default;

void CardMetrics::record(const Sample& sample) {
  State& state = *state_;
  state.lost.set(sample.lost ? 1 : 0);
  state.used.set(in_bytes(sample.used));
  state.free.set(in_bytes(sample.free));
  state.utilisation.set(sample.utilisation);
  state.power.set(sample.watts);
  state.power_limit.set(sample.most_watts);
  if (sample.joules) state.count_energy(sample);
  state.per_joule.set(sample.joules ? state.inferences_per_joule() : std::nullopt);
}

}  // namespace rateio::telemetry
