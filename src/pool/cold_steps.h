#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "pool/waits.h"

namespace rateio::pool {

// Steps whose model is on no device that they may use. They stand apart from the queues, so that
// they cost their tenant neither its turn nor its promises for the models that are resident.
class ColdSteps {
 public:
  struct Entry {
    Waiting waiting;
    Time since;
  };
  // In the order that they came, and never empty.
  using Group = std::map<uint64_t, Entry>;

  void add(const Waiting& waiting, Time now) {
    groups_[key_of(waiting)].emplace(next_, Entry{waiting, now});
    by_request_.emplace(waiting.request, std::pair(key_of(waiting), next_++));
    bytes_[waiting.tenant].count += waiting.step.bytes.count;
  }

  // Removes the request's steps, and returns them.
  std::vector<Entry> take(RequestId request) {
    std::vector<Entry> taken;
    while (const auto found = by_request_.extract(request)) {
      const auto group = groups_.find(found.mapped().first);
      const Entry& entry =
          taken.emplace_back(group->second.extract(found.mapped().second).mapped());
      bytes_[entry.waiting.tenant].count -= entry.waiting.step.bytes.count;
      if (group->second.empty()) groups_.erase(group);
    }
    return taken;
  }

  // Oldest first. A request with several steps is there as often.
  std::vector<RequestId> requests_of(const Waits::Key& key) const {
    std::vector<RequestId> requests;
    if (const auto group = groups_.find(key); group != groups_.end()) {
      for (const auto& [order, entry] : group->second) requests.push_back(entry.waiting.request);
    }
    return requests;
  }

  const std::map<Waits::Key, Group>& groups() const { return groups_; }

  // Those with the same tenant, model and class.
  size_t count_like(const Waiting& waiting) const {
    const auto group = groups_.find(key_of(waiting));
    return group == groups_.end() ? 0 : group->second.size();
  }

  Bytes bytes_of(TenantId tenant) const {
    const auto found = bytes_.find(tenant);
    return found == bytes_.end() ? Bytes{} : found->second;
  }

 private:
  std::map<Waits::Key, Group> groups_;
  std::multimap<RequestId, std::pair<Waits::Key, uint64_t>> by_request_;
  std::unordered_map<TenantId, Bytes> bytes_;
  uint64_t next_ = 0;
};

}  // namespace rateio::pool
