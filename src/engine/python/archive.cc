#include "engine/python/archive.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/text.h"
#include "engine/cache/files.h"
#include "engine/sandbox/descriptor.h"
#include "net/spawn.h"

namespace rateio::engine::python {
namespace {

namespace fs = std::filesystem;

// In each folder: the path of its archive.
constexpr auto kOriginFile = ".rateio-archive";
constexpr size_t kNameLength = 32;

Result<> run_tar(const fs::path& archive, const fs::path& folder, const std::stop_token& stop) {
  const auto id = net::spawn({.program = "tar",
                              .arguments = {"tar", "--extract", "--no-same-owner", "--force-local",
                                            "--file", archive, "--directory", folder},
                              .environment = {"PATH=/usr/local/bin:/usr/bin:/bin"},
                              .descriptors = {net::Spawn::kNothing, STDERR_FILENO, STDERR_FILENO}});
  if (!id) return fail(Code::kInvalid, "cannot run tar: {}", std::strerror(id.error()));
  int status = 0;
  while (waitpid(*id, &status, WNOHANG) == 0) {
    if (stop.stop_requested()) kill(*id, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  if (status == 0) return {};
  return fail(Code::kInvalid, "tar cannot unpack its Python environment, {}; the log says why",
              printable(archive.string()));
}

Result<std::string> name_for(const fs::path& archive) {
  return digest_of_text(RATEIO_TRY(identify(archive)).text).substr(0, kNameLength);
}

// Empty where the lock is not given. On a file system that has none, nothing is then removed.
sandbox::Descriptor lock_folder(const fs::path& folder, int how) {
  sandbox::Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  while (opened && flock(opened.get(), how) != 0) {
    if (errno != EINTR) return {};
  }
  return opened;
}

bool is_outdated(const fs::path& folder) {
  const std::string name = folder.filename();
  // Anything else in the cache is not ours.
  if (name.substr(0, name.find_first_not_of("0123456789abcdef")).size() != kNameLength)
    return false;
  std::string archive;
  std::getline(std::ifstream(folder / kOriginFile), archive, '\0');
  return name_for(archive) != name;
}

// Each loses its name before its files, so that nobody finds part of one.
void remove_outdated(const fs::path& cache) {
  std::vector<std::pair<fs::path, sandbox::Descriptor>> doomed;
  std::error_code error;
  if (const sandbox::Descriptor alone = lock_folder(cache / ".", LOCK_EX)) {
    std::vector<fs::path> folders;
    for (fs::directory_iterator entry(cache, error), end; entry != end; entry.increment(error)) {
      if (is_outdated(entry->path())) folders.push_back(entry->path());
    }
    for (const fs::path& folder : folders) {
      sandbox::Descriptor unused = lock_folder(folder, LOCK_EX | LOCK_NB);
      const fs::path aside = folder.string() + ".old";
      if (unused && rename(folder.c_str(), aside.c_str()) == 0) {
        doomed.emplace_back(aside, std::move(unused));
      }
    }
  }
  for (const auto& [folder, lock] : doomed) fs::remove_all(folder, error);
}

// Holds the folder, or else a new one beside it to unpack into.
Result<Unpacked> claim(const fs::path& folder) {
  const fs::path cache = folder.parent_path();
  const sandbox::Descriptor no_removal = lock_folder(cache / ".", LOCK_SH);
  std::string held = folder;
  if (std::error_code error; !fs::exists(folder, error)) {
    held += ".partial-XXXXXX";
    if (mkdtemp(held.data()) == nullptr) {
      return fail(Code::kInvalid, "cannot unpack its Python environment in {}: {}",
                  printable(cache.string()), std::strerror(errno));
    }
  }
  return Unpacked{held, std::make_shared<sandbox::Descriptor>(lock_folder(held, LOCK_SH))};
}

}  // namespace

Result<Unpacked> unpack(const fs::path& archive, const fs::path& cache,
                        const std::stop_token& stop) {
  const Result<std::string> name = name_for(archive);
  if (!name) return fail(Code::kInvalid, "its Python environment: {}", name.error().message);
  std::error_code error;
  fs::create_directories(cache, error);
  const fs::path folder = cache / *name;
  Unpacked held = RATEIO_TRY(claim(folder));
  remove_outdated(cache);
  if (held.folder == folder) return held;

  // It gets its name only once it is whole, so several servers may try at once.
  const Result<> unpacked = run_tar(archive, held.folder, stop);
  if (unpacked) {
    // The archive may have brought a link of that name.
    fs::remove(held.folder / kOriginFile, error);
    std::ofstream(held.folder / kOriginFile) << archive.native();
    if (rename(held.folder.c_str(), folder.c_str()) == 0) return Unpacked{folder, held.lease};
  }
  fs::remove_all(held.folder, error);
  RATEIO_TRY(unpacked);
  return Unpacked{folder, std::make_shared<sandbox::Descriptor>(lock_folder(folder, LOCK_SH))};
}

}  // namespace rateio::engine::python
