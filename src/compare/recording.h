// One model's requests, answers and figures in a file, to stand for it once its runtime is gone.
// docs/compare.md describes the format. Every later release must read each version of it.
#pragma once

#include <filesystem>

#include "compare/workload.h"

namespace rateio::compare {

inline constexpr Bytes kLargestRecording = mebibytes(1024);

struct Recording {
  Workload workload;
  Profile profile;
  // One for each request, all with the same names and types. A language model's are condensed.
  std::vector<Tensors> answers;
};

// Whether it starts as one does, whatever its name.
bool is_recording(const std::filesystem::path& file);

// Whatever the file holds, the tensors are those that its kind has.
Result<Recording> read_recording(const std::filesystem::path& file);

// Refuses a folder that cannot be written, and a file that is there and is no recording.
Result<> check_place(const std::filesystem::path& file);

// A failure leaves the file as it was.
Result<> write_recording(const Recording& recording, const std::filesystem::path& file);

}  // namespace rateio::compare
