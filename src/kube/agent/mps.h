// One MPS daemon for each card that has MPS pods. The daemons are not the agent's children, and all
// that it knows of them is in their folders, so the next agent takes them over.
#pragma once

#include "kube/agent/cutter.h"

namespace rateio::kube::agent {

// For one thread. The survey must outlive it.
class MpsDaemons {
 public:
  MpsDaemons(Host host, const fs::path& run, const Survey& survey, FetchPods fetch);

  // By card: why its daemon does not answer, or nothing.
  const std::map<std::string, std::string>& problems() const { return problems_; }
  bool serves_one_user(const std::string& card) const;

  // Returns the folder of its pipes, once the daemon has answered and the card admits no other.
  Result<fs::path> ensure(const device::Board& board);

  // Stops the card's daemon if it has one, and gives the card its old compute mode. It fails while
  // the daemon has clients, or the API has a pod that is to be one.
  Result<> release(const device::Board& board);

  // Starts again a daemon that has died, or stops one that no pod needs.
  void tend(const device::Board& board, const Pods& pods);

  // Ends these clients' work on the card, once for each.
  void terminate(const device::Board& board, std::span<const uint32_t> clients);

 private:
  Result<std::string> control(const std::string& card, std::vector<std::string> flags,
                              const std::string& command) const;
  Result<> probe(const std::string& card) const;
  Result<> start(const device::Board& board);

  const Host host_;
  const fs::path folder_;
  const Survey& survey_;
  FetchPods fetch_;
  std::map<std::string, std::string> problems_;
  std::map<std::string, std::set<uint32_t>> terminated_;
};

}  // namespace rateio::kube::agent
