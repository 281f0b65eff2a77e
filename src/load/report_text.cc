#include <fmt/format.h>

#include "load/report.h"
#include "load/tables.h"

namespace rateio::load {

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
