// The part of placing that is a matter of judgement: which of the places that fit is the best.
#pragma once

#include <span>

#include "cluster/shape.h"

namespace rateio::cluster {

// Cards of one node that a pod fits. A pod with no cards has one option, with no cut.
struct Option {
  CardSet cards = 0;
  const Cut* cut = nullptr;
};

struct Pick {
  size_t option = 0;
  // Comparable between nodes. The least wins, and of equals the first.
  double cost = 0;
};

class Packer {
 public:
  virtual ~Packer() = default;

  // Each pod as it arrives, takes its place and ends. Trials tell it nothing.
  virtual void arrived(const Fleet& /*fleet*/, const Ask& /*ask*/, Class /*rank*/,
                       const Shape& /*shape*/) {}
  virtual void placed(const Fleet& /*fleet*/) {}
  virtual void ended(const Fleet& /*fleet*/) {}

  // `options` is not empty.
  virtual Pick pick(const Fleet& fleet, const Node& node, const Shape& shape,
                    std::span<const Option> options) const = 0;
};

}  // namespace rateio::cluster
