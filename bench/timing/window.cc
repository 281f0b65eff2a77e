#include "timing/window.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/check.h"

namespace rateio::bench {

Window::Window(Time warm_until, Duration length, size_t lap)
    : warm_until_(warm_until), length_(length), lap_(lap) {
  RATEIO_CHECK(lap > 0 && length > Duration::zero());
}

void Window::record(Time sent, Time answered) {
  if (closed_) return;
  if (!opened_) {
    if (++warm_answers_ >= lap_ && answered >= warm_until_) opened_ = answered;
    return;
  }
  latencies_.push_back(answered - sent);
  if (answered - *opened_ >= length_ && latencies_.size() % lap_ == 0) {
    closed_ = answered;
    std::ranges::sort(latencies_);
  }
}

Duration Window::elapsed() const {
  RATEIO_CHECK(closed());
  return *closed_ - *opened_;
}

double Window::rate() const { return static_cast<double>(answers()) / to_seconds(elapsed()); }

Duration Window::latency(double part) const {
  RATEIO_CHECK(closed() && part > 0 && part <= 1);
  const auto rank = static_cast<size_t>(std::ceil(part * static_cast<double>(answers())));
  return latencies_[rank - 1];
}

std::string Window::json_members() const {
  return fmt::format(R"("answers": {}, "seconds": {}, "rate": {:.3f}, "p50": {}, "p99": {})",
                     answers(), to_seconds(elapsed()), rate(), to_seconds(latency(0.5)),
                     to_seconds(latency(0.99)));
}

Duration from_seconds(double seconds) { return scaled(std::chrono::seconds(1), seconds); }

}  // namespace rateio::bench
