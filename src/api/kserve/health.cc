#include "api/kserve/health.h"

#include "api/status.h"
#include "wire/health.pb.h"

namespace rateio::api::kserve {
namespace {

net::HttpResponse news_of(bool is_ready) {
  net::HttpResponse response = Health::check(is_ready);
  response.part = net::HttpResponse::Part::kNotLast;
  return response;
}

}  // namespace

net::HttpResponse Health::check(bool is_ready) {
  using Status = grpc::health::v1::HealthCheckResponse;
  Status status;
  status.set_status(is_ready ? Status::SERVING : Status::NOT_SERVING);
  return grpc_response({Buffer::adopt(status.SerializeAsString())});
}

void Health::watch(bool is_ready, const std::shared_ptr<net::HttpExchange>& exchange) {
  std::unique_lock lock(mutex_);
  const bool has_room = watchers_.size() < kMostWatchers;
  if (has_room) watchers_.emplace(exchange, is_ready);
  lock.unlock();
  exchange->on_disconnect([this, watcher = std::weak_ptr(exchange)] {
    const std::scoped_lock again(mutex_);
    watchers_.erase(watcher.lock());
  });
  exchange->respond(
      has_room ? news_of(is_ready)
               : grpc_error_response(
                     fail(Code::kOverloaded, "the limit of {} calls are watching", kMostWatchers)
                         .error()));
}

void Health::update(bool is_ready, bool is_draining) {
  is_ready = is_ready && !is_draining;
  const std::scoped_lock lock(mutex_);
  for (auto& [exchange, was_ready] : watchers_) {
    if (std::exchange(was_ready, is_ready) != is_ready)
      exchange->respond_later([is_ready] { return news_of(is_ready); });
    if (!is_draining) continue;
    exchange->respond_later(
        [] { return grpc_error_response({Code::kUnavailable, "the server is stopping"}); });
  }
  if (is_draining) watchers_.clear();
}

}  // namespace rateio::api::kserve
