// Files from the Hugging Face hub, or from the server that HF_ENDPOINT names.
#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <string_view>

#include "base/error.h"
#include "config/config.h"

namespace rateio::config {

Result<HubFile> parse_hub_file(std::string_view name);

// The path, or the hf:// name.
std::string to_string(const Source& source);

// The file that `relative` names from the folder of `file`, as a model names its external weights.
// Refuses a path that is absolute or leaves that folder.
Result<HubFile> sibling_of(const HubFile& file, std::string_view relative);

// Returns the file's place in `cache`, downloading it first unless it is there, with progress on
// standard error. The cache mirrors the repository's folders, and never holds part of a file under
// its final name. Blocks; safe for several processes at once.
Result<std::filesystem::path> fetch(const HubFile& file, const std::filesystem::path& cache,
                                    const std::stop_token& stop);

// Where fetch() keeps it, whether or not it is there.
std::filesystem::path place_of(const HubFile& file, const std::filesystem::path& cache);

// Shows `is_enough` ever more of the file's start, with the size of the whole, until it says so.
// Keeps nothing, and makes one attempt.
Result<> peek(const HubFile& file,
              const std::function<bool(std::string_view start, Bytes size)>& is_enough);

}  // namespace rateio::config
