#pragma once

#include "load/flags.h"
#include "load/scenario.h"

namespace rateio::load {

inline constexpr size_t kMostStreams = 64;

// With no file, the flags describe one stream. Reads the keys, traces and inputs that it names.
Result<Scenario> read_scenario(const std::filesystem::path& file, const FlagValues& flags);

}  // namespace rateio::load
