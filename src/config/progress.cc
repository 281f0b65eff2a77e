#include "config/progress.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <indicators/details/stream_helper.hpp>
#include <sstream>

#include "base/clock.h"
#include "base/log.h"
#include "config/names.h"

namespace rateio::config {
namespace {

using namespace std::chrono_literals;

// The whole line is then shorter than any log line, which therefore covers it.
constexpr size_t kBarWidth = 20;

// Leaves the cursor at the start of the line, in one write.
void draw(std::string_view text) {
  (void)std::fputs(fmt::format("\r{}\x1B[K\r", text).c_str(), stderr);
}

// Only the bar's writer is used: indicators::ProgressBar calls setlocale() on every frame, which
// would race with the server's threads and change how they read numbers.
std::string bar(double percent) {
  std::ostringstream text;
  indicators::details::BlockProgressScaleWriter(text, kBarWidth).write(static_cast<float>(percent));
  return text.str();
}

}  // namespace

Progress::Progress(std::string name)
    : name_(std::move(name)),
      on_terminal_(isatty(STDERR_FILENO) && environment_variable("TERM") != "dumb"),
      next_(on_terminal_ ? now() : now() + 5s) {}

Progress::~Progress() {
  if (on_terminal_) draw("");
}

void Progress::update(Bytes done, std::optional<Bytes> total) {
  if (now() < next_) return;
  next_ = now() + (on_terminal_ ? 100ms : 5s);
  std::string text = to_string(done);
  if (total && total->count > 0 && done <= *total) {
    const double percent =
        100 * static_cast<double>(done.count) / static_cast<double>(total->count);
    text = fmt::format("{:.0f}% of {}", percent, to_string(*total));
    if (on_terminal_) text = fmt::format("[{}] {}", bar(percent), text);
  }
  if (on_terminal_) {
    draw(text);
  } else {
    log::info("{}: {}", name_, text);
  }
}

}  // namespace rateio::config
