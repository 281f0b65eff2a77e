// Rateio's packer. It learns the mix from the pods so far, and puts each where it adds the least to
// the cards that are expected to go unused.
#pragma once

#include <set>

#include "cluster/forecast.h"
#include "cluster/packer.h"

namespace rateio::cluster {

class LeastWaste : public Packer {
 public:
  explicit LeastWaste(const Fleet& fleet);

  void arrived(const Fleet& fleet, const Ask& ask, Class rank, const Shape& shape) override;
  void placed(const Fleet& fleet) override { changed(fleet, false); }
  void ended(const Fleet& fleet) override { changed(fleet, true); }
  Pick pick(const Fleet& fleet, const Node& node, const Shape& shape,
            std::span<const Option> options) const override;

 private:
  // A node's cards, summed.
  struct Outlook {
    float room = 0;
    float waste = 0;
    // What its usable room is worth to the pods that can go nowhere else.
    float worth = 0;
    int empty = 0;
  };

  // One or more empty cards on one node, with the CPU that pods which take so many bring on
  // average.
  struct Block {
    int cards = 0;
    uint32_t cpu_milli = 0;
    // Its pods' part of the demand.
    double demand = 0;
    float price = 0;
  };

  void changed(const Fleet& fleet, bool is_end);
  void learn(const Fleet& fleet);
  void price_kinds(const Fleet& fleet);
  void price_blocks(const Fleet& fleet);
  void count(Outlook& outlook, const Card& card, int sign) const;
  float loss(const Outlook& outlook, uint32_t free_cpu, uint32_t free_mib) const;

  // The CPU of the nodes that have at least so many cards. Pods with one card are not told apart.
  std::array<std::set<uint32_t>, kMostCardsOnNode + 1> host_sizes_;
  Mix mix_;
  uint64_t arrivals_ = 0;
  uint64_t learnt_at_ = 0;
  size_t changes_ = 0;
  // Ends for each start, of late: 0 while the cluster only fills, and 1 where it is steady.
  float turnover_ = 0;

  std::vector<CardForecast> cards_;
  HostForecast cpu_;
  HostForecast memory_;
  // The part of the demand that can use only some kinds, by those kinds.
  std::map<std::vector<uint16_t>, double> choosy_;
  std::vector<float> kind_prices_;
  std::vector<Block> blocks_;
};

}  // namespace rateio::cluster
