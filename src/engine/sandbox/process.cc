#include "engine/sandbox/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "engine/sandbox/broker.h"
#include "engine/sandbox/vetting.h"
#include "net/spawn.h"

namespace rateio::engine::sandbox {
namespace {

using namespace std::chrono_literals;

constexpr double kLinesASecond = 10;
constexpr size_t kLongestLine = 4096;
// What a pipe holds.
constexpr int kReadsOfAFullPipe = 16;
// Of an interpreter's inputs in one run, and of its outputs.
constexpr Bytes kLargestExchange = mebibytes(uint64_t{16} * 1024);

// All that a worker gets of the server's environment.
constexpr std::array kAlwaysPassed{"TZ", "LD_LIBRARY_PATH"};
constexpr std::array kPassedForCards{"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER",
                                     "CUDA_MODULE_LOADING", "NVIDIA_TF32_OVERRIDE"};
constexpr std::array kPassedForMps{"CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE",
                                   "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"};

std::vector<std::string> environment_for(const Terms& terms) {
  std::vector<std::string> variables;
  const auto pass = [&](const auto& names) {
    for (const char* name : names) {
      if (const char* value = std::getenv(name))
        variables.push_back(name + ("=" + std::string(value)));
    }
  };
  pass(kAlwaysPassed);
  if (!terms.cards) return variables;
  pass(kPassedForCards);
  if (terms.mps) {
    pass(kPassedForMps);
  } else {
    // A client that finds no daemon there runs without MPS.
    variables.emplace_back("CUDA_MPS_PIPE_DIRECTORY=/nonexistent");
  }
  // Its cache of compiled kernels would be shared with other tenants.
  variables.emplace_back("CUDA_CACHE_DISABLE=1");
  return variables;
}

std::unexpected<Error> cannot_start(int error) {
  return fail(Code::kUnavailable, "could not be started: {}", std::strerror(error));
}

// The text after "\nNAME:" in a process's status.
const char* field(const char* status, const char* name) {
  const char* found = std::strstr(status, name);
  return found != nullptr ? found + std::strlen(name) : "";
}

bool is_asleep(const std::filesystem::path& process) {
  std::error_code error;
  for (std::filesystem::directory_iterator thread(process / "task", error), end; thread != end;
       thread.increment(error)) {
    if (!stat_of(thread->path()).starts_with('S')) return false;
  }
  return true;
}

std::string signal_name(int number) {
  constexpr std::array<std::pair<int, const char*>, 7> kNames{{{SIGSEGV, "SIGSEGV"},
                                                               {SIGABRT, "SIGABRT"},
                                                               {SIGKILL, "SIGKILL"},
                                                               {SIGBUS, "SIGBUS"},
                                                               {SIGFPE, "SIGFPE"},
                                                               {SIGILL, "SIGILL"},
                                                               {SIGSYS, "SIGSYS"}}};
  for (const auto& [known, name] : kNames) {
    if (known == number) return name;
  }
  return "signal " + std::to_string(number);
}

}  // namespace

std::string stat_of(const std::filesystem::path& thread) {
  std::string text;
  std::getline(std::ifstream(thread / "stat"), text, '\0');
  const size_t end = text.rfind(") ");
  return end == std::string::npos ? "" : text.substr(end + 2);
}

Result<std::shared_ptr<Process>> Process::start(const Terms& terms) {
  if (std::error_code error; terms.cache.size != Bytes{}) {
    // If this fails, so does caching, and the worker says so.
    std::filesystem::create_directories(terms.cache.folder, error);
  }
  Bytes size;
  for (const device::Device& device : terms.devices) {
    size.count += device.lanes.size() * pool::kSeats * terms.region_size.count;
  }
  auto process = RATEIO_TRY(
      run_worker(terms.name, terms.title, size, environment_for(terms), net::Spawn::kNothing));
  std::ignore = process->channel_.send(encode(ToWorker(terms)));
  return process;
}

Result<std::shared_ptr<Process>> Process::start(const Launch& launch) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return cannot_start(errno);
  const Descriptor theirs(ends[0]);
  Descriptor lifeline(ends[1]);
  auto process = RATEIO_TRY(
      run_worker(launch.name, launch.title, kLargestExchange, environment_for({}), theirs.get()));
  process->lifeline_ = std::move(lifeline);
  std::ignore = process->channel_.send(encode(ToWorker(launch)));
  return process;
}

Result<std::shared_ptr<Process>> Process::run_worker(const std::string& name,
                                                     const std::string& title, Bytes size,
                                                     std::vector<std::string> environment,
                                                     int input) {
  Descriptor inputs = RATEIO_TRY(make_shared_file("rateio-inputs", size));
  Descriptor outputs = RATEIO_TRY(make_shared_file("rateio-outputs", size));
  // The worker can only read its inputs, so it cannot hold a lock that the server needs to write.
  fchmod(inputs.get(), S_IRUSR);
  const std::string own = "/proc/self/fd/" + std::to_string(inputs.get());
  const Descriptor their_inputs(open(own.c_str(), O_RDONLY | O_CLOEXEC));
  if (!their_inputs) return cannot_start(errno);

  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    return cannot_start(errno);
  Descriptor socket(ends[0]);
  const Descriptor their_socket(ends[1]);
  fcntl(socket.get(), F_SETFL, O_NONBLOCK);
  // What it logs too quickly is dropped.
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return cannot_start(errno);
  Descriptor log(ends[0]);
  const Descriptor their_log(ends[1]);

  static_assert(kSocketDescriptor == 3 && kInputsDescriptor == 4 && kOutputsDescriptor == 5);
  const auto id =
      net::spawn({.program = "/proc/self/exe",
                  .arguments = {"rateio", "worker", "--", name},
                  .environment = std::move(environment),
                  .descriptors = {input, their_log.get(), their_log.get(), their_socket.get(),
                                  their_inputs.get(), outputs.get()},
                  .has_own_group = true});
  if (!id) return cannot_start(id.error());
  return std::make_shared<Process>(title, *id, std::move(socket), std::move(inputs),
                                   std::move(outputs), std::move(log));
}

Process::Process(std::string title, pid_t id, Descriptor socket, Descriptor inputs,
                 Descriptor outputs, Descriptor log)
    : title_(std::move(title)),
      id_(id),
      channel_(std::move(socket), std::move(inputs)),
      outputs_(std::move(outputs)),
      log_(std::move(log)),
      status_(open(("/proc/" + std::to_string(id) + "/status").c_str(), O_RDONLY | O_CLOEXEC)),
      lines_counted_(now()) {
  clock_getcpuclockid(id_, &clock_);
}

Result<Confinement> Process::greet(Duration patience) {
  for (const Time deadline = now() + patience; now() < deadline;) {
    channel_.flush();
    std::array<pollfd, 2> watched{{{channel_.socket(), POLLIN}, {questions(), POLLIN}}};
    poll(watched.data(), watched.size(), 20);
    if ((watched[1].revents & POLLIN) != 0) answer_question(questions(), id_, {});
    if (watched[0].revents == 0) continue;
    if (!channel_.receive(&questions_)) return fail(Code::kUnavailable, "{}", fate());
    while (const auto frame = RATEIO_TRY(channel_.next())) {
      FromWorker message;
      RATEIO_TRY(decode(frame->head, {}, message));
      if (const auto* confinement = std::get_if<Confinement>(&message)) return *confinement;
    }
  }
  return fail(Code::kUnavailable, "did not start within {}", to_string(patience));
}

bool Process::relay_log() {
  std::array<char, kLongestLine> bytes;
  const ssize_t size = read(log_.get(), bytes.data(), bytes.size());
  if (size == 0) log_ = {};
  if (size <= 0) return false;
  for (const char c : std::string_view(bytes.data(), size)) {
    if (c != '\n') partial_line_ += c;
    if (c == '\n' || partial_line_.size() == kLongestLine)
      write_line(std::exchange(partial_line_, {}));
  }
  return true;
}

void Process::drain_log() {
  for (int reads = 0; reads < kReadsOfAFullPipe && relay_log(); ++reads) {
  }
  if (lines_left_ >= 1) return;
  if (!std::exchange(has_flooded_, true)) {
    log::warning("{} says too much, so all but {} lines a second are dropped", title_,
                 kLinesASecond);
  }
  // So that a flood slows its sender, rather than take a core of the server's.
  std::this_thread::sleep_for(2ms);
}

void Process::write_line(std::string_view line) {
  if (lines_left_ < 1) return;
  --lines_left_;
  // Its own logger starts a line with the time and a level.
  constexpr size_t kLongestPrefix = 40;
  const size_t end = line.substr(0, kLongestPrefix).find(": ");
  const std::string_view prefix = line.substr(0, end == std::string_view::npos ? 0 : end);
  const bool is_info = prefix.ends_with(" info");
  const bool has_level = is_info || prefix.ends_with(" warning") || prefix.ends_with(" error");
  if (has_level) line.remove_prefix(end + 2);
  if (line.empty()) return;
  const std::string text = title_ + " says: " + tamed(line);
  log::Level level = is_info ? log::Level::kInfo : log::Level::kWarning;
  // A print is no sign of trouble in an interpreter.
  if (lifeline_ && !has_level) level = log::Level::kInfo;
  if (lifeline_ && prefix.ends_with(" error")) level = log::Level::kError;
  log::write(level, "{}", fmt::make_format_args(text));
}

Duration Process::cpu_time() const {
  timespec time{};
  if (!ending_) clock_gettime(clock_, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

std::optional<Vitals> Process::vitals(bool thorough) {
  const Time time = now();
  lines_left_ = std::min(
      kBurstOfLines,
      lines_left_ + kLinesASecond * to_seconds(time - std::exchange(lines_counted_, time)));

  std::array<char, 16'384> status;
  const ssize_t size = pread(status_.get(), status.data(), status.size() - 1, 0);
  status[std::max<ssize_t>(size, 0)] = '\0';
  const char state = *field(status.data(), "\nState:\t");
  if (state == 'Z' || state == 'X') return std::nullopt;
  const auto number = [&](const char* name) {
    return std::strtoull(field(status.data(), name), nullptr, 10);
  };
  const auto size_of = [](int file) {
    struct stat found{};
    fstat(file, &found);
    return static_cast<uint64_t>(found.st_blocks) * 512;
  };
  // The inputs that it has mapped are the server's, which counts them as the tenant's queue.
  const uint64_t inputs =
      std::min<uint64_t>(number("\nRssShmem:") << 10, size_of(channel_.outgoing()));
  const uint64_t held = (number("\nVmRSS:") + number("\nVmSwap:") + number("\nVmPTE:")) << 10;
  // Outputs are for a moment in both places, so each place has the whole limit.
  return Vitals{.cpu = cpu_time(),
                .memory = {std::max(held - std::min(held, inputs), size_of(outputs_.get()))},
                .threads = static_cast<uint32_t>(number("\nThreads:")),
                .stopped = state == 'T',
                .asleep = thorough && is_asleep("/proc/" + std::to_string(id_))};
}

void Process::release(uint64_t offset, Bytes size) {
  for (const int file : {channel_.outgoing(), outputs_.get()}) {
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size.count));
  }
}

void Process::kill() const {
  if (ending_) return;
  ::kill(id_, SIGKILL);
  // And the children of an interpreter.
  if (lifeline_) ::kill(-id_, SIGKILL);
}

bool Process::reap(Duration patience) {
  for (const Time deadline = now() + patience; !ending_; std::this_thread::sleep_for(500us)) {
    if (int status = 0; waitpid(id_, &status, WNOHANG) != 0) ending_ = status;
    if (ending_ || now() >= deadline) break;
  }
  return ending_.has_value();
}

std::string Process::fate() {
  // Its last threads may be of idle priority, and need a long time to get a core on which to end.
  // The last field of stat has the status before then.
  reap(20ms);
  const std::string stat = ending_ ? "" : stat_of("/proc/" + std::to_string(id_));
  const int status = ending_.value_or(
      static_cast<int>(std::strtol(stat.c_str() + (stat.rfind(' ') + 1), nullptr, 10)));
  relay_log();
  if (WIFSIGNALED(status)) return "was killed by " + signal_name(WTERMSIG(status));
  return "exited with status " + std::to_string(WEXITSTATUS(status));
}

}  // namespace rateio::engine::sandbox
