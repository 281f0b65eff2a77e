// Turns what the driver says into what the node shows: its inventory and its labels.
#pragma once

#include "device/cuda/boards.h"
#include "kube/agent/stance.h"
#include "kube/objects/inventory.h"

namespace rateio::kube::agent {

// "NVIDIA A100-SXM4-80GB" is "A100-80GB", and "NVIDIA H100 NVL", which is not known, "H100-NVL".
std::string model_of(std::string_view product);

// With no foreign use. Its memory is 0 where the driver does not give it.
CardReport describe(const device::Board& board);

cluster::Link link_of(device::BoardLink link);

// Whether it is a fault of the program that ran, and says nothing of the card.
bool is_application_xid(uint64_t xid);

// GPU Feature Discovery's, and Rateio's own. `cuda` is as Boards::cuda_version().
TextMap labels_of(const Inventory& inventory, std::span<const device::Board> boards,
                  std::optional<int> cuda);

// The merge patch that gives the node these, or none if it has them. Labels that another wrote stay
// as they are. With no labels, those that the node has stay too; with no inventory, all is taken
// back.
std::optional<Json> patch_for(const OwnNode& node, const std::optional<Inventory>& inventory,
                              const std::optional<TextMap>& labels);

}  // namespace rateio::kube::agent
