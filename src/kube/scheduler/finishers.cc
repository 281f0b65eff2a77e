#include "kube/scheduler/finishers.h"

namespace rateio::kube {

void Finishers::put(const PodObject& pod) {
  remove(pod.id.uid);
  if (pod.owner.empty() || pod.request.gang.empty()) return;
  ++counts_[crews_[pod.id.uid] = {pod.owner, pod.request.gang}];
}

void Finishers::remove(const std::string& uid) {
  const auto known = crews_.extract(uid);
  if (known && --counts_[known.mapped()] == 0) counts_.erase(known.mapped());
}

void Finishers::keep(const Keys& uids) {
  std::erase_if(crews_, [&](const auto& each) { return !uids.contains(each.first); });
  counts_.clear();
  for (const auto& [uid, crew] : crews_) ++counts_[crew];
}

size_t Finishers::beside(const PodObject& pod) const {
  const auto found = counts_.find({pod.owner, pod.request.gang});
  return found == counts_.end() ? 0 : found->second % pod.request.gang_size;
}

}  // namespace rateio::kube
