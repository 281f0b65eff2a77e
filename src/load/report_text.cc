#include <fmt/format.h>

#include <algorithm>

#include "load/report.h"
#include "load/tables.h"

namespace rateio::load {
namespace {

size_t width_of(std::string_view cell) {
  return static_cast<size_t>(
      std::ranges::count_if(cell, [](char c) { return (c & 0xC0) != 0x80; }));
}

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
      text += i < table.labels ? row[i] + padding : padding + row[i];
    }
    text += '\n';
  }
  return text;
}

}  // namespace

std::string to_text(const Report& report) {
  std::string text;
  for (const Table& table : tables_of(report)) text += (text.empty() ? "" : "\n") + to_text(table);
  for (size_t i = 0; i < report.runs.size(); ++i) {
    const RunResult& run = report.runs[i];
    text +=
        fmt::format("\n{}{}, for {}\n", server_prefix(report, i), run.url, to_string(run.duration));
    const Notes notes = notes_on(run);
    for (const std::string& fact : notes.facts) text += "  " + fact + "\n";
    for (const std::string& warning : notes.warnings) text += "  WARNING: " + warning + "\n";
    for (const std::string& failure : notes.failures) text += "  FAILED: " + failure + "\n";
  }
  for (const std::string& line : conclusions(report)) text += "\n" + line;
  return text + "\n";
}

}  // namespace rateio::load
