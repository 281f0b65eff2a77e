#include "engine/cache/graph_cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "backend/onnx/session.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/cache/files.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;

constexpr auto kNoteKinds = std::to_array<std::string_view>({".digest", ".record", ".verdict"});
constexpr std::string_view kGraphKind = ".graph";
constexpr std::string_view kDraftPrefix = ".draft-";
constexpr std::string_view kManifest = "manifest";
constexpr auto kGraphFiles =
    std::to_array({backend::onnx::kGraphFile, backend::onnx::kWeightsFile});

constexpr std::string_view kTooLarge = "a model's graph is larger than loading.cache_size";

constexpr size_t kDigestLength = 64;
constexpr Bytes kLargestNote{64 << 10};
// Notes outlast graphs, being small and as dear to make, but take at most this part of the limit.
constexpr uint64_t kPartForNotes = 8;
// What a file takes of a disk, at the least.
constexpr uint64_t kBlock = 4096;

// A note starts with the digest of its name and its text, which shows a torn or misplaced one.
std::optional<std::string> read_note(const fs::path& path) {
  std::error_code error;
  if (!fs::is_regular_file(fs::symlink_status(path, error))) return std::nullopt;
  const Result<Buffer> bytes = read_file(path, kLargestNote);
  if (!bytes || bytes->size() <= kDigestLength) return std::nullopt;
  std::string text(bytes->view().substr(kDigestLength + 1));
  if (!bytes->view().starts_with(digest_of_text(path.filename().string() + text))) {
    return std::nullopt;
  }
  return text;
}

Result<> write_note(const fs::path& path, std::string_view text) {
  std::error_code error;
  fs::remove_all(path, error);
  std::ofstream file(path, std::ios::binary);
  file << digest_of_text(path.filename().string() + std::string(text)) << '\n' << text;
  if (file.flush()) return {};
  return fail(Code::kInternal, "{}", std::strerror(errno));
}

void mark_used(const fs::path& path) {
  // The kernel's own time would be the same for all that is used within a tick.
  std::array<timespec, 2> times{};
  clock_gettime(CLOCK_REALTIME, times.data());
  times[1] = times[0];
  // By descriptor, which is all that a sandbox may do.
  const int descriptor = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return;
  futimens(descriptor, times.data());
  close(descriptor);
}

// Locks a folder until the descriptor is closed or its process dies. Negative if someone has it.
int try_lock(const fs::path& folder) {
  const int lock = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0) return lock;
  close(lock);
  return -1;
}

Result<> flush_to_disk(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const int cause = descriptor >= 0 && fdatasync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (cause != 0) return fail(Code::kInternal, "{}", std::strerror(cause));
  return {};
}

// A manifest has a line for each file: its name, its identity and its digest.
Result<> write_manifest(const fs::path& folder, const std::stop_token& stop) {
  std::string manifest;
  for (const std::string_view name : kGraphFiles) {
    const Result<FileIdentity> identity = identify(folder / name);
    if (!identity && name == backend::onnx::kWeightsFile) continue;
    // Otherwise a power cut could leave a file with this identity and other bytes.
    RATEIO_TRY(flush_to_disk(folder / name));
    manifest += fmt::format("{} {} {}\n", name, RATEIO_TRY(identity).text,
                            RATEIO_TRY(digest_of_file(folder / name, stop)));
  }
  return write_note(folder / kManifest, manifest);
}

// Reads a file only if it has been touched or moved since it was written.
bool is_intact(const fs::path& folder, const std::stop_token& stop) {
  const std::optional<std::string> manifest = read_note(folder / kManifest);
  if (!manifest) return false;
  std::istringstream lines(*manifest);
  std::string renewed;
  for (std::string name, known, digest; lines >> name >> known >> digest;) {
    const Result<FileIdentity> identity = identify(folder / name);
    if (!identity) return false;
    if (identity->text != known && digest_of_file(folder / name, stop) != digest) return false;
    renewed += fmt::format("{} {} {}\n", name, identity->text, digest);
  }
  if (renewed != *manifest) std::ignore = write_note(folder / kManifest, renewed);
  return true;
}

struct Item {
  fs::file_time_type used;
  fs::path path;
  uint64_t size = 0;
};

uint64_t size_on_disk(const fs::path& file) {
  std::error_code error;
  const uintmax_t size = fs::file_size(file, error);
  return error ? 0 : (size + kBlock - 1) / kBlock * kBlock;
}

uint64_t size_of_graph(const fs::path& folder) {
  uint64_t size = size_on_disk(folder / kManifest);
  for (const std::string_view name : kGraphFiles) size += size_on_disk(folder / name);
  return size;
}

// Returns the size of those that stay.
uint64_t keep_latest(std::vector<Item>& items, uint64_t most) {
  std::ranges::sort(items, std::greater(), &Item::used);
  uint64_t total = 0;
  uint64_t kept = 0;
  for (const Item& item : items) {
    total += item.size;
    std::error_code error;
    if (total <= most) {
      kept = total;
    } else {
      fs::remove_all(item.path, error);
    }
  }
  return kept;
}

}  // namespace

GraphCache::Draft::~Draft() {
  std::error_code error;
  if (!folder_.empty()) fs::remove_all(folder_, error);
  if (lock_ >= 0) close(lock_);
}

std::optional<std::string> GraphCache::read(Note kind, const std::string& key) const {
  return is_on() ? read_note(path_of(key, kNoteKinds[index_of(kind)])) : std::nullopt;
}

bool GraphCache::has_graph(const std::string& key) const {
  std::error_code error;
  return is_on() && fs::is_directory(fs::symlink_status(path_of(key, kGraphKind), error));
}

std::optional<std::string> GraphCache::why_no_room(Bytes size) const {
  if (!is_on()) return "it is turned off";
  if (size > settings_.size) return std::string(kTooLarge);
  std::error_code error;
  fs::path nearest = settings_.folder;
  while (!fs::exists(nearest, error) && nearest.has_relative_path())
    nearest = nearest.parent_path();
  if (!fs::is_directory(nearest, error)) return std::strerror(ENOTDIR);
  if (access(nearest.c_str(), W_OK | X_OK) != 0) return std::strerror(errno);
  // A draft holds the weights as they were, as they will be, and packed.
  const fs::space_info space = fs::space(nearest, error);
  if (!error && space.available / 3 < size.count + kLargestNote.count) return "its disk is full";
  return std::nullopt;
}

void GraphCache::write(Note kind, const std::string& key, std::string_view text) const {
  if (!is_on()) return;
  std::error_code error;
  fs::create_directories(settings_.folder, error);
  const Result<> written = write_note(path_of(key, kNoteKinds[index_of(kind)]), text);
  if (!written) warn_once(error ? error.message() : written.error().message);
}

void GraphCache::touch(Note kind, const std::string& key) const {
  if (is_on()) mark_used(path_of(key, kNoteKinds[index_of(kind)]));
}

std::optional<fs::path> GraphCache::find_graph(const std::string& key,
                                               const std::stop_token& stop) const {
  if (!has_graph(key)) return std::nullopt;
  fs::path folder = path_of(key, kGraphKind);
  if (is_intact(folder, stop)) {
    mark_used(folder);
    return folder;
  }
  if (stop.stop_requested()) return std::nullopt;
  log::warning("{} is damaged, so its graph will be optimised again", printable(folder.string()));
  remove_graph(key);
  return std::nullopt;
}

void GraphCache::remove_graph(const std::string& key) const {
  std::error_code error;
  fs::remove_all(path_of(key, kGraphKind), error);
}

std::optional<GraphCache::Draft> GraphCache::draft(Bytes size) const {
  if (!is_on()) return std::nullopt;
  // Or a server that keeps being killed would fill the disk with drafts.
  trim();
  if (const auto reason = why_no_room(size)) {
    warn_once(*reason);
    return std::nullopt;
  }
  std::error_code error;
  fs::create_directories(settings_.folder, error);
  // Until it is locked, someone's trim() may take it for abandoned.
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::string name = settings_.folder / (std::string(kDraftPrefix) + "XXXXXX");
    if (mkdtemp(name.data()) == nullptr) break;
    Draft made(name, try_lock(name));
    if (made.lock_ >= 0 && fs::exists(name, error)) return made;
  }
  warn_once(std::strerror(errno));
  return std::nullopt;
}

bool GraphCache::takes_more(const Draft& draft) const {
  const std::string block(kBlock, '\0');
  std::ofstream made(draft.folder() / kManifest);
  bool grows = made.is_open();
  std::error_code error;
  for (fs::directory_iterator file(draft.folder(), error), end; grows && file != end;
       file.increment(error)) {
    grows = (std::ofstream(file->path(), std::ios::app) << block << std::flush).good();
  }
  if (!grows) warn_once(std::strerror(errno));
  return grows;
}

void GraphCache::publish(Draft draft, const std::string& key, const std::stop_token& stop) const {
  std::error_code error;
  for (fs::directory_iterator file(draft.folder(), error), end; file != end;
       file.increment(error)) {
    if (!std::ranges::contains(kGraphFiles, file->path().filename().native())) {
      fs::remove(file->path(), error);
    }
  }
  if (size_of_graph(draft.folder()) + kBlock > settings_.size.count) {
    warn_once(kTooLarge);
    return;
  }
  if (const Result<> written = write_manifest(draft.folder(), stop); !written) {
    if (!stop.stop_requested()) warn_once(written.error().message);
    return;
  }
  mark_used(draft.folder());
  // This fails where another load of the same model finished first, whose graph is as good.
  fs::rename(draft.folder(), path_of(key, kGraphKind), error);
  if (!error) draft.folder_.clear();
}

void GraphCache::trim() const {
  if (!is_on()) return;
  std::vector<Item> notes;
  std::vector<Item> graphs;
  std::error_code error;
  for (fs::directory_iterator entry(settings_.folder, error), end; entry != end;
       entry.increment(error)) {
    const fs::path& path = entry->path();
    const std::string name = path.filename();
    // Whatever has another kind of name is someone else's.
    const bool has_key = name.find_first_not_of("0123456789abcdef") == kDigestLength;
    const std::string_view kind = has_key ? std::string_view(name).substr(kDigestLength) : "";
    if (name.starts_with(kDraftPrefix)) {
      if (const int lock = try_lock(path); lock >= 0) const Draft abandoned(path, lock);
    } else if (kind == kGraphKind) {
      graphs.push_back({fs::last_write_time(path, error), path, size_of_graph(path)});
    } else if (std::ranges::contains(kNoteKinds, kind)) {
      notes.push_back({fs::last_write_time(path, error), path, size_on_disk(path)});
    }
  }
  const uint64_t limit = settings_.size.count;
  keep_latest(graphs, limit - keep_latest(notes, limit / kPartForNotes));
}

fs::path GraphCache::path_of(std::string_view key, std::string_view kind) const {
  return settings_.folder / fmt::format("{}{}", key, kind);
}

void GraphCache::warn_once(std::string_view reason) const {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  log::warning(
      "cannot keep optimised graphs in {}: {}; models are still served, but take more time and "
      "memory to load",
      printable(settings_.folder.string()), reason);
}

}  // namespace rateio::engine
