// A stream's keys for a language model.
#pragma once

#include "load/read_stream.h"
#include "load/trace.h"

namespace rateio::load {

// The columns that the keys name, where they give no number.
Result<TraceColumns> read_trace_columns(const Keys& keys);

// Adds the APIs that the keys allow, the SLOs and the lengths to a stream that has its inputs.
// `recording` is empty where there is no trace.
Result<> read_language(Stream& stream, const Keys& keys, Recording& recording);

}  // namespace rateio::load
