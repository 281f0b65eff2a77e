#include "engine/cache/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <thread>
#include <vector>

#include "base/check.h"
#include "base/sha256.h"
#include "base/text.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;
using std::chrono::system_clock;

std::unexpected<Error> cannot_read(const fs::path& file) {
  const int cause = errno;
  return fail(cause == ENOENT ? Code::kNotFound : Code::kInvalid, "cannot read {}: {}",
              printable(file.string()), std::strerror(cause));
}

std::unexpected<Error> not_regular(const fs::path& file) {
  return fail(Code::kInvalid, "{} is not a regular file", printable(file.string()));
}

class OpenFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  explicit OpenFile(fs::path path)
      : path_(std::move(path)),
        descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {}
  OpenFile(OpenFile&&) = delete;
  ~OpenFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  Result<uint64_t> size() const {
    struct stat status{};
    if (descriptor_ < 0 || fstat(descriptor_, &status) != 0) return cannot_read(path_);
    if (!S_ISREG(status.st_mode)) return not_regular(path_);
    return status.st_size;
  }

  Result<> fill(char* out, size_t size) const {
    while (size > 0) {
      const ssize_t count = read(descriptor_, out, size);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return cannot_read(path_);
      if (count == 0) {
        return fail(Code::kInvalid, "{} shrank while it was read", printable(path_.string()));
      }
      out += count;
      size -= count;
    }
    return {};
  }

 private:
  fs::path path_;
  int descriptor_;
};

Duration since_epoch(timespec time) {
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

Result<FileIdentity> identify(const fs::path& file) {
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return cannot_read(file);
  if (!S_ISREG(status.st_mode)) return not_regular(file);
  return FileIdentity{fmt::format("{}:{}:{}:{}.{}:{}.{}", status.st_dev, status.st_ino,
                                  status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                                  status.st_ctim.tv_sec, status.st_ctim.tv_nsec),
                      {static_cast<uint64_t>(status.st_size)},
                      system_clock::time_point(since_epoch(status.st_ctim))};
}

void wait_out_tick(const FileIdentity& identity) {
  using namespace std::chrono_literals;
  // Some file systems keep only whole seconds, or even ones.
  const Duration tick = identity.changed.time_since_epoch() % 1s == 0s ? 2s : 12ms;
  const Duration age = system_clock::now() - identity.changed;
  if (age >= 0s && age < tick) std::this_thread::sleep_for(tick - age);
}

std::string digest_of_text(std::string_view text) {
  return fmt::format("{:02x}", fmt::join(sha256(text), ""));
}

Result<std::string> digest_of_file(const fs::path& file, const std::stop_token& stop) {
  const OpenFile opened(file);
  uint64_t left = RATEIO_TRY(opened.size());
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  RATEIO_CHECK(state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr));
  std::vector<char> block(std::min<uint64_t>(left, 256 << 10));
  while (left > 0) {
    if (stop.stop_requested()) return fail(Code::kCancelled, "its load was cancelled");
    const size_t count = std::min<uint64_t>(left, block.size());
    RATEIO_TRY(opened.fill(block.data(), count));
    RATEIO_CHECK(EVP_DigestUpdate(state.get(), block.data(), count));
    left -= count;
  }
  Sha256 sum{};
  RATEIO_CHECK(EVP_DigestFinal_ex(state.get(), sum.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

Result<Buffer> read_file(const fs::path& file, Bytes most) {
  const OpenFile opened(file);
  const uint64_t size = RATEIO_TRY(opened.size());
  if (size > most.count) {
    return fail(Code::kTooLarge, "{} is larger than {}", printable(file.string()), to_string(most));
  }
  Buffer bytes = Buffer::allocate(size);
  RATEIO_TRY(opened.fill(bytes.data(), size));
  return bytes;
}

void read_ahead(const fs::path& file) {
  const OpenFile opened(file);
  // The kernel reads no more than its read-ahead window for one call.
  constexpr off_t kWindow = 128 << 10;
  const auto size = static_cast<off_t>(opened.size().value_or(0));
  for (off_t offset = 0; offset < size; offset += kWindow) {
    posix_fadvise(opened.descriptor(), offset, kWindow, POSIX_FADV_WILLNEED);
  }
}

std::optional<Bytes> mapped_size(const fs::path& file) {
  std::error_code error;
  const std::string ending = " " + fs::canonical(file, error).string();
  std::ifstream maps("/proc/self/maps");
  if (error || !maps) return std::nullopt;
  // By offset, since another session may have mapped the same parts.
  std::map<uint64_t, uint64_t> parts;
  for (std::string line; std::getline(maps, line);) {
    if (!line.ends_with(ending)) continue;
    uint64_t start = 0;
    uint64_t end = 0;
    uint64_t offset = 0;
    std::string access;
    std::istringstream words(line);
    (words >> std::hex >> start).ignore() >> end >> access >> offset;
    parts[offset] = std::max(parts[offset], offset + end - start);
  }
  Bytes size;
  uint64_t covered = 0;
  for (const auto& [start, end] : parts) {
    if (end <= covered) continue;
    size.count += end - std::max(start, covered);
    covered = end;
  }
  return size;
}

}  // namespace rateio::engine
