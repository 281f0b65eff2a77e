// The last minutes of the engine's work. It is handed the time, and has no lock.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <vector>

#include "base/duration_buckets.h"
#include "engine/observer.h"

namespace rateio::api::dashboard {

enum class Fact : uint8_t {
  // Counts of a model's requests, and of the gaps between its tokens.
  kAnswered,
  kAnsweredBelowClass,
  kRefused,
  kFailed,
  kInvalidOrCancelled,
  kNextToken,
  // Nanoseconds behind a tenant, and on a device.
  kWaited,
  kCharged,
};

// A miss is kMissed plus its telemetry::Cause.
enum class Verdict : uint8_t { kNone, kMet, kMissed };
inline constexpr size_t kCauseCount = 5;

using Buckets = DurationBuckets<5>;

inline uint16_t bucket_of(Duration duration) {
  return static_cast<uint16_t>(Buckets::of(duration));
}

struct Topic {
  TenantId tenant{};
  // The id of the model, tenant or device that the fact is about.
  uint32_t subject = 0;
  Fact fact = Fact::kAnswered;
  Verdict verdict = Verdict::kNone;
  uint16_t bucket = 0;

  auto operator<=>(const Topic&) const = default;
};

struct Note {
  Topic topic;
  int64_t amount = 1;
};

// What has happened since the last tick.
struct Intake {
  // For a run that is too long to count where it ended.
  struct LongCharge {
    pool::Charge charge;
    Time started;
    Time ended;
  };

  std::vector<Note> notes;
  std::vector<LongCharge> long_charges;
};

// A sum of requests, or of gaps between tokens.
struct Figures {
  void add(const Topic& topic, int64_t amount);

  // Of those that were answered at the model's class, or where there are none, below it.
  std::optional<Duration> quantile(double part) const;
  std::optional<double> attainment() const;

  int64_t count = 0;
  int64_t answered = 0;
  int64_t refused = 0;
  int64_t failed = 0;
  int64_t met = 0;
  int64_t missed = 0;
  std::array<int64_t, kCauseCount> missed_by_cause{};
  std::map<uint16_t, int64_t> at_class;
  std::map<uint16_t, int64_t> below_class;
};

// One tenant's parts of a device's time, from 0 to 1.
struct Share {
  // Over the last kPresentTicks.
  double present = 0;
  // One for every kTicksInAColumn, oldest first.
  std::vector<double> columns;
};

class Window {
 public:
  static constexpr std::chrono::seconds kTick{1};
  static constexpr size_t kFigureTicks = 60;
  static constexpr size_t kHistoryTicks = 300;
  static constexpr size_t kTicksInAColumn = 2;
  static constexpr size_t kPresentTicks = 5;

  // `lanes` is by device.
  Window(std::vector<size_t> lanes, Time start) : lanes_(std::move(lanes)), end_(start) {}

  // Call it about every kTick, with the runs that are under way.
  void tick(const Intake& intake, std::span<const engine::Occupancy::Run> runs, Time now);

  // The sums of all but charges over span(): everyone's, or one tenant's.
  auto totals(std::optional<TenantId> tenant) const {
    if (!tenant) return std::ranges::subrange(totals_.begin(), totals_.end());
    const TenantId next{std::to_underlying(*tenant) + 1};
    return std::ranges::subrange(totals_.lower_bound({*tenant}), totals_.lower_bound({next}));
  }
  Duration span() const;
  // Whether several tenants have had answers from these over span().
  bool is_shared(std::span<const ModelId> models) const;

  // Of the tenants that have had any. A run under way counts for the time that others left it.
  std::map<TenantId, Share> shares(DeviceId device) const;
  size_t columns() const { return (ticks_.size() + kTicksInAColumn - 1) / kTicksInAColumn; }

 private:
  struct Use {
    std::map<TenantId, Duration> by_tenant;
    Duration total{};

    void add(TenantId tenant, Duration time) {
      by_tenant[tenant] += time;
      total += time;
    }
  };
  struct Tick {
    Time start;
    Duration length{};
    // One for each topic, while they count in `totals_`.
    std::vector<Note> notes;
    std::vector<Use> devices;
  };
  struct Sighting {
    engine::Occupancy::Run run;
    Time since;
  };

  void spread(const Intake::LongCharge& bill);
  Use use_of(const Tick& tick, DeviceId device) const;
  Duration capacity(const Tick& tick, DeviceId device) const {
    return tick.length * static_cast<int64_t>(lanes_[index_of(device)]);
  }

  std::vector<size_t> lanes_;
  Time end_;
  std::deque<Tick> ticks_;
  // Holds no zero.
  std::map<Topic, int64_t> totals_;
  std::map<std::pair<ModelId, TenantId>, Time> last_answers_;
  std::map<RunId, Sighting> under_way_;
};

}  // namespace rateio::api::dashboard
