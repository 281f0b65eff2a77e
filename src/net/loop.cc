// What happens to a request between its connection and its handler, over either protocol.
#include <fmt/format.h>

#include "base/clock.h"
#include "net/connection.h"

namespace rateio::net {
namespace {

// What a connection may hold uncounted, so that a probe or a first request always has room.
constexpr size_t kFreeBuffers = size_t{16} << 10;

// In bytes of JSON, of which a thread reads a few hundred a microsecond. A request with more than
// the first goes to the workroom. So does one with more than the second, in a burst past the third.
constexpr size_t kHeavyWork = size_t{256} << 10;
constexpr size_t kSlightWork = size_t{16} << 10;
constexpr size_t kMostWorkInABurst = size_t{1} << 20;

// By the format.
constexpr size_t kMostInflation = 1032;

HttpProblem overloaded(std::string message) {
  return {.status = 503, .message = std::move(message), .invites_retry = true};
}

void handle_now(HttpHandler& handler, HttpRequest request, Bytes max_body,
                const std::shared_ptr<HttpExchange>& exchange) {
  try {
    if (const auto inflated = inflate_body(request, max_body); !inflated) {
      exchange->respond(handler.explain(inflated.error()));
      return;
    }
    handler.handle(std::move(request), exchange);
  } catch (const std::bad_alloc&) {
    exchange->respond(handler.explain(out_of_memory()));
  }
}

// Carries a disconnect to a handler on another thread, which may not have asked for it yet.
class Departure {
 public:
  void happen() {
    std::unique_lock lock(mutex_);
    has_happened_ = true;
    if (is_handling_) return;
    auto callback = std::exchange(callback_, nullptr);
    lock.unlock();
    if (callback) callback();
  }

  bool has_happened() const { return has_happened_; }

  // These two are for the handler's thread, in this order.
  void tell(std::move_only_function<void()> callback) { callback_ = std::move(callback); }
  void end_handling() {
    {
      const std::scoped_lock lock(mutex_);
      is_handling_ = false;
    }
    if (has_happened_) happen();
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> has_happened_ = false;
  bool is_handling_ = true;
  std::move_only_function<void()> callback_;
};

// The exchange that a handler sees in the workroom.
struct Aside final : HttpExchange {
  void respond(HttpResponse response) override {
    inner->respond_later([made = std::move(response)]() mutable { return std::move(made); });
  }

  void respond_later(std::move_only_function<HttpResponse()> make) override {
    inner->respond_later(std::move(make));
  }

  void respond_at_length(size_t size, std::move_only_function<HttpResponse()> make) override {
    inner->respond_at_length(size, std::move(make));
  }

  void on_disconnect(std::move_only_function<void()> callback) override {
    if (const auto own = departure.lock()) own->tell(std::move(callback));
  }

  std::shared_ptr<HttpExchange> inner;
  // Weak, since the callback may own this exchange.
  std::weak_ptr<Departure> departure;
};

}  // namespace

std::optional<HttpProblem> Loop::recognise(Guest& guest, const HttpRequest& head) const {
  if (guest.party != Party::kStranger) return std::nullopt;
  const Party party = handler.identify(head);
  if (party == Party::kStranger) return std::nullopt;
  if (auto why = guest.place.claim(party)) return overloaded(*std::move(why));
  guest.party = party;
  guest.buffers.reset();
  return std::nullopt;
}

std::optional<HttpProblem> Loop::hold(Guest& guest, size_t size) const {
  if (size <= kFreeBuffers) size = 0;
  if (!guest.buffers && size == 0) return std::nullopt;
  if (!guest.buffers) guest.buffers = options.commons->buffers.lease(guest.party);
  if (guest.buffers->resize(size)) return std::nullopt;
  return overloaded(fmt::format(
      "{} hold the limit of {} in unfinished requests and unread answers{}",
      guest.party == Party::kStranger ? "clients with no valid key" : "this tenant's connections",
      to_string(guest.buffers->limit()),
      guest.party == Party::kStranger ? "" : " (twice limits.queued_size)"));
}

HttpScreen Loop::screen() const {
  return [this](HttpRequest& head, size_t size) -> std::optional<HttpProblem> {
    if (auto problem = handler.screen(head)) return problem;
    head.room = options.commons->bodies.lease(handler.identify(head));
    if (head.room->resize(size)) return std::nullopt;
    return no_room_in(*head.room);
  };
}

HttpResponse Loop::explain(const HttpProblem& problem) const {
  HttpResponse response = handler.explain(problem);
  if (problem.invites_retry && !options.grpc) response.add_header("Retry-After", "1");
  return response;
}

void Loop::respond(HttpExchange& exchange, std::move_only_function<HttpResponse()>& make) const {
  try {
    exchange.respond(make());
  } catch (const std::bad_alloc&) {
    exchange.respond(explain(out_of_memory()));
  }
}

void Loop::handle(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) {
  request.arrived = now();
  const size_t work = request.body.size() > kSlightWork ? handler.work_in(request) : 0;
  const bool is_heavy = !request.coding.empty() || work > kHeavyWork ||
                        (work > kSlightWork && burst_work_ > kMostWorkInABurst);
  if (is_heavy && options.has_workroom) {
    handle_aside(std::move(request), exchange);
    return;
  }
  burst_work_ += work;
  handle_now(handler, std::move(request), options.max_body, exchange);
  if (std::exchange(burst_pending_, true)) return;
  // Posted work queues behind the reads that are already complete.
  boost::asio::post(context, [this] {
    burst_pending_ = false;
    burst_work_ = 0;
    handler.after_burst();
  });
}

void Loop::handle_aside(HttpRequest request, const std::shared_ptr<HttpExchange>& exchange) {
  const std::string target = request.target;
  const auto refuse = [&](HttpProblem problem) {
    problem.target = target;
    exchange->respond(explain(problem));
  };
  Workroom::Job job{.party = handler.identify(request),
                    .weight = request.body.size(),
                    .is_packed = !request.coding.empty()};
  if (!request.room) {
    request.room = options.commons->bodies.lease(job.party);
    if (!request.room->resize(job.weight)) {
      refuse(no_room_in(*request.room));
      return;
    }
  }
  if (job.is_packed) job.weight = std::min(job.weight * kMostInflation, options.max_body.count);

  const auto departure = std::make_shared<Departure>();
  exchange->on_disconnect([departure] { departure->happen(); });
  const auto aside = std::make_shared<Aside>();
  aside->inner = exchange;
  aside->departure = departure;
  job.run = [this, request = std::move(request), aside, departure]() mutable {
    if (departure->has_happened()) return;
    handle_now(handler, std::move(request), options.max_body, aside);
    departure->end_handling();
    handler.after_burst();
  };
  if (workroom.post(std::move(job))) return;
  refuse(overloaded(
      fmt::format("this tenant has the limit of {} compressed bodies waiting to be inflated",
                  Workroom::kMostPacked)));
}

void Loop::close(Guest& guest) {
  guest.link.close();
  guest.place.leave();
  guest.buffers.reset();
  connections.erase(guest.place.id());
}

void Loop::evict(uint64_t id, std::string why) {
  // Not by the inbox, or it could overtake the posting of that connection.
  boost::asio::post(context, [this, id, problem = overloaded(std::move(why))] {
    const auto found = connections.find(id);
    if (found != connections.end()) std::shared_ptr(found->second)->evict(problem);
  });
}

}  // namespace rateio::net
