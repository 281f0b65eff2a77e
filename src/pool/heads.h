#pragma once

#include <set>
#include <span>
#include <vector>

#include "pool/waiting.h"

namespace rateio::pool {

// For a backlog with many kinds of step: the first urgent and the first background step of each
// kind, in order, on each device that holds its model. A search for a device's next step then
// passes over neither the steps behind those nor the models that are elsewhere.
class Heads {
 public:
  void add(const Rank& rank, std::span<const DeviceId> devices) {
    for (const DeviceId device : devices) {
      if (index_of(device) >= by_device_.size()) by_device_.resize(index_of(device) + 1);
      by_device_[index_of(device)].insert(rank);
    }
  }
  void remove(const Rank& rank, std::span<const DeviceId> devices) {
    for (const DeviceId device : devices) by_device_[index_of(device)].erase(rank);
  }

  const std::set<Rank>& on(DeviceId device) const {
    static const std::set<Rank> kNone;
    return index_of(device) < by_device_.size() ? by_device_[index_of(device)] : kNone;
  }

 private:
  std::vector<std::set<Rank>> by_device_;
};

}  // namespace rateio::pool
