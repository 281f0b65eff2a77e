#include "kube/scheduler/reporter.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::kube {
namespace {

using namespace std::chrono_literals;

// A reason costs up to a few milliseconds, so in a long queue they come more slowly.
constexpr size_t kMostReasonsAtOnce = 8;
constexpr Duration kFirstPause = 2s;
constexpr Duration kLongestPause = 5min;
// The API drops an event after an hour.
constexpr Duration kRepeatAfter = 30min;

// What a tenant's quotas name that no node has, which is most likely a misspelling.
std::string unknown_model_text(const TenantObject& tenant, const cluster::Fleet& fleet) {
  for (const cluster::Quota& quota : tenant.quotas) {
    const auto is_it = [&](const auto& model) { return equal_ignoring_case(model, quota.model); };
    if (quota.model.empty() || std::ranges::any_of(fleet.models(), is_it)) continue;
    return "no node has cards of model " + quote(quota.model) + "; rateio status lists the models";
  }
  return "";
}

Json status_of(const TenantFigures& figures, const TenantObject& tenant,
               const cluster::Fleet& fleet) {
  const bool is_ready = figures.problem.empty();
  const Json ready =
      object({{"type", "Ready"},
              {"status", is_ready ? "True" : "False"},
              {"reason", is_ready ? "InForce" : "Invalid"},
              {"message", is_ready ? unknown_model_text(tenant, fleet) : "it " + figures.problem}});
  return object({{"observedGeneration", tenant.generation},
                 {"guarantee", to_string(figures.guarantee)},
                 {"used", to_string(figures.used)},
                 {"borrowed", to_string(figures.borrowed)},
                 {"running", figures.running},
                 {"waiting", figures.waiting},
                 {"conditions", array({ready})}});
}

}  // namespace

void Reporter::report(Mirror& mirror, Time now, std::vector<Order>& orders) {
  explain_waits(mirror, now, orders);
  if (now < next_statuses_) return;
  next_statuses_ = now + 1s;
  write_statuses(mirror, now, orders);
}

void Reporter::explain_waits(Mirror& mirror, Time now, std::vector<Order>& orders) {
  std::erase_if(told_, [&](const auto& told) { return !mirror.pending().contains(told.first); });
  std::vector<std::pair<Time, PodKey>> due;
  for (const PodKey key : mirror.pending()) {
    if (mirror.find(key)->stage != Stage::kWaiting) continue;
    if (const Time at = told_[key].due; at <= now) due.emplace_back(at, key);
  }
  const auto last = due.begin() + static_cast<ptrdiff_t>(std::min(due.size(), kMostReasonsAtOnce));
  std::ranges::partial_sort(due, last);
  for (const auto& [at, key] : std::span(due.begin(), last)) {
    const TrackedPod& pod = *mirror.find(key);
    Told& told = told_[key];
    told.pause = std::clamp(2 * told.pause, kFirstPause, kLongestPause);
    told.due = now + told.pause;
    std::string text = explain(mirror, pod, now);
    if (text == told.text && now < told.at + kRepeatAfter) continue;
    told.text = std::move(text);
    told.at = now;
    orders.emplace_back(Note{pod.object.id, !pod.refusal.empty(), "Waiting", told.text});
  }
}

void Reporter::write_statuses(const Mirror& mirror, Time now, std::vector<Order>& orders) {
  std::erase_if(statuses_,
                [&](const auto& each) { return !mirror.tenants().contains(each.first); });
  for (const TenantFigures& figures : count_tenants(mirror)) {
    const auto tenant = mirror.tenants().find(figures.name);
    if (tenant == mirror.tenants().end()) continue;
    Json status = status_of(figures, tenant->second, mirror.book()->site().fleet());
    Written& written = statuses_[figures.name];
    if (now < written.after || status == written.status) continue;
    written = {status, kNever};
    orders.emplace_back(TenantStatus{figures.name, std::move(status)});
  }
}

void Reporter::wrote_status(const std::string& tenant, bool succeeded, Time now) {
  const auto written = statuses_.find(tenant);
  if (written == statuses_.end()) return;
  written->second.after = succeeded ? now : now + 5s;
  if (!succeeded) written->second.status = {};
}

}  // namespace rateio::kube
