// A study's figures, as the terminal, the JSON and the page all give them.
#pragma once

#include "plan/simulate/study.h"

namespace rateio::plan::simulate {

enum class Unit : uint8_t { kCount, kNumber, kPercent, kIndex, kSeconds, kMilliseconds };

struct Figure {
  std::string_view key;
  // Empty for one that only the JSON has.
  std::string heading;
  Unit unit = Unit::kCount;
  // Over the seeds. None where there is nothing to measure.
  std::optional<double> mean;
  // With several seeds, for the figures that are compared by it.
  std::optional<double> deviation;
};

struct Line {
  // Each is a key and its text.
  std::vector<std::pair<std::string_view, std::string>> labels;
  std::vector<Figure> figures;
  // A sentence after the figures.
  std::optional<std::string> example;
};

struct Sheet {
  std::string_view key;
  std::string_view title;
  // All have the same columns.
  std::vector<Line> lines;
};

// The first is by policy. Any of the others may have no lines.
std::vector<Sheet> sheets_of(const Study& study);

}  // namespace rateio::plan::simulate
