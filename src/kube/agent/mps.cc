#include "kube/agent/mps.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/agent/launch.h"

namespace rateio::kube::agent {
namespace {

// In a card's folder. The first has the compute mode that the card had, and is there for as long as
// the card is the daemon's.
constexpr const char* kOldMode = "old-compute-mode";
constexpr const char* kOneUser = "one-user";

bool soon(const auto& holds) {
  for (const Time deadline = now() + std::chrono::seconds(2); !holds();) {
    if (now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
  return true;
}

// Containers have these mounted, so they are never replaced while a pod has the card.
Result<> make_daemon_folders(const fs::path& folder) {
  for (const char* name : {"pipe", "shm", "log"}) {
    std::error_code problem;
    fs::create_directories(folder / name, problem);
    if (!problem) fs::permissions(folder / name, fs::perms::all | fs::perms::sticky_bit, problem);
    if (problem) {
      return fail(Code::kUnavailable, "cannot make {}: {}", (folder / name).string(),
                  problem.message());
    }
  }
  return {};
}

}  // namespace

MpsDaemons::MpsDaemons(Host host, const fs::path& run, const Survey& survey, FetchPods fetch)
    : host_(std::move(host)), folder_(run / "mps"), survey_(survey), fetch_(std::move(fetch)) {
  std::error_code ignored;
  for (const fs::directory_entry& card : fs::directory_iterator(folder_, ignored)) {
    if (fs::exists(card.path() / kOldMode, ignored)) problems_[card.path().filename()];
  }
}

bool MpsDaemons::serves_one_user(const std::string& card) const {
  std::error_code ignored;
  return fs::exists(folder_ / card / kOneUser, ignored);
}

Result<std::string> MpsDaemons::control(const std::string& card, std::vector<std::string> flags,
                                        const std::string& command) const {
  const Driver& driver = *survey_.driver();
  if (driver.mps_control.empty()) {
    return fail(Code::kInternal, "the driver under {} has no nvidia-cuda-mps-control",
                driver.root.string());
  }
  const std::string inside = folder_inside(driver, folder_ / card);
  Launch launch{
      .arguments = std::move(flags),
      .variables = {"CUDA_VISIBLE_DEVICES=" + card, "CUDA_MPS_PIPE_DIRECTORY=" + inside + "/pipe",
                    "CUDA_MPS_LOG_DIRECTORY=" + inside + "/log",
                    "PATH=" + driver.mps_control.parent_path().string() + ":/usr/bin:/bin",
                    "LD_LIBRARY_PATH=" + driver.libraries.string()},
      .input = command.empty() ? "" : command + "\n",
      .folder = folder_ / card,
      .outlives_agent = command.empty()};
  launch.arguments.insert(launch.arguments.begin(), driver.mps_control);
  return run_on_node(host_, driver, launch);
}

Result<> MpsDaemons::probe(const std::string& card) const {
  const std::string answer = RATEIO_TRY(control(card, {}, "get_default_active_thread_percentage"));
  if (double percent = 0; std::istringstream(answer) >> percent) return {};
  return fail(Code::kUnavailable, "the daemon answered {}", quote(trim(answer)));
}

Result<> MpsDaemons::start(const device::Board& board) {
  const std::string& card = board.card.uuid;
  const device::Boards& nvml = *survey_.nvml();
  const int mode = RATEIO_TRY(nvml.compute_mode(board));
  RATEIO_TRY(make_daemon_folders(folder_ / card));
  if (!problems_.contains(card)) {
    RATEIO_TRY(write_text(folder_ / card / kOldMode, std::to_string(mode)));
    problems_[card];
  }
  // A program that misses the daemon then cannot get onto the card beside its server.
  if (mode != device::Boards::kExclusiveProcess) {
    RATEIO_TRY(nvml.set_compute_mode(board, device::Boards::kExclusiveProcess));
  }
  Result<> answered = probe(card);
  if (answered || answered.error().code != Code::kUnavailable) return answered;
  const auto comes_up = [&] {
    soon([&] { return (answered = probe(card)).has_value(); });
    return answered;
  };
  std::error_code ignored;
  fs::remove(folder_ / card / kOneUser, ignored);
  // An older driver does not know the flag for all users.
  if (!control(card, {"-d", "-M"}, "") || !comes_up()) {
    RATEIO_TRY(control(card, {"-d"}, ""));
    RATEIO_TRY(write_text(folder_ / card / kOneUser, ""));
    RATEIO_TRY(comes_up());
  }
  log::info("started the MPS daemon of card {}, for {}", card,
            serves_one_user(card) ? "one user at a time" : "all users");
  return {};
}

Result<fs::path> MpsDaemons::ensure(const device::Board& board) {
  const std::string& card = board.card.uuid;
  const Result<> started = start(board);
  const std::string problem = started ? "" : started.error().message;
  if (problems_.contains(card)) problems_[card] = problem;
  if (started) return folder_ / card / "pipe";
  return fail(Code::kUnavailable, "the MPS daemon of card {} does not answer: {}", card, problem);
}

Result<> MpsDaemons::release(const device::Board& board) {
  const std::string& card = board.card.uuid;
  if (!problems_.contains(card)) return {};
  if (std::ranges::any_of(board.processes, &device::BoardProcess::is_mps_client) ||
      has_mps_pods(RATEIO_TRY(fetch_()), card)) {
    return fail(Code::kUnavailable, "card {} still has MPS clients", card);
  }
  const auto is_gone = [&] {
    const Result<> answered = probe(card);
    return !answered && answered.error().code != Code::kTimeout;
  };
  std::ignore = control(card, {}, "quit");
  if (!soon(is_gone))
    return fail(Code::kUnavailable, "the MPS daemon of card {} does not stop", card);
  int mode = 0;
  std::istringstream(read_text(folder_ / card / kOldMode).value_or("0")) >> mode;
  if (survey_.nvml()->compute_mode(board) != mode) {
    RATEIO_TRY(survey_.nvml()->set_compute_mode(board, mode));
  }
  std::error_code ignored;
  for (const char* name : {kOldMode, kOneUser, "pipe", "shm"}) {
    fs::remove_all(folder_ / card / name, ignored);
  }
  problems_.erase(card);
  terminated_.erase(card);
  log::info("stopped the MPS daemon of card {}", card);
  return {};
}

void MpsDaemons::tend(const device::Board& board, const Pods& pods) {
  if (!problems_.contains(board.card.uuid) || board.reading.lost) return;
  if (has_mps_pods(pods, board.card.uuid)) {
    std::ignore = ensure(board);
  } else {
    std::ignore = release(board);
  }
}

void MpsDaemons::terminate(const device::Board& board, std::span<const uint32_t> clients) {
  const std::string& card = board.card.uuid;
  if (!problems_.contains(card)) return;
  const auto before = std::exchange(terminated_[card], {clients.begin(), clients.end()});
  for (const uint32_t client : clients) {
    if (before.contains(client)) continue;
    std::istringstream servers(control(card, {}, "get_server_list").value_or(""));
    for (uint32_t server = 0; servers >> server;) {
      const auto answer = control(card, {}, fmt::format("terminate_client {} {}", server, client));
      log::info("ended the work of MPS client {} on card {}: {}", client, card,
                answer ? "its status is " + quote(trim(*answer)) : answer.error().message);
      // The command is known to hang, and each would then take its whole timeout.
      if (!answer) return;
    }
  }
}

}  // namespace rateio::kube::agent
