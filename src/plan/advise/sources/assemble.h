// Puts what was recorded on one grid of time.
#pragma once

#include "plan/advise/sources/recorder.h"

namespace rateio::plan::advise::sources {

inline constexpr uint32_t kMostSteps = 200'000;
// Over all tracks. Each takes 8 bytes.
inline constexpr size_t kMostSamples = 250'000'000;

// It empties the recorder as it goes, so that the two are not in memory at once.
Result<History> assemble(Recorder& recorder);

}  // namespace rateio::plan::advise::sources
