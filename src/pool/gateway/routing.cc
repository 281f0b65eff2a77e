// Which server a request goes to, and whether it goes to another afterwards.
#include <numeric>

#include "pool/gateway/gateway.h"

namespace rateio::pool::gateway {
namespace {

// A model that has had a queue for this long is worth loading on one more server.
constexpr Duration kWorthALoad = std::chrono::milliseconds(500);
constexpr uint32_t kMostTries = 4;

}  // namespace

bool Gateway::has_room(const Server& server, const Request& request) const {
  const Limit& limit = server.limit;
  if (limit.in_flight() >= limit.most()) return false;
  uint32_t ahead = limit.in_flight();
  if (terms_.sites[index_of(server.site)].knows_classes) {
    ahead = std::reduce(server.by_class.begin(),
                        server.by_class.begin() + index_of(request.entry.work_class) + 1);
  }
  // A tenant that has nothing there need not wait for another's long request to end.
  const bool is_guest = request.entry.work_class == Class::kOnline && request.tries == 0 &&
                        !server.by_tenant.contains(request.entry.tenant);
  return ahead < limit.value() + (is_guest ? 1 + limit.value() / 4 : 0);
}

bool Gateway::has_other_choice(const Request& request, Health best) const {
  return std::ranges::any_of(models_[index_of(request.entry.model)].servers, [&](ServerId id) {
    return health(id, request.entry.model) >= std::clamp(best, Health::kSilent, Health::kCold) &&
           !std::ranges::contains(request.turned_away_by, id);
  });
}

std::optional<ServerId> Gateway::choose(const Request& request) {
  const Time spent_until = quotas_[index_of(request.entry.tenant)].spent_until();
  if (!request.arrival.is_free && spent_until > now_) {
    next_wake_ = std::min(next_wake_, spent_until);
    return std::nullopt;
  }
  const Model& model = models_[index_of(request.entry.model)];
  const Health best = health(request.entry.model);
  const bool moves_on = !request.turned_away_by.empty() && has_other_choice(request, best);
  const Time spills_at = moves_on ? now_ : model.waiting_since + kWorthALoad;
  std::optional<ServerId> chosen;
  std::tuple<bool, Duration, uint64_t> least;
  for (const ServerId id : model.servers) {
    const Server& server = servers_.at(id);
    const Health own = health(id, request.entry.model);
    if (own < std::clamp(best, Health::kSilent, Health::kCold) || !has_room(server, request) ||
        (moves_on && std::ranges::contains(request.turned_away_by, id))) {
      continue;
    }
    if (own < best && now_ < spills_at) {
      next_wake_ = std::min(next_wake_, spills_at);
      continue;
    }
    const std::tuple rank(own < best, server.work, server.last_send);
    if (chosen && least <= rank) continue;
    chosen = id;
    least = rank;
  }
  return chosen;
}

void Gateway::dispatch(FairQueue& queue) {
  ServerId chosen{};
  // The queue takes the last one that could go.
  const auto can_go = [&](const FairQueue::Entry& entry) {
    const std::optional<ServerId> server = choose(requests_.at(entry.request));
    chosen = server.value_or(chosen);
    return server.has_value();
  };
  while (const auto entry = queue.empty() ? std::nullopt : queue.take(can_go)) {
    Request& request = requests_.at(entry->request);
    // Tokens are known only afterwards, so those ahead of it may have used them up.
    const bool needs_tokens = request.arrival.uses_tokens && !request.arrival.is_free;
    const Quota& quota = quotas_[index_of(entry->tenant)];
    if (const auto over = needs_tokens ? quota.token_refusal(1, now_) : std::nullopt) {
      queue.charge(*entry, -entry->cost);
      queue.add(*entry);
      answer(entry->request, over->outcome, over->retry_after);
      continue;
    }
    note_dequeued(request);
    start_visit(request, chosen);
  }
}

bool Gateway::may_try_again(Request& request, ServerId id, Return how) {
  if (how == Return::kAnswered || how == Return::kFailed) return false;
  Server& server = servers_.at(id);
  // Its last server may have gone down while it was there.
  if (health(request.entry.model) == Health::kDown) must_review_ = true;
  if (how == Return::kUnreachable) {
    // That costs no try, since the server gets no more until a check has passed.
    for (auto& [model, health] : server.health) health = Health::kDown;
    return must_review_ = true;
  }
  if (++request.tries >= kMostTries) return false;
  if (how == Return::kUnread) return true;
  request.turned_away_by.push_back(id);
  // One that schedules by class sheds for one tenant's flood or one model's SLO, not for all.
  const bool will_wait =
      !terms_.sites[index_of(server.site)].knows_classes && server.limit.note_refused(now_);
  return will_wait || has_other_choice(request, health(request.entry.model));
}

}  // namespace rateio::pool::gateway
