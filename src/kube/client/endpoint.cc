#include "kube/client/endpoint.h"

#include <fmt/format.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"

namespace rateio::kube {

Endpoint::Endpoint(Access access, const ClientOptions& options)
    : access_(std::move(access)),
      user_agent_(fmt::format("rateio{}{}/{}", options.component.empty() ? "" : "-",
                              options.component, version())),
      credentials_(access_.user),
      bucket_(options.calls_per_second, options.burst) {}

std::optional<Time> Endpoint::try_turn(Time time) {
  const std::scoped_lock lock(mutex_);
  if (bucket_.ready_at() > time) return bucket_.ready_at();
  bucket_.take(time);
  return std::nullopt;
}

Time Endpoint::book_turn(Time time) {
  const std::scoped_lock lock(mutex_);
  return bucket_.take(time);
}

void Endpoint::note_warning(const std::string& text) {
  std::unique_lock lock(mutex_);
  if (!warnings_.allows(text, now())) return;
  lock.unlock();
  log::warning("the API server warns: {}", text);
}

uint32_t Endpoint::draw_seed() {
  const std::scoped_lock lock(mutex_);
  return seeds_();
}

}  // namespace rateio::kube
