// What Prometheus answers.
#pragma once

#include "usage/page.h"

namespace rateio::usage::promql {

using Labels = std::map<std::string, std::string, std::less<>>;

struct Sample {
  // Rounded up.
  Moment time;
  // Finite.
  double value = 0;
};

struct Series {
  Labels labels;
  // In order of time.
  std::vector<Sample> samples;
};

// The label as the program itself wrote it, or empty. Where a scrape's config has one of the same
// name, such as "namespace", Prometheus keeps the program's as "exported_namespace".
std::string own_label(const Labels& labels, std::string name);

struct Answer {
  std::vector<Series> series;
  std::vector<std::string> warnings;
};

// Reads a reply whose result is a matrix. Fails with kTooLarge where a smaller query may succeed,
// and with kOverloaded where the same may. An error is a predicate: "answered 404 ...".
Result<Answer> read_answer(int status, std::string_view body);

// Adds the samples of a later span of time.
void append_later(std::vector<Series>& all, std::vector<Series> later);

}  // namespace rateio::usage::promql
