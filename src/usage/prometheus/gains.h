#pragma once

#include "usage/prometheus/client.h"
#include "usage/prometheus/counter.h"

namespace rateio::usage::promql {

// Reads what a family of counters gained in each quarter of an hour. A gain belongs to the quarter
// of the scrape that shows it, so periods that follow each other add up.
class GainReader {
 public:
  struct Gain {
    // Tells the process that counted from every other at that time.
    std::string process;
    // The values of `labels`.
    std::vector<std::string> labels;
    double amount = 0;
  };
  // By the quarter's start. A counter that was scraped and stood still has a gain of 0.
  using Quarterly = std::map<Moment, std::vector<Gain>>;

  // `labels` are all that the program gives the family. Series that differ only in others, apart
  // from "instance" and "cluster", are taken for several scrapes of one counter.
  GainReader(Client& client, std::string selector, std::vector<std::string> labels)
      : client_(client), selector_(std::move(selector)), labels_(std::move(labels)) {}

  // Learns where the counters stood, looking back up to 31 days.
  Result<> begin_at(Moment start);
  bool has_seen_any() const { return !counters_.empty(); }
  // Each call goes on where the last one ended. Both are whole quarters.
  Result<Quarterly> read(Moment from, Moment to);

 private:
  // The process, and then the labels.
  using Key = std::vector<std::string>;
  // By the end of a span, and then by series.
  using Spans = std::map<Moment, std::map<size_t, std::vector<double>>>;

  size_t id_of(const Labels& labels);
  Result<> add_to(Spans& spans, std::string_view function, Moment first, Moment last,
                  std::chrono::seconds step);
  Result<> refine_restarts(Spans& spans, Moment first, Moment last);
  std::map<Key, std::vector<Counter::View>> views_of(Spans::mapped_type& span) const;

  Client& client_;
  std::string selector_;
  std::vector<std::string> labels_;
  std::map<Labels, size_t> ids_;
  std::vector<Key> keys_;  // By series.
  std::map<Key, Counter> counters_;
};

}  // namespace rateio::usage::promql
