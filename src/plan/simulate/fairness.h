// What each tenant would get if cards could be divided at will, and how near the tenants came.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cluster/tenants.h"

namespace rateio::plan::simulate {

// Divides `cards` among the tenants: first their guarantees, then the rest by weight, and to none
// more than it has `asked` or than its limit. Both lists are by tenant, and a parent asks nothing.
std::vector<double> entitlements(const cluster::Tenants& tenants, std::span<const double> asked,
                                 double cards);

// Jain's index: 1 where all are equal, and 1/n where one has all. None for fewer than two.
std::optional<double> jain_index(std::span<const double> values);

}  // namespace rateio::plan::simulate
