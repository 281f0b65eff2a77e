// How `rateio advise` is told what to read.
#pragma once

#include "cli/command.h"
#include "plan/advise/history.h"

namespace rateio::cli {

// The positional FILE, --prometheus and those that go with it, the period, and the flags that
// say what a file does not.
std::vector<Option> advise_source_options();

// Fails with kInvalid for a bad flag or file, and with another code where Prometheus failed.
Result<plan::advise::History> read_history(const Given& given);

}  // namespace rateio::cli
