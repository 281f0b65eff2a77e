#include "usage/audit.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <cstring>
#include <ctime>
#include <ranges>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "usage/failed_logins.h"
#include "wire/json.h"

namespace rateio::usage {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int64_t kFormatVersion = 1;
constexpr size_t kLongestText = 2048;
constexpr size_t kLongestDetails = size_t{256} << 10;
// Failed logins may fill only half, so that no flood can crowd out an administrator's action.
constexpr size_t kMostWaiting = size_t{16} << 20;
constexpr Duration kRetryPause = 1s;
constexpr Duration kComplaintPause = 1min;

std::string time_in_utc() {
  timespec time{};
  clock_gettime(CLOCK_REALTIME, &time);
  tm parts{};
  gmtime_r(&time.tv_sec, &parts);
  std::array<char, 32> text{};
  (void)std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:03}Z", text.data(), time.tv_nsec / 1'000'000);
}

std::string cut(std::string_view text) {
  return printable(text.substr(0, kLongestText)) + (text.size() > kLongestText ? "..." : "");
}

// `count` is how many events the line stands for.
std::string line_of(const AuditEvent& event, uint64_t count) {
  using wire::Json;
  Json::Array details;
  for (size_t size = 0; const std::string& detail : event.details) {
    Json text{cut(detail)};
    size += to_string(text).size() + 1;
    if (size > kLongestDetails) break;
    details.push_back(std::move(text));
  }
  if (const size_t more = event.details.size() - details.size(); more > 0) {
    details.push_back({fmt::format("and {} more", more)});
  }
  const Json line{Json::Object{{"version", {kFormatVersion}},
                               {"time", {time_in_utc()}},
                               {"actor", {cut(event.actor)}},
                               {"action", {cut(event.action)}},
                               {"object", {cut(event.object)}},
                               {"succeeded", {event.succeeded}},
                               {"count", {static_cast<int64_t>(count)}},
                               {"details", {std::move(details)}}}};
  return to_string(line) + '\n';
}

void write_to_server_log(std::string_view lines) {
  for (const auto line : std::views::split(lines, '\n')) {
    if (!line.empty()) log::info("audit: {}", std::string_view(line));
  }
}

int open_for_appending(const fs::path& file) {
  return open(file.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);
}

void sync_folder(const fs::path& folder) {
  const int descriptor = open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  fsync(descriptor);
  close(descriptor);
}

// Takes the lines that were written off the front of `lines`. Returns an errno, or 0.
int write_lines(int descriptor, std::string& lines) {
  size_t written = 0;
  int error = 0;
  while (written < lines.size() && error == 0) {
    const ssize_t count = write(descriptor, lines.data() + written, lines.size() - written);
    if (count >= 0) written += count;
    if (count < 0 && errno != EINTR) error = errno;
  }
  const size_t whole = std::string_view(lines).substr(0, written).rfind('\n') + 1;
  if (struct stat found{}; whole < written && fstat(descriptor, &found) == 0) {
    // Where the file may only grow, the next line starts below the torn one instead.
    std::ignore = ftruncate(descriptor, found.st_size - static_cast<off_t>(written - whole));
  }
  if (whole > 0 && fdatasync(descriptor) != 0 && errno != EINVAL) {
    // They may be there or not, so writing them again could record them twice.
    error = errno;
    write_to_server_log(std::string_view(lines).substr(0, whole));
  }
  lines.erase(0, whole);
  return error;
}

// As write_lines(). The file is opened each time, so it may be renamed or removed whenever.
int append(const fs::path& file, std::string& lines) {
  const int descriptor = open_for_appending(file);
  if (descriptor < 0) return errno;
  const off_t size = lseek(descriptor, 0, SEEK_END);
  char last = '\n';
  if (size > 0) std::ignore = pread(descriptor, &last, 1, size - 1);
  const bool is_torn = last != '\n';
  const int error =
      is_torn && write(descriptor, "\n", 1) < 0 ? errno : write_lines(descriptor, lines);
  close(descriptor);
  if (size == 0) sync_folder(file.parent_path());
  return error;
}

AuditEvent failed_login(std::string_view door, std::string_view actor, std::string detail) {
  return {.actor = std::string(actor),
          .action = "login",
          .object = std::string(door),
          .succeeded = false,
          .details = {std::move(detail)}};
}

}  // namespace

struct AuditLog::State {
  void start(fs::path file) {
    file_ = std::move(file);
    thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
  }

  void record(const AuditEvent& event) {
    // With no file the server's log has the events, and it already tells of these two.
    if (file_.empty() && (event.action == "start" || event.action == "stop")) return;
    std::unique_lock lock(mutex_);
    if (add(event, 1, kMostWaiting)) return;
    lock.unlock();
    write_to_server_log(line_of(event, 1));
  }

  void note_failed_login(std::string_view door, std::string_view peer, bool had_key) {
    const std::scoped_lock lock(mutex_);
    if (!logins_.note(door, peer, had_key, now())) return;
    add(failed_login(door, peer, had_key ? "a wrong key" : "no key"), 1, kMostWaiting / 2);
  }

 private:
  // These two require the lock.
  bool add(const AuditEvent& event, uint64_t count, size_t limit) {
    if (waiting_.size() + unwritten_size_ >= limit) {
      dropped_ += count;
      return false;
    }
    waiting_ += line_of(event, count);
    changed_.notify_one();
    return true;
  }

  void add_counts(bool is_last) {
    if (is_last || now() >= logins_.period_end().value_or(kNever)) {
      for (const FailedLogins::LeftOut& left : logins_.end_period()) {
        add(failed_login(left.door, left.source.empty() ? "other addresses" : left.source,
                         fmt::format("{} more within a minute, {} of them with a wrong key",
                                     left.count, left.with_key)),
            left.count, kMostWaiting / 2);
      }
    }
    if (dropped_ == 0 || (unwritten_size_ > 0 && !is_last)) return;
    waiting_ += line_of({.actor = "server",
                         .action = "audit.gap",
                         .succeeded = false,
                         .details = {"events were left out while the file could not be written"}},
                        std::exchange(dropped_, 0));
  }

  void work(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "audit");
    // At a limit on file size a write then fails, rather than ending the process.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);

    std::string unwritten;
    for (bool is_last = false; !is_last;) {
      std::unique_lock lock(mutex_);
      unwritten_size_ = unwritten.size();
      if (unwritten.empty()) {
        changed_.wait_until(lock, stop, logins_.period_end().value_or(now() + 1h),
                            [&] { return !waiting_.empty() || dropped_ > 0; });
      } else {
        changed_.wait_for(lock, stop, kRetryPause, [] { return false; });
      }
      is_last = stop.stop_requested();
      add_counts(is_last);
      unwritten += std::exchange(waiting_, {});
      unwritten_size_ = unwritten.size();
      lock.unlock();
      if (!unwritten.empty()) write_out(unwritten);
    }
    write_to_server_log(unwritten);
  }

  void write_out(std::string& lines) {
    if (file_.empty()) {
      write_to_server_log(std::exchange(lines, {}));
      return;
    }
    const int error = append(file_, lines);
    if (error == 0) {
      if (std::exchange(complained_, std::nullopt)) log::info("the audit log is written again");
    } else if (!complained_ || now() - *complained_ >= kComplaintPause) {
      complained_ = now();
      log::error("cannot write the audit log {}: {}; serving goes on, and events wait in memory",
                 file_.string(), std::strerror(error));
    }
  }

  // Set before any other thread has the log.
  fs::path file_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  // Guarded by the lock.
  FailedLogins logins_;
  std::string waiting_;
  size_t unwritten_size_ = 0;
  uint64_t dropped_ = 0;

  // The thread's own.
  std::optional<Time> complained_;
  std::jthread thread_;
};

AuditLog::AuditLog() : state_(std::make_unique<State>()) {}
AuditLog::~AuditLog() = default;

Result<> AuditLog::open(const fs::path& folder) {
  const fs::path file = folder.empty() ? folder : folder / "audit.jsonl";
  if (!file.empty()) {
    if (const int descriptor = open_for_appending(file); descriptor >= 0) {
      close(descriptor);
    } else if (const int error = errno; error != ENOSPC && error != EDQUOT) {
      return fail(Code::kUnavailable, "cannot open the audit log {}: {}", printable(file.string()),
                  std::strerror(error));
    }
  }
  state_->start(file);
  return {};
}

void AuditLog::record(const AuditEvent& event) { state_->record(event); }

void AuditLog::note_failed_login(std::string_view door, std::string_view peer, bool had_key) {
  state_->note_failed_login(door, peer, had_key);
}

}  // namespace rateio::usage
