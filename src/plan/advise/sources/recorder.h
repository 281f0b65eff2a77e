// Sums up readings by step as they come, in any order, so that no reader need keep them.
#pragma once

#include <map>
#include <set>

#include "plan/advise/history.h"
#include "plan/advise/sources/owners.h"
#include "plan/advise/sources/terms.h"

namespace rateio::plan::advise::sources {

inline constexpr size_t kMostCards = 100'000;
inline constexpr size_t kMostSubjects = 1'000'000;
// Steps with a reading, over all cards and measures. Each takes 12 bytes.
inline constexpr size_t kMostCells = 500'000'000;
inline constexpr size_t kMostWarnings = 20;

// Where two measured the same thing, the later of these counts.
enum class Tool : uint8_t { kLog, kDcgm, kAgent };

// Compute is in thousandths, and memory in MiB.
enum class Measure : uint8_t {
  kCompute,
  // The profiler's figure, which is the only one under MIG.
  kEngine,
  kMemory,
  // The rest are facts, of which one figure is kept.
  kFree,
  kReserved,
  kTotal,
  // Used and free together.
  kUsable,
  kMemoryLimit,
  kComputeLimit,
  kNone,
};

// The readings of one step.
struct Cell {
  // Steps since 1970.
  uint32_t slot = 0;
  // The sum of `count` readings of compute, or the highest of memory.
  uint32_t total = 0;
  uint16_t peak = 0;
  uint16_t count = 0;
};

class Cells {
 public:
  // May be another with the same slot, if they came out of order. Sets `is_new` if it is.
  Cell& at(uint32_t slot, bool& is_new);
  // In order of slot.
  const std::vector<Cell>& sorted();

 private:
  std::vector<Cell> cells_;
  // So many, from the first, are in order.
  size_t ordered_ = 0;
};

// What was measured, and by what. Copies from replicas of Prometheus come to the same subject.
struct Subject {
  uint32_t card = 0;
  Tool tool = Tool::kLog;
  std::string instance;
  std::string profile;
  // Empty for the card or instance itself.
  std::string space;
  std::string pod;
  std::string container;

  friend auto operator<=>(const Subject&, const Subject&) = default;
};

struct Span {
  uint32_t first = UINT32_MAX;
  uint32_t last = 0;

  bool empty() const { return first > last; }
  void cover(uint32_t slot) { *this = {std::min(first, slot), std::max(last, slot)}; }
};

struct Readings {
  Cells compute;
  Cells engine;
  Cells memory;
  // In slots: when it had a reading, even a missing one, and when it had a limit.
  Span seen;
  Span limited;
  uint32_t most_used = 0;
  std::optional<uint32_t> least_free;
  uint32_t reserved = 0;
  uint32_t total = 0;
  uint32_t usable = 0;
  uint32_t memory_limit = 0;
  uint32_t compute_limit = 0;
  std::string isolation;
};

// Where the values of one series go. It is valid as long as its recorder.
struct Channel {
  Readings* readings = nullptr;
  uint32_t card = 0;
  Measure measure = Measure::kNone;
  double factor = 1;
  // Each value is the highest of its step, and is no part of the mean.
  bool is_peak = false;
};

// Its members are what assemble() makes a history of.
struct Recorder {
  explicit Recorder(const Terms& given) : terms(given) {}

  // Finds the card by its id, and adds what was not yet known of it.
  Result<uint32_t> card(const Card& seen);
  Result<Readings*> readings(const Subject& subject);

  // `seconds` is since 1970, or since the start for what has no date. NaN is a missing reading,
  // and so is one that no card can give.
  void add(const Channel& channel, double seconds, double value, bool has_date = true);
  void warn(std::string warning);
  // Fails once there is too much.
  Result<> status() const;

  const Terms& terms;
  std::vector<Card> cards;
  std::map<std::string, uint32_t, std::less<>> card_places;
  std::map<Subject, Readings> subjects;
  Owners owners;
  // The namespace and name, without its random end, of each exporter's own pods.
  std::set<std::pair<std::string, std::string>> exporters;
  std::vector<std::string> warnings;
  size_t more_warnings = 0;
  size_t cells = 0;
  size_t impossible = 0;
  size_t outside = 0;
  bool has_dated = false;
  bool has_undated = false;
};

}  // namespace rateio::plan::advise::sources
