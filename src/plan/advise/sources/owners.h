// What kube-state-metrics knows of pods: what made them, and what they request.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "plan/advise/history.h"

namespace rateio::plan::advise::sources {

class Owners {
 public:
  struct Owner {
    std::string kind;
    std::string name;
  };

  void set_owner(const std::string& space, const Owner& owned, Owner owner);
  // `resource` is "cpu", in cores, or "memory", in bytes. Others are ignored.
  void set_request(const Holder& holder, std::string_view resource, double amount);

  // Fills in the requests and the topmost owner, such as a ReplicaSet's Deployment.
  void describe(Holder& holder) const;

 private:
  using Key = std::tuple<std::string, std::string, std::string>;

  // By namespace, kind and name.
  std::map<Key, Owner> owners_;
  // By namespace, pod and container.
  std::map<Key, uint32_t> cpu_milli_;
  std::map<Key, Bytes> memory_;
};

}  // namespace rateio::plan::advise::sources
