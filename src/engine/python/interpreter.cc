#include "engine/python/interpreter.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <fstream>
#include <future>

#include "base/clock.h"
#include "engine/sandbox/starter.h"

namespace rateio::engine::python {
namespace {

using namespace std::chrono_literals;

constexpr int kWatchMilliseconds = 20;
constexpr int kIdleMilliseconds = 500;
constexpr uint32_t kMostConfinedThreads = 256;
// Shared memory beyond this is given back after each run.
constexpr Bytes kSharedMemoryKept = mebibytes(16);

}  // namespace

struct Interpreter::Keeper {
  void keep(const sandbox::Launch& launch) {
    pthread_setname_np(pthread_self(), "python");
    const Result<std::shared_ptr<sandbox::Process>> started = sandbox::Process::start(launch);
    process.set_value(started);
    if (!started) return;
    sandbox::Process& own = **started;
    std::optional<std::string> breach;
    for (Time checked = now(); now() < deadline.load();) {
      const bool is_dismissed = deadline.load() != kNever;
      std::array<pollfd, 2> watched{
          {{own.log_pipe(), POLLIN}, {is_dismissed ? -1 : wake.get(), POLLIN}}};
      poll(watched.data(), watched.size(), is_dismissed ? 2 : kIdleMilliseconds);
      if (watched[0].revents != 0) own.drain_log();
      if (!is_dismissed && now() < checked + 100ms) continue;
      checked = now();
      const std::optional<sandbox::Vitals> vitals = own.vitals(false);
      if (!vitals && is_dismissed) break;
      if (vitals && !breach) breach = find_breach(launch, *vitals);
      // It is not reaped until it is dismissed, so its id stays its own.
      if (!vitals || breach) own.kill();
    }
    own.kill();
    own.drain_log();
    const std::string ending = own.fate();
    // At idle priority it may need a long time to get a core on which to end.
    own.reap(200ms);
    said.set_value(breach.value_or(ending));
    while (!own.reap(1s)) std::this_thread::sleep_for(1s);
  }

  std::optional<std::string> find_breach(const sandbox::Launch& launch,
                                         const sandbox::Vitals& vitals) const {
    if (vitals.memory > launch.memory) return "went over its limit of " + to_string(launch.memory);
    if (!launch.is_confined) return std::nullopt;
    if (vitals.threads > kMostConfinedThreads) return "started hundreds of threads";
    if (vitals.cpu - launch.most_unbilled <= billed.load()) return std::nullopt;
    return "used " + to_string(launch.most_unbilled) +
           " of CPU time between runs (sandbox.hang_limit)";
  }

  std::promise<Result<std::shared_ptr<sandbox::Process>>> process;
  std::atomic<Duration> billed = Duration::max();
  std::atomic<Time> deadline = kNever;
  const sandbox::Descriptor wake{eventfd(0, EFD_CLOEXEC)};
  std::promise<std::string> said;
  const std::shared_future<std::string> fate = said.get_future();
};

Result<std::unique_ptr<Interpreter>> Interpreter::start(sandbox::Launch launch) {
  const auto keeper = std::make_shared<Keeper>();
  auto started = keeper->process.get_future();
  sandbox::starter().send([keeper, launch = std::move(launch)] { keeper->keep(launch); });
  return std::unique_ptr<Interpreter>(new Interpreter(keeper, RATEIO_TRY(started.get())));
}

Interpreter::Interpreter(std::shared_ptr<Keeper> keeper, std::shared_ptr<sandbox::Process> process)
    : keeper_(std::move(keeper)),
      process_(std::move(process)),
      proc_("/proc/" + std::to_string(process_->id())),
      sizes_(open((proc_ / "statm").c_str(), O_RDONLY | O_CLOEXEC)) {
  clock_getcpuclockid(process_->id(), &clock_);
}

Interpreter::~Interpreter() {
  dismiss({});
  keeper_->fate.wait();
}

void Interpreter::dismiss(Duration grace) {
  Time never = kNever;
  if (!keeper_->deadline.compare_exchange_strong(never, now() + grace)) return;
  if (grace > Duration::zero()) shutdown(process_->channel().socket(), SHUT_WR);
  eventfd_write(keeper_->wake.get(), 1);
}

std::string Interpreter::kill() {
  dismiss({});
  return keeper_->fate.get();
}

Result<sandbox::Channel::Frame> Interpreter::receive(const Watch& watch) {
  sandbox::Channel& channel = process_->channel();
  for (Time watched = now();;) {
    const Result<std::optional<sandbox::Channel::Frame>> frame = channel.next();
    if (frame && *frame) return **frame;
    if (!frame) {
      kill();
      return fail(Code::kUnavailable, "sent {}", frame.error().message);
    }
    const bool is_backed_up = channel.is_backed_up();
    pollfd ready{channel.socket(), static_cast<short>(is_backed_up ? POLLIN | POLLOUT : POLLIN)};
    const bool has_news = poll(&ready, 1, kWatchMilliseconds) > 0;
    if (is_backed_up) channel.flush();
    // A child of its own may keep the socket open after it has died.
    if (has_news ? !channel.receive() : resident() == Bytes{}) {
      return fail(Code::kUnavailable, "{}", kill());
    }
    if (has_news && now() < watched + std::chrono::milliseconds(kWatchMilliseconds)) continue;
    watched = now();
    if (Result<> goes_on = watch(); !goes_on) {
      kill();
      return std::unexpected(std::move(goes_on).error());
    }
  }
}

Result<Buffer> Interpreter::take_tensors(const sandbox::Channel::Frame& frame, size_t sent) {
  Result<Buffer> tensors = sandbox::copy_tensors(process_->outputs(), frame);
  const Bytes used{std::max<uint64_t>(frame.size, sent)};
  if (used > kSharedMemoryKept) process_->release(0, used);
  return tensors;
}

Duration Interpreter::cpu_time() const {
  timespec time{};
  clock_gettime(clock_, &time);
  return keeper_->billed = std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

Bytes Interpreter::resident() const {
  // In pages: what it has mapped, and what is resident.
  std::array<char, 64> text{};
  if (pread(sizes_.get(), text.data(), text.size() - 1, 0) <= 0) return {};
  char* rest = nullptr;
  if (std::strtoull(text.data(), &rest, 10) == 0) return {};
  // Just after an exec, a living process may have none.
  return {std::max(1ULL, std::strtoull(rest, nullptr, 10)) * getpagesize()};
}

bool Interpreter::is_runnable() const { return sandbox::stat_of(proc_).starts_with('R'); }

void Interpreter::pin(int core) {
  if (std::exchange(core_, core) == core) return;
  cpu_set_t cores;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  sched_setaffinity(process_->id(), sizeof(cores), &cores);
}

void Interpreter::make_idle() const {
  const sched_param parameters{};
  std::error_code error;
  for (std::filesystem::directory_iterator thread(proc_ / "task", error), end; thread != end;
       thread.increment(error)) {
    sched_setscheduler(std::stoi(thread->path().filename()), SCHED_IDLE, &parameters);
  }
}

}  // namespace rateio::engine::python
