#pragma once

#include "kube/status/overview.h"

namespace rateio::kube::status {

// Both are only of the subject, where there is one.
std::string to_text(const Overview& overview, bool lists_cards);
std::string to_json(const Overview& overview);

}  // namespace rateio::kube::status
