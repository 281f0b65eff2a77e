// The pods of gangs that have succeeded, and whose controllers will not make them again.
#pragma once

#include "kube/scheduler/mirror.h"

namespace rateio::kube {

class Finishers {
 public:
  // What the watch of such pods shows. After a list, what it lacked is gone.
  void put(const PodObject& pod);
  void remove(const std::string& uid);
  void keep(const Keys& uids);

  // Those of the pod's gang and controller. A controller may run one whole gang after another, and
  // those do not count.
  size_t beside(const PodObject& pod) const;

 private:
  // A controller's UID and a gang's name, which an earlier Job may have had too.
  using Crew = std::pair<std::string, std::string>;

  std::unordered_map<std::string, Crew> crews_;
  std::map<Crew, size_t> counts_;
};

}  // namespace rateio::kube
