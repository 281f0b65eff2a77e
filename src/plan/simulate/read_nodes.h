#pragma once

#include <filesystem>

#include "cluster/fleet.h"

namespace rateio::plan::simulate {

struct NodeList {
  std::vector<cluster::NodeSpec> nodes;
  // Models whose memory is not known. They stand in with a size that suits parts of a card.
  std::vector<std::string> unsized;
  std::vector<std::string> warnings;
};

// A topology's path starts at `folder`.
Result<NodeList> parse_nodes(std::string_view text, const std::string& file,
                             const std::filesystem::path& folder);

}  // namespace rateio::plan::simulate
