// The node's cards as the driver last showed them. The driver may come late, and go.
#pragma once

#include <set>

#include "kube/agent/record.h"

namespace rateio::kube::agent {

// For one thread. The record must outlive it.
class Survey {
 public:
  Survey(Host host, Record& record, Duration sm_window, std::set<uint64_t> ignored_xids);

  // What is taken from boards() is good until either of these is called.
  void refresh();
  // Lets go of the driver, and forgets the cards' faults.
  void pause();

  // Both are null while there is no driver, and problem() says why.
  const device::Boards* nvml() const { return nvml_ ? &*nvml_ : nullptr; }
  const Driver* driver() const { return nvml_ ? &driver_ : nullptr; }
  const std::string& problem() const { return problem_; }

  std::span<const device::Board> boards() const { return boards_; }
  const device::Board* find(std::string_view uuid) const;

  // With the driver, the cards and their links.
  Inventory inventory() const;
  // How often each card has had each Xid.
  const std::map<std::pair<std::string, uint64_t>, uint64_t>& xids() const { return xids_; }

 private:
  Result<> read();
  void close();
  void remember(const device::Board& board);
  void note(const device::BoardFault& fault);

  const Host host_;
  Record& record_;
  const Duration sm_window_;
  const std::set<uint64_t> ignored_xids_;

  Driver driver_;
  std::optional<device::Boards> nvml_;
  std::string version_;
  std::string problem_;
  std::vector<device::Board> boards_;
  // Since the driver was opened.
  std::set<std::string> met_;
  std::map<std::pair<std::string, std::string>, cluster::Link> links_;
  std::map<std::pair<std::string, uint64_t>, uint64_t> xids_;
};

}  // namespace rateio::kube::agent
