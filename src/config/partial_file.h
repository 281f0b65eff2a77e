// A file that gets its final name only once it is whole.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/units.h"

namespace rateio::config {

// Holding one is also a lock on its path, between threads and between processes. The kernel frees
// the lock of a process that dies. The file is removed unless it was published.
class PartialFile {
 public:
  // An empty file, or nothing while someone else holds it. Makes its folder.
  static Result<std::optional<PartialFile>> try_claim(const std::filesystem::path& path);

  PartialFile(PartialFile&& other) noexcept
      : path_(std::move(other.path_)),
        descriptor_(std::exchange(other.descriptor_, -1)),
        size_(other.size_) {}
  ~PartialFile();

  Bytes size() const { return size_; }

  Result<> append(std::string_view bytes);
  Result<> clear();

  // The SHA-256 of `prefix` and then the file, in lower-case hexadecimal.
  Result<std::string> digest(std::string_view prefix, const std::stop_token& stop) const;

  // Flushes it to disk and renames it to `target`, on the same file system. Makes its folder.
  Result<> publish(const std::filesystem::path& target);

 private:
  PartialFile(std::filesystem::path path, int descriptor)
      : path_(std::move(path)), descriptor_(descriptor) {}

  std::filesystem::path path_;
  int descriptor_;
  Bytes size_;
};

}  // namespace rateio::config
