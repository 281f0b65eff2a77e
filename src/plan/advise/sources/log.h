// What `nvidia-smi --query-gpu=... --format=csv` wrote, perhaps saved again by a spreadsheet.
#pragma once

#include "plan/advise/sources/input.h"
#include "plan/advise/sources/recorder.h"

namespace rateio::plan::advise::sources {

// `node` is for rows that name no host. Fails with kUnsupported for a file of another kind.
Result<> read_log(Recorder& recorder, Input& input, const std::string& node);

}  // namespace rateio::plan::advise::sources
