#include "kube/scheduler/census.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"

namespace rateio::kube {
namespace {

using cluster::Amount;

// Adds it to `use` if the limits allow that on some model that would serve.
bool fits_limits(const Book& book, const cluster::Entry& entry, Amount cards, cluster::Usage& use) {
  const std::vector<cluster::Kind>& kinds = book.site().fleet().kinds();
  const auto takes = [&](size_t kind) {
    if (!entry.shape.cut_for(kind) ||
        use.limit_against(entry.pod.tenant, kinds[kind].model, cards)) {
      return false;
    }
    use.add(entry.pod.tenant, kinds[kind].model, cards);
    return true;
  };
  return std::ranges::any_of(std::views::iota(size_t{0}, kinds.size()), takes);
}

// No card of today's serves it, so only the limits on all cards together are known.
bool fits_whole_limits(const cluster::Usage& use, TenantId tenant, Amount cards) {
  return std::ranges::all_of(use.tenants().path(tenant), [&](TenantId each) {
    const std::optional<Amount> limit = use.tenants().limit(each, std::nullopt);
    return !limit || use.used(each) + cards <= *limit;
  });
}

void count_waiting(const Mirror& mirror, std::vector<TenantFigures>& tenants) {
  const Book& book = *mirror.book();
  cluster::Usage use = book.ledger().planned_use();
  for (const PodKey key : mirror.pending()) {
    const TrackedPod& pod = mirror.pods().at(key);
    const cluster::Entry* entry = book.entry(key);
    const Result<TenantId> tenant = book.roster().tenant_of(pod.object.id.space);
    if (pod.stage == Stage::kAside || !tenant) continue;
    TenantFigures& own = tenants[index_of(*tenant)];
    ++own.waiting_by_class[index_of(entry ? entry->pod.rank
                                          : pod.object.request.rank.value_or(Class::kBatch))];
    for (const TenantId each : use.tenants().path(*tenant)) ++tenants[index_of(each)].waiting;
    if (!entry || entry->state != cluster::State::kWaiting) continue;
    if (!entry->shape.ways.empty()) {
      if (fits_limits(book, *entry, book.charge(key), use)) own.unmet += book.charge(key);
      continue;
    }
    const Amount cards = cluster::kOneCard * entry->shape.cards;
    if (fits_whole_limits(use, *tenant, own.unmet + cards)) own.unmet += cards;
  }
}

// Of the nodes that the pod selects, whatever their taints.
std::string closed_nodes_text(const Mirror& mirror, Constraints constraints) {
  constraints.tolerations = {Toleration()};
  bool selects_any = false;
  for (const auto& [name, node] : mirror.nodes()) {
    if (!constraints.allows(node)) continue;
    selects_any = true;
    if (const std::string why = out_of_use_because(node); !why.empty()) {
      return fmt::format("; node {} takes no pods, because {}", printable(name), printable(why));
    }
  }
  if (selects_any) return "";
  return fmt::format("; no node has the label rateio.dev/share=true{}",
                     mirror.nodes().empty() ? "" : " and meets its node selector and affinity");
}

}  // namespace

std::string out_of_use_because(const NodeObject& node) {
  if (std::string why = node.closed_because(); !why.empty()) return why;
  for (const Taint& taint : node.taints) {
    if (taint.key == "node.kubernetes.io/unschedulable") return "it is cordoned";
    if (taint.key == "node.kubernetes.io/not-ready") return "it is not ready";
    if (taint.key == "node.kubernetes.io/unreachable") return "it is unreachable";
  }
  return "";
}

std::vector<TenantFigures> count_tenants(const Mirror& mirror) {
  const Book& book = *mirror.book();
  const cluster::Tenants& tree = book.ledger().tenants();
  const cluster::Usage& use = book.ledger().held_use();
  const std::vector<std::string>& models = book.site().fleet().models();
  std::vector<TenantFigures> tenants;
  for (size_t i = 0; i < tree.size(); ++i) {
    const auto id = static_cast<TenantId>(i);
    const cluster::TenantSpec& spec = tree.spec(id);
    TenantFigures& tenant = tenants.emplace_back(
        spec.name, spec.parent ? tree.spec(*spec.parent).name : "",
        std::string(book.roster().problem_of(spec.name)), tree.whole_guarantee(id),
        tree.limit(id, std::nullopt), use.used(id), use.borrowed(id));
    for (size_t model = 0; model < models.size() && tree.is_leaf(id); ++model) {
      if (use.used(id, model) > Amount()) tenant.used_by_model[models[model]] = use.used(id, model);
    }
  }
  for (const auto& [key, pod] : mirror.pods()) {
    const cluster::Entry* entry = pod.stage == Stage::kBound ? book.entry(key) : nullptr;
    if (!entry) continue;
    for (const TenantId each : tree.path(entry->pod.tenant)) ++tenants[index_of(each)].running;
  }
  count_waiting(mirror, tenants);
  TenantFigures& stray = tenants.back();
  stray.guarantee = {};
  stray.problem = "has the pods whose tenant is gone or not in force";
  if (stray.running == 0) tenants.pop_back();
  for (const auto& [name, tenant] : mirror.tenants()) {
    if (book.roster().id_of(name)) continue;
    tenants.emplace_back(name, tenant.parent, std::string(book.roster().problem_of(name)));
  }
  return tenants;
}

std::vector<ModelFigures> count_models(const Mirror& mirror) {
  const Book& book = *mirror.book();
  const cluster::Fleet& fleet = book.ledger().held();
  std::vector<ModelFigures> models;
  for (const std::string& name : fleet.models()) models.push_back({name});
  for (const cluster::NodeId id : fleet.ids()) {
    const NodeObject& node = mirror.nodes().at(fleet.spec(id).name);
    const bool is_closed = !out_of_use_because(node).empty();
    std::map<uint16_t, size_t> empty;
    for (size_t i = 0; i < fleet.node(id).cards.size(); ++i) {
      const cluster::Card& card = fleet.node(id).cards[i];
      const uint16_t model = fleet.kinds()[card.kind].model;
      ModelFigures& figures = models[model];
      ++figures.cards;
      if (is_closed || !node.inventory->cards[i].problem.empty()) {
        ++figures.closed;
      } else if (card.is_empty()) {
        ++figures.empty;
        figures.largest_block = std::max(figures.largest_block, ++empty[model]);
      } else {
        figures.scattered += Amount{int64_t{1000} * card.room};
      }
    }
  }
  const cluster::Tenants& tree = book.ledger().tenants();
  for (size_t i = 0; i < tree.size(); ++i) {
    const auto id = static_cast<TenantId>(i);
    for (size_t model = 0; model < models.size() && tree.is_leaf(id); ++model) {
      models[model].allocated += book.ledger().held_use().used(id, model);
    }
  }
  return models;
}

std::string explain(Mirror& mirror, const TrackedPod& pod, Time now) {
  if (pod.object.is_terminating) return "is being deleted";
  if (pod.stage == Stage::kAside) return "waits behind another controller's scheduling gate";
  if (pod.has_place()) return "has room on " + printable(pod.place.node) + ", and is to be bound";
  if (!pod.refusal.empty()) return pod.refusal;
  cluster::Reason reason = mirror.book()->why(pod.key, now);
  if (reason.blocker == cluster::Blocker::kImpossible) {
    reason.text += closed_nodes_text(mirror, pod.object.constraints);
  }
  if (!pod.shunned.empty()) {
    reason.text += fmt::format(
        "; kube-scheduler or an agent has turned it away from {}{}",
        printable(pod.shunned.begin()->first),
        pod.shunned.size() > 1 ? fmt::format(" and {} more", pod.shunned.size() - 1) : "");
  }
  return reason.text;
}

}  // namespace rateio::kube
