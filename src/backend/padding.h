// Bringing requests of different lengths to one length, and their answers back to their own.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace rateio::backend {

// How one model is padded. A request has one length, which every listed axis shares.
struct Padding {
  struct Rule {
    // Within the tensor's rank, and never 0. Empty for a tensor that is left as it is.
    std::vector<uint32_t> axes;
    // For an input, one element as it is stored.
    std::string fill;
    // It tells the model which positions are padding.
    bool is_mask = false;
  };

  // One for each of the model's tensors, in its order.
  std::vector<Rule> inputs;
  std::vector<Rule> outputs;
  // Padding goes before a request's own elements.
  bool left = false;
};

// Nothing for a request that must not be padded: its padded inputs are empty or differ in length,
// or a row is wholly masked, in which case attention spreads over the padding too.
std::optional<int64_t> length_of(const Padding& padding, std::span<const Tensor> inputs);

Shape with_length(Shape shape, std::span<const uint32_t> axes, int64_t length);

// Appends the elements of `tensor` to `out`, padded or trimmed to `length` along the rule's axes.
void append_resized(std::string& out, const Tensor& tensor, const Padding::Rule& rule,
                    int64_t length, bool left);

}  // namespace rateio::backend
