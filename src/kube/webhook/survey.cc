#include "kube/webhook/survey.h"

#include <fmt/format.h>

#include <future>

#include "base/clock.h"
#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kSurveyedNodes = "/api/v1/nodes";
// The API server gives a workload's check 3 seconds.
constexpr Duration kFreshReadTimeout = std::chrono::milliseconds(1500);
// With more, a list is costly, and one new node is unlikely to be the first of its kind.
constexpr size_t kMostNodesReadAfresh = 100;

// Without what comes and goes, which makes no pod impossible: an agent that restarts, a cordon, a
// stray process, MIG instances.
NodeObject read_lasting(Field json) {
  NodeObject node = read_node(json);
  node.taints.clear();
  node.wanted.clear();
  node.has_slots = true;
  if (node.inventory) {
    node.inventory->instances.clear();
    for (CardReport& card : node.inventory->cards) card.foreign_mib = card.foreign_slices = 0;
  }
  return node;
}

bool is_same(const NodeObject& a, const NodeObject& b) { return a == b; }

// A tenant's status changes with every pod, and its generation only with its spec.
bool is_same(const TenantObject& a, const TenantObject& b) {
  return a.generation == b.generation && a.created == b.created && a.namespaces == b.namespaces;
}

template <typename T>
std::vector<T> values_in(const std::map<std::string, T, std::less<>>& objects) {
  const auto values = std::views::values(objects);
  return {values.begin(), values.end()};
}

std::future<Reply> begin_reading(Client& client, std::string path, const std::stop_token& stop) {
  std::promise<Reply> promise;
  std::future<Reply> reply = promise.get_future();
  client.send(
      {.path = std::move(path), .timeout = kFreshReadTimeout, .retries = false},
      [promise = std::move(promise)](Reply got) mutable { promise.set_value(std::move(got)); },
      stop);
  return reply;
}

template <typename T>
bool finish_reading(std::future<Reply>& list, Time deadline, T (*read)(Field),
                    std::vector<T>& into) {
  if (list.wait_until(deadline) != std::future_status::ready) return false;
  const Reply reply = list.get();
  into.clear();
  for (const Field item : Field(reply.body)["items"].items()) into.push_back(read(item));
  return reply.succeeded();
}

}  // namespace

template <typename T>
std::jthread Survey::follow(Query query, Seen<T>& seen, T (*read)(Field)) {
  Watcher watcher;
  watcher.list_begun = [this, &seen] {
    const std::scoped_lock lock(mutex_);
    for (const std::string& name : std::views::keys(seen.objects)) seen.unconfirmed.insert(name);
  };
  watcher.list_whole = [this, &seen] {
    const std::scoped_lock lock(mutex_);
    for (const std::string& name : std::exchange(seen.unconfirmed, {})) {
      if (seen.objects.erase(name) > 0) vetting_.reset();
    }
    seen.is_whole = true;
  };
  watcher.put = [this, &seen, read](const Json& json) {
    const T item = read(json);
    const std::scoped_lock lock(mutex_);
    seen.unconfirmed.erase(item.name);
    const auto [known, is_new] = seen.objects.try_emplace(item.name, item);
    if (!is_new && is_same(known->second, item)) return;
    known->second = item;
    vetting_.reset();
  };
  watcher.removed = [this, &seen](const Json& json) {
    const std::scoped_lock lock(mutex_);
    if (seen.objects.erase(Field(json)["metadata"]["name"].string()) > 0) vetting_.reset();
  };
  return client_.watch(std::move(query), std::move(watcher));
}

Survey::Survey(Client& client, const Rules& rules)
    : client_(client),
      rules_(rules),
      node_watch_(follow({std::string(kSurveyedNodes), fmt::format("{}=true", kShareLabel)}, nodes_,
                         read_lasting)),
      tenant_watch_(follow({std::string(kTenantsPath)}, tenants_, read_tenant)) {}

bool Survey::is_whole() const {
  const std::scoped_lock lock(mutex_);
  return nodes_.is_whole && tenants_.is_whole;
}

void Survey::consult(const std::function<void(Vetting&)>& judge) {
  const std::scoped_lock lock(mutex_);
  if (!vetting_) vetting_.emplace(values_in(nodes_.objects), values_in(tenants_.objects), rules_);
  judge(*vetting_);
}

std::optional<Vetting> Survey::read_afresh() {
  std::vector<NodeObject> nodes;
  std::vector<TenantObject> tenants;
  {
    const std::scoped_lock lock(mutex_);
    nodes = values_in(nodes_.objects);
  }
  const Time deadline = now() + kFreshReadTimeout;
  std::stop_source stop;
  std::future<Reply> list = begin_reading(client_, std::string(kTenantsPath), stop.get_token());
  bool is_read = finish_reading(list, deadline, read_tenant, tenants);
  if (is_read && nodes.size() <= kMostNodesReadAfresh) {
    const std::string path = fmt::format("{}?labelSelector={}%3Dtrue", kSurveyedNodes, kShareLabel);
    list = begin_reading(client_, path, stop.get_token());
    is_read = finish_reading(list, deadline, read_lasting, nodes);
  }
  stop.request_stop();
  if (!is_read) return std::nullopt;
  return Vetting(nodes, tenants, rules_);
}

}  // namespace rateio::kube
