// Which files a sandbox may be given. A model names its own weights, and whoever wrote it may have
// made links too, so neither is taken on trust.
#pragma once

#include <vector>

#include "engine/inspection.h"
#include "engine/sandbox/descriptor.h"

namespace rateio::engine::sandbox {

// A model's files, held open so that what was checked is what gets read.
struct Grant {
  std::vector<Descriptor> files;
  Bytes size;
};

// Fails, saying what to change, unless all are that worker's own.
Result<Grant> grant_files(const config::Config& config, SandboxId id, const config::Source& source,
                          const ModelFiles& files);

// The same question for real paths that it is to read with all that is below them.
Result<> check_readable(const config::Config& config, SandboxId id,
                        std::span<const std::filesystem::path> paths);

// By their names alone, so follow their links first.
bool is_within(const std::filesystem::path& path, const std::filesystem::path& folder);

}  // namespace rateio::engine::sandbox
