#include "cluster/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"

namespace rateio::cluster {

std::string to_string(Amount amount) {
  return fmt::format("{:.12g}", std::round(amount.cards() * 1000) / 1000);
}

std::string_view to_string(Isolation isolation) {
  constexpr auto kNames = std::to_array<std::string_view>({"time-slice", "mps", "mig", "whole"});
  return kNames[index_of(isolation)];
}

std::optional<Isolation> parse_isolation(std::string_view name) {
  std::string word = lower(name);
  std::erase_if(word, [](char c) { return c == '-' || c == '_' || c == ' '; });
  if (word == "timeslice" || word == "timeslicing") return Isolation::kTimeSlice;
  for (const Isolation isolation : {Isolation::kMps, Isolation::kMig, Isolation::kWhole}) {
    if (word == to_string(isolation)) return isolation;
  }
  return std::nullopt;
}

Result<> check(const Ask& ask) {
  const bool has_size = ask.card_mib > 0 || ask.memory_milli > 0 || ask.compute_milli > 0;
  if (ask.cards > kMostCardsOnNode) {
    return fail(Code::kInvalid, "asks for {} cards, and the limit is {}; make it a gang of pods",
                ask.cards, kMostCardsOnNode);
  }
  if (ask.cards == 0 && (has_size || !ask.profile.empty())) {
    return fail(Code::kInvalid, "asks for a part of each card, but for no cards");
  }
  if (std::max(ask.memory_milli, ask.compute_milli) > kWholeCard) {
    return fail(Code::kInvalid, "asks for more than all of a card; ask for more cards instead");
  }
  if (ask.card_mib > 0 && ask.memory_milli > 0) {
    return fail(Code::kInvalid, "gives its card memory both as a size and as a part");
  }
  if (!ask.profile.empty() && has_size) {
    return fail(Code::kInvalid, "gives both a MIG profile and a size; leave one out");
  }
  if (!ask.profile.empty() && ask.isolation.value_or(Isolation::kMig) != Isolation::kMig) {
    return fail(Code::kInvalid, "names a MIG profile, but its isolation is {}",
                to_string(*ask.isolation));
  }
  return {};
}

bool Pod::may_use(NodeId node) const { return !nodes || std::ranges::binary_search(*nodes, node); }

}  // namespace rateio::cluster
