#include "usage/records.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstring>
#include <utility>

#include "base/log.h"
#include "base/text.h"

namespace rateio::usage {
namespace {

namespace fs = std::filesystem;

Result<int> lock(const fs::path& folder) {
  const std::string name = printable(folder.string());
  std::error_code error;
  if (fs::create_directories(folder, error)) {
    fs::permissions(folder, fs::perms::others_all, fs::perm_options::remove, error);
  } else if (error) {
    return fail(Code::kUnavailable, "cannot make {}: {}", name, error.message());
  }
  const int file = open((folder / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0640);
  if (file < 0)
    return fail(Code::kUnavailable, "cannot write in {}: {}", name, std::strerror(errno));
  // Unlike flock(), this is not inherited by a worker that is being started, and it works over NFS.
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  if (fcntl(file, F_SETLK, &whole) == 0) return file;
  const int reason = errno;
  close(file);
  if (reason != EACCES && reason != EAGAIN) {
    return fail(Code::kUnavailable, "cannot lock {}: {}", name, std::strerror(reason));
  }
  return fail(Code::kUnavailable, "another server is using {}", name);
}

}  // namespace

fs::path records_folder(const config::State& state) {
  return state.folder.empty() ? fs::path() : state.folder / "records";
}

Result<Records> Records::claim(const config::State& state) {
  Records records;
  const fs::path folder = records_folder(state);
  if (folder.empty()) return records;
  if (const Result<int> file = lock(folder)) {
    records.folder_ = folder;
    records.lock_ = *file;
    log::info("the ledger and the audit log are in {}", folder.string());
  } else if (state.is_chosen) {
    return fail(file.error().code, "{}; give each server a \"state\" folder of its own",
                file.error().message);
  } else {
    log::warning(
        "usage, budgets and rollouts will be forgotten at the end, since {}; set \"state\"",
        file.error().message);
  }
  return records;
}

Records::Records(Records&& other) noexcept
    : folder_(std::move(other.folder_)), lock_(std::exchange(other.lock_, -1)) {}

Records::~Records() {
  if (lock_ >= 0) close(lock_);
}

}  // namespace rateio::usage
