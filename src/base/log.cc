#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include "base/text.h"

namespace rateio::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("rateio", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$: %v");
    return made;
  }();
  return instance;
}

}  // namespace

// PLACEHOLDER
void use_json(bool) {}

void write(Level level, fmt::string_view format, fmt::format_args args) {
  const std::string line = printable(fmt::vformat(format, args));
  switch (level) {
    case Level::kInfo:
      logger().info(line);
      break;
    case Level::kWarning:
      logger().warn(line);
      break;
    case Level::kError:
      logger().error(line);
      break;
  }
}

}  // namespace rateio::log
