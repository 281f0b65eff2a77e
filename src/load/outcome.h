// What became of a request.
#pragma once

#include <array>

#include "net/client_message.h"

namespace rateio::load {

enum Outcome { kOnTime, kLate, kShed, kOverQuota, kTimeout, kError };

// In the order of Outcome.
inline constexpr auto kOutcomeNames =
    std::to_array<std::string_view>({"on_time", "late", "shed", "over_quota", "timeout", "error"});
inline constexpr auto kOutcomeLabels =
    std::to_array<std::string_view>({"on time", "late", "shed", "over quota", "timeout", "error"});

template <typename T>
using ByOutcome = std::array<T, kOutcomeNames.size()>;

// Every answer is kOnTime here, since a reply does not say how long it took.
Outcome outcome_of(const net::ClientReply& reply);

// One line for a reply that did not succeed, such as "503: the queue is full". Where the server
// repeats a credential from `sent`, it is blanked out.
std::string describe(const net::ClientReply& reply, const net::ClientHeaders& sent);

}  // namespace rateio::load
