// The subcommands. Each returns the process's exit status.
#pragma once

#include "config/load.h"

namespace rateio::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

enum class Format { kTable, kJson };

int serve(const config::Arguments& arguments);
int check(const config::Arguments& arguments, Format format);

}  // namespace rateio::cli
