#include "load/page.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/version.h"
#include "load/plot.h"

namespace rateio::load {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body {font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 1100px;
  margin: 2em auto; padding: 0 1em; overflow-wrap: break-word}
h2 {margin: 1.6em 0 .4em; font-size: 1.15em}
.scroll {overflow-x: auto}
table {border-collapse: collapse; margin: 1em 0; width: 100%; font-variant-numeric: tabular-nums}
th, td {padding: .3em .7em; border-bottom: 1px solid #e2e5e9; text-align: right; white-space: nowrap}
.label {text-align: left} .label:last-child {white-space: normal}
.good {color: #1a7f37} .bad {color: #b3261e} .warning {color: #8a5a00}
figure {display: inline-block; vertical-align: top; width: 540px; max-width: 100%; margin: .5em 0}
figcaption {font-weight: 600}
figure p {margin: 0; font-size: 13px; text-align: center}
figure span {margin: 0 .4em; white-space: nowrap}
svg {width: 100%}
footer {margin-top: 2em; color: #555; font-size: 13px}
</style>
)";

constexpr auto kColours = std::to_array<std::string_view>(
    {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#555555", "#7a4fc9"});

size_t width_of(std::string_view cell) {
  return static_cast<size_t>(
      std::ranges::count_if(cell, [](char c) { return (c & 0xC0) != 0x80; }));
}

}  // namespace

std::string to_text(const Table& table) {
  std::vector<size_t> widths(table.rows.front().size());
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : table.rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - width_of(row[i]), ' ');
      text += i == 0 ? "" : "  ";
      text += table.is_words(i) ? row[i] + padding : padding + row[i];
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string to_html(const Table& table) {
  std::string html = R"(<div class="scroll"><table>)";
  for (const auto& row : table.rows) {
    const std::string_view tag = &row == &table.rows.front() ? "th" : "td";
    html += "<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<{0}{1}>{2}</{0}>", tag, table.is_words(i) ? R"( class="label")" : "",
                          escape_html(row[i]));
    }
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

std::string page_start(std::string_view title) {
  return fmt::format("{0}<title>{1}</title></head><body>\n<h1>{1}</h1>\n", kHead,
                     escape_html(title));
}

std::string page_end(std::string_view note, uint64_t seed) {
  return fmt::format("<footer>{} rateio {}, seed {}.</footer></body></html>\n", escape_html(note),
                     version(), seed);
}

std::string_view colour_of(size_t series) { return kColours[series % kColours.size()]; }

}  // namespace rateio::load
