// Small SVG charts for a page.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::load {

struct Point {
  double x = 0;
  double y = 0;
};

struct Series {
  enum class Style { kLine, kDashes, kDots, kBars };

  std::string name;
  std::string_view colour;
  Style style = Style::kLine;
  // A line breaks at a y that is NaN. A bar starts at its x, and stands on those before it.
  std::vector<Point> points;
};

struct Tick {
  double value = 0;
  std::string label;
};

struct Plot {
  std::string title;
  std::string x_label;
  std::string y_label;
  // Both axes start at zero. With no ticks given, they are chosen to cover the points.
  std::vector<Tick> x_ticks;
  double bar_width = 0;
  std::vector<Series> series;
  // A level to draw across the plot, and its name.
  std::optional<Tick> limit;
};

// A <figure> with its legend. Every name is plain text.
std::string to_html(const Plot& plot);

std::string escape_html(std::string_view text);

}  // namespace rateio::load
