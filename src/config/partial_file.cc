#include "config/partial_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <vector>

#include "base/check.h"
#include "base/sha256.h"
#include "base/text.h"

namespace rateio::config {
namespace {

namespace fs = std::filesystem;

std::unexpected<Error> cannot_write(const fs::path& path, int cause) {
  const bool full = cause == ENOSPC || cause == EDQUOT;
  return fail(Code::kInternal,
              "cannot write {}: {}; {}move the cache with RATEIO_CACHE or \"state\"",
              printable(path.string()), std::strerror(cause),
              full ? "the disk is full, so free some space or " : "");
}

Result<> make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) return cannot_write(folder, error.value());
  return {};
}

bool is_still_at(int descriptor, const fs::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(descriptor, &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

}  // namespace

Result<std::optional<PartialFile>> PartialFile::try_claim(const fs::path& path) {
  RATEIO_TRY(make_folder(path.parent_path()));
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) return cannot_write(path, errno);
  const int cause = flock(descriptor, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // Its last holder may have published or removed it between the open and the lock.
  if (cause != 0 || !is_still_at(descriptor, path)) {
    close(descriptor);
    if (cause != 0 && cause != EWOULDBLOCK) return cannot_write(path, cause);
    return std::nullopt;
  }
  PartialFile file(path, descriptor);
  RATEIO_TRY(file.clear());
  return file;
}

PartialFile::~PartialFile() {
  if (descriptor_ < 0) return;
  unlink(path_.c_str());
  close(descriptor_);
}

Result<> PartialFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(size_.count));
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return cannot_write(path_, errno);
    bytes.remove_prefix(written);
    size_.count += written;
  }
  return {};
}

Result<> PartialFile::clear() {
  if (ftruncate(descriptor_, 0) != 0) return cannot_write(path_, errno);
  size_ = {};
  return {};
}

Result<std::string> PartialFile::digest(std::string_view prefix,
                                        const std::stop_token& stop) const {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  RATEIO_CHECK(state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr));
  RATEIO_CHECK(EVP_DigestUpdate(state.get(), prefix.data(), prefix.size()));
  std::vector<char> block(mebibytes(1).count);
  for (off_t offset = 0;;) {
    if (stop.stop_requested()) return fail(Code::kCancelled, "the download was cancelled");
    const ssize_t count = pread(descriptor_, block.data(), block.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return cannot_write(path_, errno);
    if (count == 0) break;
    RATEIO_CHECK(EVP_DigestUpdate(state.get(), block.data(), count));
    offset += count;
  }
  Sha256 sum{};
  RATEIO_CHECK(EVP_DigestFinal_ex(state.get(), sum.data(), nullptr));
  return fmt::format("{:02x}", fmt::join(sum, ""));
}

Result<> PartialFile::publish(const fs::path& target) {
  if (fsync(descriptor_) != 0) return cannot_write(path_, errno);
  RATEIO_TRY(make_folder(target.parent_path()));
  if (rename(path_.c_str(), target.c_str()) != 0) return cannot_write(target, errno);
  close(std::exchange(descriptor_, -1));
  return {};
}

}  // namespace rateio::config
