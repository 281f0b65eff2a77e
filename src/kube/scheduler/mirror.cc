#include "kube/scheduler/mirror.h"

#include <algorithm>

#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

template <typename T>
std::vector<const T*> values_in(const std::map<std::string, T>& objects) {
  std::vector<const T*> found;
  found.reserve(objects.size());
  for (const auto& [name, each] : objects) found.push_back(&each);
  return found;
}

}  // namespace

void Mirror::outdate() {
  book_.reset();
  has_changed_ = true;
}

void Mirror::put_node(NodeObject node) {
  const auto [known, added] = nodes_.try_emplace(node.name);
  if (known->second == node) return;
  if (added || !has_same_shape(known->second, node)) outdate();
  known->second = std::move(node);
  count_foreign(known->first);
}

void Mirror::remove_node(const std::string& name) {
  if (nodes_.erase(name) > 0) outdate();
}

void Mirror::put_tenant(TenantObject tenant) {
  const auto [known, added] = tenants_.try_emplace(tenant.name);
  if (known->second == tenant) return;
  known->second = std::move(tenant);
  outdate();
}

void Mirror::remove_tenant(const std::string& name) {
  if (tenants_.erase(name) > 0) outdate();
}

void Mirror::put_stranger(const PodObject& pod) {
  if (!pod.node.empty()) set_stranger(pod.id.uid, pod.node, {pod.host});
}

void Mirror::set_stranger(const std::string& uid, const std::string& node, Stranger stranger) {
  const auto [known, added] = strangers_[node].try_emplace(uid);
  if (!added && known->second.host == stranger.host) return;
  known->second = std::move(stranger);
  stranger_nodes_[uid] = node;
  count_foreign(node);
}

void Mirror::remove_stranger(const std::string& uid) {
  const auto known = stranger_nodes_.extract(uid);
  if (!known) return;
  const std::string& node = known.mapped();
  strangers_[node].erase(uid);
  if (strangers_[node].empty()) strangers_.erase(node);
  count_foreign(node);
}

void Mirror::count_foreign(const std::string& node) {
  const std::optional<cluster::NodeId> id = book_ ? book_->site().id_of(node) : std::nullopt;
  if (!id) return;
  uint64_t cpu_milli = 0;
  HostNeeds sum;
  std::set<std::string_view> closed;
  if (const auto found = strangers_.find(node); found != strangers_.end()) {
    for (const auto& [uid, stranger] : found->second) {
      cpu_milli += stranger.host.cpu_milli;
      sum.bytes += stranger.host.bytes;
      closed.insert(stranger.cards.begin(), stranger.cards.end());
    }
  }
  cluster::Foreign foreign{static_cast<uint32_t>(std::min<uint64_t>(cpu_milli, INT32_MAX)),
                           sum.mib()};
  for (const CardReport& card : nodes_.at(node).inventory->cards) {
    const bool is_closed = !card.problem.empty() || closed.contains(card.uuid);
    foreign.cards.emplace_back(is_closed ? card.mib : card.foreign_mib,
                               is_closed ? UINT8_MAX : card.foreign_slices);
  }
  book_->set_foreign(*id, foreign);
  has_changed_ = true;
}

TrackedPod& Mirror::add(PodObject pod, Time since) {
  const PodKey key{next_key_++};
  TrackedPod& added = pods_[key] = {.key = key, .object = std::move(pod), .since = since};
  keys_[added.object.id.uid] = key;
  pending_.insert(key);
  return added;
}

void Mirror::erase(TrackedPod& pod, Time now) {
  pod.stage = Stage::kAside;
  rebook(pod, now);
  keys_.erase(pod.object.id.uid);
  pending_.erase(pod.key);
  pods_.erase(PodKey(pod.key));
}

TrackedPod* Mirror::find(const std::string& uid) {
  const auto found = keys_.find(uid);
  return found == keys_.end() ? nullptr : find(found->second);
}

TrackedPod* Mirror::find(PodKey key) {
  const auto found = pods_.find(key);
  return found == pods_.end() ? nullptr : &found->second;
}

std::vector<std::string> Mirror::uids() const {
  std::vector<std::string> all;
  all.reserve(pods_.size() + stranger_nodes_.size());
  for (const auto& [key, pod] : pods_) all.push_back(pod.object.id.uid);
  for (const auto& [uid, node] : stranger_nodes_) {
    if (!keys_.contains(uid)) all.push_back(uid);
  }
  return all;
}

std::vector<TrackedPod*> Mirror::gang_of(TrackedPod& pod) {
  const auto gang = gangs_.find(pod.gang());
  if (gang == gangs_.end() || !gang->second.contains(pod.key)) return {&pod};
  std::vector<TrackedPod*> members;
  for (const PodKey key : gang->second) members.push_back(find(key));
  return members;
}

void Mirror::rebook(TrackedPod& pod, Time now) {
  has_changed_ = true;
  meter_.stop(pod.key, now);
  remove_stranger(pod.object.id.uid);
  if (book_) book_->end(pod.key);
  enter(pod, now);
  // Something that runs takes its cards from whatever is only reserved.
  if (book_ && pod.has_place() && !pod.place.cards.empty() && !book_->entry(pod.key) &&
      book_->site().id_of(pod.place.node)) {
    outdate();
  }
}

void Mirror::enter(TrackedPod& pod, Time now) {
  if (book_ && pod.stage == Stage::kWaiting) submit(pod);
  if (book_ && pod.has_place() && !book_->adopt(pod.key, pod.object, pod.place, pod.started) &&
      pod.stage != Stage::kReserved) {
    Stranger stranger{pod.object.host};
    for (const ContainerCards& container : pod.place.cards) {
      for (const Grant& grant : container.grants) stranger.cards.push_back(grant.uuid);
    }
    set_stranger(pod.object.id.uid, pod.place.node, std::move(stranger));
  }
  note_progress(pod, now);
}

void Mirror::submit(TrackedPod& pod) {
  pod.refusal = pod.object.malformed.empty() ? pod.rejection : pod.object.malformed;
  if (!pod.refusal.empty()) return;
  NodeList nodes = book_->nodes_for(pod.object.constraints);
  if (!pod.shunned.empty()) {
    const Site& site = book_->site();
    std::vector<cluster::NodeId> left;
    for (const cluster::NodeId id : nodes ? std::span(*nodes) : site.fleet().ids()) {
      if (!pod.shunned.contains(site.node(id).name)) left.push_back(id);
    }
    nodes = std::make_shared<decltype(left)>(std::move(left));
  }
  const Result<> taken = book_->submit(pod.key, pod.object, pod.since, nodes, pod.is_straggler);
  if (!taken) pod.refusal = taken.error().message;
}

void Mirror::note_progress(TrackedPod& pod, Time now) {
  const bool is_leaving = pod.is_being_evicted || pod.object.is_terminating;
  if (const std::string gang = pod.gang(); !gang.empty()) {
    std::set<PodKey>& members = gangs_[gang];
    members.erase(pod.key);
    if (pod.stage != Stage::kAside && !is_leaving && !pod.is_straggler) members.insert(pod.key);
    if (members.empty()) gangs_.erase(gang);
  }
  if (pod.stage == Stage::kBound) pending_.erase(pod.key);
  const cluster::Entry* entry = book_ && pod.has_place() ? book_->entry(pod.key) : nullptr;
  if (!entry) return;
  if (is_leaving && entry->state == cluster::State::kRunning) {
    book_->leave(pod.key);
    has_changed_ = true;
  }
  if (pod.stage != Stage::kBound) return;
  meter_.stop(pod.key, now);
  const auto pool = pod.object.labels.find(kPoolLabel);
  for (const Charge& charge : book_->charges(pod.key)) {
    meter_.start(pod.key,
                 {book_->ledger().tenants().spec(entry->pod.tenant).name, pod.object.id.space,
                  std::string(charge.model), entry->pod.rank,
                  pool == pod.object.labels.end() ? "" : pool->second},
                 charge.cards, now);
  }
}

std::vector<PodKey> Mirror::rebuild(Time now) {
  outdate();
  meter_.stop_all(now);
  std::vector<TrackedPod*> order;
  for (auto& [key, pod] : pods_) {
    remove_stranger(pod.object.id.uid);
    order.push_back(&pod);
  }
  // What is surest of its place comes first.
  std::ranges::stable_sort(order, {}, [](const TrackedPod* pod) {
    return std::pair(-static_cast<int>(pod->stage), pod->since);
  });
  book_ = std::make_unique<Book>(values_in(nodes_), values_in(tenants_), rules_);
  std::vector<PodKey> homeless;
  for (TrackedPod* pod : order) {
    enter(*pod, now);
    if (pod->stage == Stage::kReserved && !book_->entry(pod->key)) homeless.push_back(pod->key);
  }
  for (const auto& [name, node] : nodes_) count_foreign(name);
  return homeless;
}

bool Mirror::has_host_room(cluster::NodeId node, HostNeeds needs) const {
  const cluster::Node& held = book_->ledger().held().node(node);
  return held.free_cpu >= needs.cpu_milli && held.free_mib >= needs.mib();
}

}  // namespace rateio::kube
