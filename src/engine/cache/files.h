// Telling files apart, and reading them whole. Each of these refuses all but a regular file.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>

#include "base/buffer.h"
#include "base/units.h"

namespace rateio::engine {

struct FileIdentity {
  // One word, which changes whenever the file is written or replaced.
  std::string text;
  Bytes size;
  std::chrono::system_clock::time_point changed;
};

Result<FileIdentity> identify(const std::filesystem::path& file);

// Returns once a write would change the identity: file times advance only in ticks.
void wait_out_tick(const FileIdentity& identity);

// Both are SHA-256, in hexadecimal.
std::string digest_of_text(std::string_view text);
Result<std::string> digest_of_file(const std::filesystem::path& file, const std::stop_token& stop);

// Refuses a file of more than `most`.
Result<Buffer> read_file(const std::filesystem::path& file, Bytes most);

// Asks the kernel to start reading it, so that a run does not wait for the disk.
void read_ahead(const std::filesystem::path& file);

// How much of it this process has mapped. Nothing where /proc is out of reach.
std::optional<Bytes> mapped_size(const std::filesystem::path& file);

}  // namespace rateio::engine
