#include "usage/cluster/history.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "config/names.h"
#include "usage/cluster/coverage.h"
#include "usage/prometheus/gains.h"

namespace rateio::usage {
namespace {

using promql::GainReader;
using Gains = std::vector<GainReader::Gain>;

// Bounds what is in memory at once.
constexpr std::chrono::days kPiece{1};
constexpr double kQuarterSeconds = 900;

class History {
 public:
  History(promql::Client& client, const ClusterTerms& terms, Bill& bill)
      : client_(client), terms_(terms), bill_(bill) {}

  Result<> read() {
    const Period period = terms_.period;
    RATEIO_TRY(cards_.begin_at(period.from));
    knows_start_ = cards_.has_seen_any();
    RATEIO_TRY(lanes_.begin_at(period.from));
    RATEIO_TRY(devices_.begin_at(period.from));
    for (Moment from = period.from; from < period.to; from += kPiece) {
      RATEIO_TRY(read_piece(from, std::min<Moment>(from + kPiece, period.to)));
    }
    return {};
  }

  std::vector<std::string> warnings() const {
    // The last quarter may have only just begun.
    std::vector<std::string> all =
        coverage_.warnings({terms_.period.from, terms_.period.to - Quarters(1)}, terms_.calendar);
    if (left_out_) {
      all.push_back(fmt::format(
          "the bill starts at {}: the first samples that Prometheus has hold usage of unknown age",
          terms_.calendar.time_name(*left_out_ + Quarters(1))));
    }
    for (const std::string& model : doubts_.unpriced_models) {
      all.push_back(
          fmt::format("cards of the model {} cost nothing; give them a --price", quote(model)));
    }
    for (std::string& warning : terms_.prices.warnings(doubts_.models)) {
      all.push_back(std::move(warning));
    }
    for (const auto& [pool, seconds] : doubts_.unseen_pools) {
      all.push_back(fmt::format(
          "pods labelled as pool {} held {:.0f} card seconds while no replica of such a pool was "
          "counted; their own tenant pays for those",
          quote(pool), seconds));
    }
    for (const std::string& pool : doubts_.pools) {
      if (doubts_.pools_on_cards.contains(pool)) continue;
      all.push_back(fmt::format(
          "pool {} held no cards through the scheduler, so it costs nothing here; its ledgers have "
          "its own prices",
          quote(pool)));
    }
    if (has_strays_) {
      all.emplace_back(
          "servers that run without --pool are left out; their ledgers have their bill");
    }
    for (const std::string& warning : client_.warnings()) all.push_back("Prometheus: " + warning);
    return all;
  }

 private:
  std::string selector(std::string_view name) const {
    return fmt::format("{}{{{}}}", name, terms_.match);
  }

  Result<> read_piece(Moment from, Moment to) {
    GainReader::Quarterly cards = RATEIO_TRY(cards_.read(from, to));
    GainReader::Quarterly lanes = RATEIO_TRY(lanes_.read(from, to));
    GainReader::Quarterly devices = RATEIO_TRY(devices_.read(from, to));
    const std::string leaders = fmt::format("count(count by (cluster, instance) ({} == 1))",
                                            selector("rateio_cluster_leader"));
    for (const auto& series :
         RATEIO_TRY(client_.range(leaders, from + Quarters(1), to, Quarters(1)))) {
      for (const auto& [end, count] : series.samples) coverage_.note(end - Quarters(1), count);
    }
    for (Moment quarter = from; quarter < to; quarter += Quarters(1)) {
      const Gains& held = cards[quarter];
      const ClusterUse use = gather(held, lanes[quarter], devices[quarter]);
      if (!held.empty()) coverage_.note(quarter, 1);
      if (!held.empty() && !std::exchange(knows_start_, true) &&
          RATEIO_TRY(is_older_than(quarter, held))) {
        left_out_ = quarter;
        continue;
      }
      for (const Line& line : RATEIO_TRY(charge(use, terms_.prices, doubts_))) {
        RATEIO_TRY(bill_.add_line(quarter, line));
      }
    }
    return {};
  }

  // Where retention has cut a term's beginning off, its first samples hold more than all of the
  // cluster's cards could have gathered in the quarter, and may hold an earlier bill's usage.
  Result<bool> is_older_than(Moment quarter, const Gains& held) {
    const Moment end = quarter + Quarters(1);
    const std::string query =
        fmt::format("sum(max by (cluster, model, exported_model) (max_over_time({}[15m])))",
                    selector("rateio_cluster_cards"));
    const auto cards = RATEIO_TRY(client_.range(query, end, end, Quarters(1)));
    if (cards.empty() || cards.front().samples.empty()) return false;
    double seconds = 0;
    for (const GainReader::Gain& gain : held) seconds += gain.amount;
    // A term may have begun a little before its first scrape.
    return seconds > 2 * kQuarterSeconds * cards.front().samples.front().value;
  }

  ClusterUse gather(const Gains& cards, const Gains& lanes, const Gains& devices) {
    ClusterUse use;
    for (const auto& [process, labels, amount] : cards) {
      use.held.push_back({labels[0], labels[1], labels[2], labels[3], amount});
    }
    for (const auto& [process, labels, amount] : lanes) {
      pool_of_[process] = labels[0];
      if (counts(labels[0])) use.pools[labels[0]].lane_seconds += amount;
    }
    for (const auto& [process, labels, amount] : devices) {
      const auto pool = pool_of_.find(process);
      has_strays_ = has_strays_ || (pool == pool_of_.end() && amount > 0);
      if (pool == pool_of_.end() || !counts(pool->second)) continue;
      const Item item{labels[0], labels[1], config::parse_digits(labels[2]).value_or(0)};
      use.pools[pool->second].device_seconds[item] += amount;
    }
    return use;
  }

  bool counts(const std::string& pool) const {
    return !pool.empty() && (terms_.pools.empty() || terms_.pools.contains(pool));
  }

  promql::Client& client_;
  const ClusterTerms& terms_;
  Bill& bill_;
  GainReader cards_{client_,
                    selector("rateio_cluster_card_seconds_total"),
                    {"tenant", "namespace", "model", "pool", "class"}};
  GainReader lanes_{client_, selector("rateio_pool_lane_seconds_total"), {"pool"}};
  GainReader devices_{
      client_, selector("rateio_device_seconds_total"), {"tenant", "model", "version", "device"}};

  std::map<std::string, std::string> pool_of_;  // By process.
  bool knows_start_ = false;
  std::optional<Moment> left_out_;
  bool has_strays_ = false;
  Coverage coverage_;
  Doubts doubts_;
};

}  // namespace

Result<std::vector<std::string>> bill_cluster(promql::Client& client, const ClusterTerms& terms,
                                              Bill& bill) {
  History history(client, terms, bill);
  RATEIO_TRY(history.read());
  return history.warnings();
}

}  // namespace rateio::usage
