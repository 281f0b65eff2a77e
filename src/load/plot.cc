#include "load/plot.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace rateio::load {
namespace {

using Style = Series::Style;

constexpr double kLeft = 58;
constexpr double kRight = 500;
constexpr double kTop = 10;
constexpr double kBottom = 200;

// Round numbers from zero to `most` or just past it.
std::vector<Tick> make_ticks(double most) {
  if (most <= 0) most = 1;
  const double power = std::pow(10, std::floor(std::log10(most / 5)));
  double step = power;
  for (const double factor : {2, 5, 10}) {
    if (most / step > 6) step = power * factor;
  }
  std::vector<Tick> ticks;
  for (int i = 0; (i - 1) * step < most * (1 - 1e-6); ++i) {
    ticks.push_back({i * step, fmt::format("{:.7g}", i * step)});
  }
  return ticks;
}

Point extent_of(const Plot& plot) {
  Point most{0, plot.limit ? plot.limit->value * 1.05 : 0};
  std::map<double, double> stacks;
  for (const Series& series : plot.series) {
    const bool bars = series.style == Style::kBars;
    for (const auto [x, y] : series.points) {
      most.x = std::max(most.x, bars ? x + plot.bar_width : x);
      most.y = std::fmax(most.y, bars ? stacks[x] += y : y);
    }
  }
  return most;
}

class Canvas {
 public:
  explicit Canvas(const Plot& plot)
      : plot_(plot),
        x_ticks_(plot.x_ticks.empty() ? make_ticks(extent_of(plot).x) : plot.x_ticks),
        y_ticks_(make_ticks(extent_of(plot).y)) {}

  std::string draw() {
    draw_axes();
    for (const Series& series : plot_.series) {
      if (series.style == Style::kBars) {
        draw_bars(series);
      } else {
        draw_line(series);
      }
    }
    if (plot_.limit) {
      const double y = y_of(plot_.limit->value);
      svg_ += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#b3261e" stroke-dasharray="2 3"/>)",
                          kLeft, y, kRight);
      write(kRight + 4, y + 4, "start", plot_.limit->label);
    }
    return svg_;
  }

 private:
  double x_of(double value) const {
    return kLeft + (kRight - kLeft) * value / x_ticks_.back().value;
  }
  double y_of(double value) const {
    return kBottom - (kBottom - kTop) * value / y_ticks_.back().value;
  }

  void write(double x, double y, std::string_view anchor, std::string_view text) {
    svg_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                        escape_html(text));
  }

  void draw_axes() {
    for (const Tick& tick : y_ticks_) {
      svg_ += fmt::format(R"(<path d="M{} {:.1f}H{}" stroke="#e2e5e9"/>)", kLeft, y_of(tick.value),
                          kRight);
      write(kLeft - 6, y_of(tick.value) + 4, "end", tick.label);
    }
    for (const Tick& tick : x_ticks_) write(x_of(tick.value), kBottom + 16, "middle", tick.label);
    write((kLeft + kRight) / 2, kBottom + 34, "middle", plot_.x_label);
    svg_ += "<g transform=\"rotate(-90)\">";
    write(-(kTop + kBottom) / 2, 12, "middle", plot_.y_label);
    svg_ += "</g>";
  }

  void draw_bars(const Series& series) {
    for (const auto [x, y] : series.points) {
      if (y == 0) continue;
      const double top = y_of(stacks_[x] += y);
      svg_ += fmt::format(
          R"(<rect x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}" fill="{}"/>)", x_of(x), top,
          0.9 * (x_of(plot_.bar_width) - kLeft), kBottom - y_of(y), series.colour);
    }
  }

  void draw_line(const Series& series) {
    const bool dots = series.style == Style::kDots;
    std::string path;
    bool joined = false;
    for (const auto [x, y] : series.points) {
      // With its round ends, a stroke of no length is a dot.
      if (!std::isnan(y)) {
        path += fmt::format("{}{:.1f} {:.1f}{}", joined ? 'L' : 'M', x_of(x), y_of(y),
                            joined ? "" : "h0.01");
      }
      joined = !std::isnan(y) && !dots;
    }
    svg_ += fmt::format(R"(<path d="{}" fill="none" stroke="{}" stroke-width="{}" )"
                        R"(stroke-linecap="round" stroke-linejoin="round"{}/>)",
                        path, series.colour, dots ? 8 : 2,
                        series.style == Style::kDashes ? R"( stroke-dasharray="4 4")" : "");
  }

  const Plot& plot_;
  std::vector<Tick> x_ticks_;
  std::vector<Tick> y_ticks_;
  // How high the bars at each x stand so far.
  std::map<double, double> stacks_;
  std::string svg_;
};

std::string_view mark_of(Style style) {
  if (style == Style::kLine) return "━";
  if (style == Style::kDashes) return "╍";
  return style == Style::kDots ? "●" : "■";
}

}  // namespace

std::string escape_html(std::string_view text) {
  std::string html;
  for (const char c : text) {
    if (std::string_view("&<>\"'").contains(c)) {
      html += fmt::format("&#{};", static_cast<int>(c));
    } else {
      html += c;
    }
  }
  return html;
}

std::string to_html(const Plot& plot) {
  std::string legend;
  for (const Series& series : plot.series) {
    if (series.points.empty()) continue;
    legend += fmt::format(R"(<span><b style="color:{}">{}</b> {}</span> )", series.colour,
                          mark_of(series.style), escape_html(series.name));
  }
  return fmt::format(R"(<figure><figcaption>{0}</figcaption><svg viewBox="0 0 540 240" role="img" )"
                     R"(aria-label="{0}" font-size="12" fill="#555">{1}</svg><p>{2}</p></figure>)"
                     "\n",
                     escape_html(plot.title), Canvas(plot).draw(), legend);
}

}  // namespace rateio::load
