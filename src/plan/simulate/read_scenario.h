// Puts a scenario together from its files.
#pragma once

#include <filesystem>

#include "plan/simulate/scenario.h"

namespace rateio::plan::simulate {

inline constexpr Bytes kLargestTable = mebibytes(256);

struct Sources {
  std::filesystem::path nodes;
  std::filesystem::path pods;
  std::optional<std::filesystem::path> config;
  // To resize the cluster to.
  std::optional<uint32_t> cards;
  // To deal the pods to, whatever the file says.
  std::optional<uint32_t> tenants;
  std::string tenant_column;
  bool has_times = false;
  uint64_t seed = 1;
};

// It adds to `warnings` even where it then fails.
Result<Scenario> read_scenario(const Sources& sources, std::vector<std::string>& warnings);

}  // namespace rateio::plan::simulate
