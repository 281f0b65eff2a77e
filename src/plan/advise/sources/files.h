// Reads files of any kind that holds the use of cards, and tells the kinds by their contents.
#pragma once

#include <span>

#include "plan/advise/sources/recorder.h"

namespace rateio::plan::advise::sources {

inline constexpr size_t kMostFiles = 200'000;

// A path may be a folder, or "-" for standard input. A file of another kind is an error where it is
// named, and a warning where it is only in a folder.
Result<> read_files(Recorder& recorder, std::span<const std::string> paths);

}  // namespace rateio::plan::advise::sources
