#include "engine/sandbox/account.h"

#include <algorithm>

#include "engine/sandbox/protocol.h"
#include "engine/sandbox/vetting.h"

namespace rateio::engine::sandbox {
namespace {

using namespace std::chrono_literals;

// A longer gap between two examinations is the server's own.
constexpr Duration kLongestGap = 1s;
constexpr Duration kLongRun = 100ms;

// CPU time that is not billed. For a run: a fixed part, a part of its time, and one for its
// tensors.
constexpr Duration kOverheadOfRun = 200us;
constexpr double kOverheadPart = 0.02;
constexpr Duration kOverheadOfByte = 2ns;
// For being alive.
constexpr double kIdlePart = 0.01;
// For each further thread of a script, which spins for a while before it sleeps.
constexpr Duration kOverheadOfThread = 2ms;
// A load, or a run on a card, may keep this many threads busy, beside those of libllama.
constexpr uint32_t kThreadsOfChore = 2;

size_t bytes_in(const backend::Tensors& tensors) {
  size_t size = 0;
  for (const Tensor& tensor : tensors) size += tensor.data.size();
  return size;
}

std::unexpected<Error> unasked() { return fail(Code::kInternal, "an answer to nothing"); }

std::string beyond(std::string_view what, Duration limit, std::string_view key) {
  return std::string(what) + " for more than " + to_string(limit) + " (" + std::string(key) + ")";
}

}  // namespace

Account::Account(Terms terms, Patience patience, Time now, Duration cpu)
    : terms_(std::move(terms)), patience_(patience), meter_(cpu), examined_(now) {
  for (uint32_t id = 0; id < terms_.devices.size(); ++id) {
    lanes_.insert(lanes_.end(), terms_.devices[id].lanes.size(), DeviceId{id});
  }
  marks_.resize(lanes_.size() * pool::kSeats);
}

bool Account::can_run(const RunOrder& order) const {
  return loaded_.contains({order.model, lanes_[index_of(order.lane)]});
}

bool Account::holds(WeightsId weights, DeviceId device) const {
  return held_.contains({weights, device});
}

bool Account::has_long_run() const {
  return std::ranges::any_of(runs_,
                             [&](const Run& run) { return examined_ - run.sent > kLongRun; });
}

bool Account::has_run_on(size_t seat) const {
  return std::ranges::contains(runs_, seat, &Run::seat);
}

bool Account::is_lowly(const Run& run) const {
  return !run.on_card &&
         (run.seat % pool::kSeats >= pool::kOnlineSeats || marks_[run.seat].yielded == run.id);
}

void Account::open(const Order& order, Time now) {
  std::visit([&](const auto& kind) { this->note(kind, now); }, order);
}

std::optional<Error> Account::open_run(RunOrder& order, Time now) {
  std::optional<Error> refusal;
  if (size_of(order) + kAlignment > terms_.region_size.count) {
    refusal = {Code::kTooLarge,
               "a sandbox takes at most " + to_string(terms_.region_size) + " in one run"};
    if (!order.script) return refusal;
    order.script->feeds.clear();
  }
  note(order, now);
  runs_.back().refusal = std::move(refusal);
  return std::nullopt;
}

void Account::open_load(const LoadOrder& order, Bytes files, Time now) {
  note(order, now);
  chores_.back().files = files;
}

void Account::note(const RunOrder& order, Time now) {
  const DeviceId device = lanes_[index_of(order.lane)];
  Run& run = runs_.emplace_back(order.run, seat_of(order), now);
  run.copy = {order.model, device};
  Loaded& loaded = loaded_.at(run.copy);
  run.expected = {loaded.outputs, order.inputs.size()};
  if (loaded.sequences)
    run.expected.language = std::make_shared<Due>(loaded.sequences->open(order));
  run.bytes = size_of(order);
  run.on_card = terms_.devices[index_of(device)].cuda_index.has_value();
  run.threads = run.on_card ? kThreadsOfChore + (order.script ? terms_.cores : 0)
                            : 1 + static_cast<uint32_t>(order.more_lanes.size());
}

void Account::note(const LoadOrder& order, Time now) {
  chores_.push_back({order.weights, order.device, now, order});
  chores_.back().threads = kThreadsOfChore + (order.layout ? terms_.cores : 0);
}

void Account::note(const UnloadOrder& order, Time now) {
  chores_.push_back({.weights = order.weights,
                     .device = order.device,
                     .sent = now,
                     .park = order.park,
                     .threads = kThreadsOfChore});
  std::erase_if(loaded_, [&](const auto& entry) {
    return entry.first.second == order.device && entry.second.weights == order.weights;
  });
}

void Account::note(const CancelLoadOrder& order, Time /*now*/) {
  for (Chore& chore : chores_) {
    if (chore.load && chore.weights == order.weights && chore.device == order.device) {
      chore.age.cancelled = chore.age.cancelled.value_or(0s);
    }
  }
}

void Account::note(const YieldOrder& order, Time /*now*/) {
  std::optional<RunId>& mark = marks_[seat_of(order)].yielded;
  mark = std::max(mark, std::optional(order.run));
}

void Account::note(const CancelOrder& order, Time /*now*/) {
  std::optional<RunId>& mark = marks_[seat_of(order)].cancelled;
  mark = std::max(mark, std::optional(order.run));
}

bool Account::wants_ping() {
  if (pinged_ || !is_busy() || silence_ < patience_.hang_limit / 10) return false;
  silence_ = {};
  pinged_ = true;
  return true;
}

Result<> Account::close_ping() {
  if (!std::exchange(pinged_, false)) return unasked();
  return {};
}

template <typename LeftOut>
Duration Account::room(Time from, Time now, LeftOut left_out) const {
  Duration sum{};
  const auto span = [&](Time sent) { return std::max(Duration(), now - std::max(from, sent)); };
  for (const Run& run : runs_) {
    if (!left_out(run)) sum += span(run.sent) * run.threads;
  }
  for (const Chore& chore : chores_) sum += span(chore.sent) * chore.threads;
  return sum;
}

Result<Account::Expected> Account::expect(RunId run) const {
  const auto found = std::ranges::find(runs_, run, &Run::id);
  if (found == runs_.end()) return unasked();
  return found->expected;
}

void Account::close(RunReport& report, Time now, Duration cpu) {
  const auto run = std::ranges::find(runs_, report.run, &Run::id);
  // The seat was taken for this long, whatever the worker says.
  report.started = run->sent;
  report.took = std::max(Duration(), now - run->sent);
  size_t bytes = run->bytes;
  if (report.outputs) {
    for (const backend::Tensors& outputs : *report.outputs) bytes += bytes_in(outputs);
  }
  const Duration overhead = kOverheadOfRun + static_cast<int64_t>(bytes) * kOverheadOfByte +
                            (run->threads - 1) * kOverheadOfThread;
  const Duration most = report.took * run->threads;
  meter_.observe(cpu);
  if (run->on_card) {
    report.device_time = report.took;
    meter_.excuse(overhead + most);
  } else {
    const Duration claimed = std::clamp(report.device_time, {}, most);
    report.device_time =
        meter_.charge(claimed, most, room({}, now, [&](const Run& open) { return &open == &*run; }),
                      overhead + scaled(claimed, kOverheadPart));
  }
  report.paused = is_lowly(*run) ? report.took - report.device_time / run->threads : Duration();
  if (run->refusal && report.outputs) report.outputs = std::unexpected(*run->refusal);
  if (const auto loaded = loaded_.find(run->copy);
      loaded != loaded_.end() && loaded->second.sequences) {
    loaded->second.sequences->close(*run->expected.language, report.progress);
  }
  runs_.erase(run);
  if (!is_busy()) meter_.settle();
}

Result<WeightsId> Account::close(LoadReport& report, Time now, Duration cpu) {
  const auto chore = std::ranges::find_if(chores_, [&](const Chore& open) {
    return open.load && open.load->model == report.model && open.device == report.device;
  });
  if (chore == chores_.end()) return unasked();
  const std::optional<backend::llama::Layout>& layout = chore->load->layout;
  RATEIO_TRY(
      vet(report, *chore->load, terms_.memory + (layout ? terms_.language_budget : Bytes{})));
  report.took = std::max(Duration(), now - chore->sent);
  const WeightsId weights = chore->weights;
  if (report.served) {
    held_[{weights, report.device}] = layout ? memory_for(terms_, *layout) : Bytes{};
    loaded_[{report.model, report.device}] = {
        weights, std::make_shared<std::vector<TensorSpec>>(report.served->signature.outputs),
        std::optional<Sequences>(report.served->language)};
  }
  finish(chore, now, cpu);
  return weights;
}

Result<> Account::close(const UnloadReport& report, Time now, Duration cpu) {
  const auto chore = std::ranges::find_if(chores_, [&](const Chore& open) {
    return !open.load && open.weights == report.weights && open.device == report.device;
  });
  if (chore == chores_.end()) return unasked();
  if (!chore->park) held_.erase({report.weights, report.device});
  finish(chore, now, cpu);
  return {};
}

void Account::finish(std::vector<Chore>::iterator chore, Time now, Duration cpu) {
  meter_.observe(cpu);
  meter_.excuse(std::max(Duration(), now - chore->sent) * chore->threads);
  chores_.erase(chore);
  if (!is_busy()) meter_.settle();
}

Bytes Account::memory_limit() const {
  Bytes limit = terms_.memory;
  for (const auto& [weights, more] : held_) limit = limit + more;
  for (const Chore& chore : chores_) {
    limit = limit + (chore.load && chore.load->layout
                         ? memory_for(terms_, *chore.load->layout) + chore.files
                         : Bytes{kLoadGrowth * chore.files.count});
  }
  return limit;
}

std::optional<std::string> Account::examine(const Vitals& vitals, Time now) {
  const Duration gap = now - std::exchange(examined_, now);
  meter_.observe(vitals.cpu);
  meter_.excuse(scaled(gap, kIdlePart));
  if (!is_busy()) meter_.settle();

  if (const Bytes limit = memory_limit(); vitals.memory > limit) {
    return "held " + to_string(vitals.memory) + " of memory, over its limit of " +
           to_string(limit) + " (the " + (terms_.is_for_one_model ? "model" : "tenant") +
           "'s memory and sandbox.overhead)";
  }
  if (vitals.threads > terms_.threads) {
    return "started more than " + std::to_string(terms_.threads) + " threads";
  }
  // Its seats are held from everyone else, so this is not waited out.
  const bool stopped = vitals.stopped && is_busy();
  if (std::exchange(was_stopped_, stopped) && stopped) return "was stopped by a signal";

  const Duration passed = std::min(gap, kLongestGap);
  silence_ += passed;
  if (pinged_ && silence_ > patience_.hang_limit) {
    return beyond("did not answer", patience_.hang_limit, "sandbox.hang_limit");
  }
  if (auto reason = examine_ages(passed, vitals.asleep, now)) return reason;
  return examine_cpu_time(now);
}

std::optional<std::string> Account::examine_ages(Duration passed, bool asleep, Time now) {
  const auto grow = [&](Age& age, Time sent) {
    age.open += std::clamp(now - sent, {}, passed);
    if (age.cancelled) *age.cancelled += passed;
  };
  for (Run& run : runs_) {
    if (!is_lowly(run) || asleep) grow(run.age, run.sent);
    if (!run.cancellation && marks_[run.seat].cancelled == run.id) {
      run.age.cancelled = Duration();
      run.cancellation = {now, meter_.unexplained()};
    }
    if (run.age.cancelled > patience_.hang_limit) {
      return beyond("went on with a cancelled run", patience_.hang_limit, "sandbox.hang_limit");
    }
    if (run.age.open > patience_.run_limit) {
      return beyond("kept one run going", patience_.run_limit, "sandbox.run_limit");
    }
  }
  for (Chore& chore : chores_) {
    grow(chore.age, chore.sent);
    if (chore.age.cancelled > patience_.hang_limit) {
      return beyond("went on with a cancelled load", patience_.hang_limit, "sandbox.hang_limit");
    }
    if (chore.age.open > patience_.load_limit + patience_.hang_limit) {
      return beyond(chore.load ? "loaded a model" : "unloaded a model", patience_.load_limit,
                    "loading.timeout");
    }
  }
  return std::nullopt;
}

// Nobody knows which thread has which run. But where some runs have together used more than their
// threads times a limit, one of them has passed it.
std::optional<std::string> Account::examine_cpu_time(Time now) const {
  const Duration used = meter_.unexplained();
  if (used - room({}, now, [](const Run&) { return false; }) > patience_.hang_limit) {
    return beyond("used the CPU outside its runs", patience_.hang_limit, "sandbox.hang_limit");
  }
  const auto threads_of = [&](const auto& is_counted) {
    int64_t threads = 0;
    for (const Run& run : runs_) threads += is_counted(run) ? run.threads : 0;
    return threads;
  };
  const auto lowly = [&](const Run& run) { return is_lowly(run); };
  if (const auto count = threads_of(lowly);
      count > 0 && (used - room({}, now, lowly)) / count > patience_.run_limit) {
    return beyond("kept one run going", patience_.run_limit, "sandbox.run_limit");
  }
  const auto cancelled = [&](const Run& run) { return is_lowly(run) && run.cancellation; };
  const auto count = threads_of(cancelled);
  for (const Run& run : runs_) {
    if (!cancelled(run)) continue;
    const auto [since, used_before] = *run.cancellation;
    if ((used - used_before - room(since, now, cancelled)) / count > patience_.hang_limit) {
      return beyond("went on with a cancelled run", patience_.hang_limit, "sandbox.hang_limit");
    }
  }
  return std::nullopt;
}

std::vector<Report> Account::abandon(const Error& error, Time now, Duration cpu) {
  std::vector<Report> reports;
  for (const Chore& chore : std::exchange(chores_, {})) {
    if (chore.load) {
      reports.emplace_back(
          LoadReport{chore.load->model, chore.device, std::unexpected(error), now - chore.sent});
    } else {
      reports.emplace_back(UnloadReport{chore.weights, chore.device});
    }
  }
  // Those that were not paused come first, and claim all the time that they can have used.
  std::ranges::stable_partition(runs_, [&](const Run& run) { return !is_lowly(run); });
  while (!runs_.empty()) {
    RunReport report{.run = runs_.front().id,
                     .outputs = std::unexpected(error),
                     .device_time = Duration::max(),
                     .mishap = RunReport::Mishap::kWorkerLost};
    close(report, now, cpu);
    reports.emplace_back(std::move(report));
  }
  return reports;
}

}  // namespace rateio::engine::sandbox
