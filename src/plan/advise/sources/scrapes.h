// Saved scrapes, in Prometheus's text format or OpenMetrics.
#pragma once

#include <unordered_map>

#include "plan/advise/sources/input.h"
#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {

inline constexpr size_t kMostScrapedSeries = 2'000'000;

// A sample's time is its own, or that of a line with only a time before it, or that of the file.
// With none of them, each scrape of a card is the terms' interval after its last, across files.
class ScrapeReader {
 public:
  explicit ScrapeReader(Recorder& recorder) : recorder_(recorder) {}

  // Returns how many samples were of metrics that it knows.
  Result<size_t> read(Input& input, std::optional<double> time);

 private:
  // Of one measure of one card.
  struct Rounds {
    size_t count = 0;
    size_t scrape = 0;
  };
  struct Known {
    Channel channel;
    Rounds* rounds = nullptr;
    size_t scrape = 0;
  };
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };

  // False where it is malformed.
  Result<bool> read_sample(const Metric& metric, std::string_view line);
  Result<double> count_time(const Metric& metric, Known& known);
  void start_scrape();

  Recorder& recorder_;
  // By all that comes before the value, so that labels are parsed once.
  std::unordered_map<std::string, Known, Hash, std::equal_to<>> series_;
  std::map<std::pair<uint32_t, const Metric*>, Rounds> rounds_;
  std::optional<double> time_;
  // The scrape at hand ends when one of its series, or of its families, comes again.
  size_t scrape_ = 0;
  std::set<const Metric*> families_;
  const Metric* family_ = nullptr;
};

}  // namespace rateio::plan::advise::sources
