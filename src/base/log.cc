#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>

#include "base/text.h"

namespace rateio::log {
namespace {

spdlog::logger& text_logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("rateio", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$: %v");
    return made;
  }();
  return instance;
}

// Its messages must be escaped already.
spdlog::logger& json_logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("rateio", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":"%v"})",
                     spdlog::pattern_time_type::utc);
    return made;
  }();
  return instance;
}

// Requires printable text, in which only these two characters mean anything to JSON.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out;
}

std::atomic<bool> writes_json = false;

}  // namespace

void use_json(bool is_json) { writes_json = is_json; }

void write(Level level, fmt::string_view format, fmt::format_args args) {
  const bool is_json = writes_json;
  spdlog::logger& target = is_json ? json_logger() : text_logger();
  std::string line = printable(fmt::vformat(format, args));
  if (is_json) line = escaped(line);
  switch (level) {
    case Level::kInfo:
      target.info(line);
      break;
    case Level::kWarning:
      target.warn(line);
      break;
    case Level::kError:
      target.error(line);
      break;
  }
}

}  // namespace rateio::log
