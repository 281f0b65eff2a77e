#include "engine/sandbox/supervisor.h"

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "engine/sandbox/broker.h"
#include "engine/sandbox/starter.h"
#include "engine/sandbox/vetting.h"

namespace rateio::engine::sandbox {
namespace {

using namespace std::chrono_literals;

// Between two examinations of a worker that has had an order lately, and of one that has not.
constexpr Duration kAlertGap = 20ms;
constexpr Duration kDozingGap = 500ms;
// Until shared memory is given back, and a worker that holds nothing is ended.
constexpr Duration kLinger = 1s;
constexpr Duration kStartLimit = 30s;
constexpr Duration kShortestBackOff = 100ms;
constexpr Duration kLongestBackOff = 30s;
// A worker that has lived this long was not in a loop of crashes.
constexpr Duration kHealthyLife = 1min;
// Copying more would hold up the sender, which serves other tenants too.
constexpr size_t kMostCopiedBySender = size_t{1} << 20;

bool steers_a_run(const Order& order) {
  return std::holds_alternative<YieldOrder>(order) || std::holds_alternative<CancelOrder>(order);
}

}  // namespace

Supervisor::Supervisor(std::shared_ptr<const Edition> edition, SandboxId id,
                       std::vector<device::Device> devices, Reporter report)
    : edition_(std::move(edition)),
      id_(id),
      devices_(std::move(devices)),
      report_(std::move(report)) {
  starter();
}

void Supervisor::send(Order order) {
  std::unique_lock lock(mutex_);
  if (stopping_) return;
  last_order_ = now();
  const auto* run = std::get_if<RunOrder>(&order);
  const bool is_quick = account_ && (run != nullptr ? !releasing_ && account_->can_run(*run) &&
                                                          size_of(*run) <= kMostCopiedBySender
                                                    : steers_a_run(order));
  if (!is_quick) {
    hand_to_thread(std::move(order));
    return;
  }
  account_->open(order, last_order_);
  if (run != nullptr) regions_[seat_of(*run)] = last_order_;
  if (std::exchange(dozing_, false)) wake();
  const std::shared_ptr<Process> process = process_;
  lock.unlock();
  transmit(*process, std::move(order));
}

void Supervisor::stop() {
  std::unique_lock lock(mutex_);
  stopping_ = true;
  wake();
  finished_.wait(lock, [&] { return !has_thread_; });
}

void Supervisor::hand_to_thread(Order order) {
  inbox_.push_back(std::move(order));
  wake();
  if (!std::exchange(has_thread_, true)) starter().send([this] { supervise(); });
}

void Supervisor::wake() const {
  if (alarm_) eventfd_write(alarm_.get(), 1);
}

void Supervisor::transmit(Process& process, Order order) {
  const auto* run = std::get_if<RunOrder>(&order);
  const uint64_t offset = run != nullptr ? seat_of(*run) * terms_->region_size.count : 0;
  const Result<> sent = process.channel().send(encode(ToWorker(std::move(order))), offset);
  if (sent && !process.channel().is_backed_up()) return;
  const std::scoped_lock lock(mutex_);
  if (!sent && process_.get() == &process)
    failure_ = "could not be sent work: " + sent.error().message;
  wake();
}

void Supervisor::supervise() {
  pthread_setname_np(pthread_self(), "sandbox");
  if (!terms_) {
    const std::shared_ptr<const Edition> edition = std::move(first_edition_);
    terms_ = terms_for(edition->config, edition->permits, id_, devices_);
  }
  {
    const std::scoped_lock lock(mutex_);
    // Without one, orders wait for the next examination.
    alarm_ = Descriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  }
  do {
    dispatch();
    if (dying_ && dying_->reap({})) dying_ = nullptr;
    Verdict verdict;
    if (!process_ && !dying_ && !waiting_.empty() && now() >= next_start_) verdict = launch();
    if (!verdict) verdict = attend();
    if (!verdict && process_ && now() >= next_examination_) verdict = examine();
    if (verdict) end_process(verdict);
  } while (!is_finished());
}

// Once this is true, the supervisor may be gone.
bool Supervisor::is_finished() {
  std::unique_lock lock(mutex_);
  if (stopping_) {
    lock.unlock();
    if (process_) end_process({});
    if (dying_) dying_->reap(5s);
    lock.lock();
  } else if (process_ || dying_ || !waiting_.empty() || !inbox_.empty()) {
    return false;
  }
  alarm_ = {};
  has_thread_ = false;
  finished_.notify_all();
  return true;
}

void Supervisor::dispatch() {
  std::unique_lock lock(mutex_);
  while (!inbox_.empty() && !stopping_) {
    Order order = std::move(inbox_.front());
    inbox_.pop_front();
    lock.unlock();
    dispatch(std::move(order));
    lock.lock();
  }
}

void Supervisor::dispatch(Order order) {
  if (auto* load = std::get_if<LoadOrder>(&order)) {
    process_ ? begin_load(std::move(*load)) : waiting_.push_back(std::move(*load));
    return;
  }
  if (const auto* cancel = std::get_if<CancelLoadOrder>(&order)) {
    const auto load = std::ranges::find_if(waiting_, [&](const LoadOrder& waiting) {
      return waiting.weights == cancel->weights && waiting.device == cancel->device;
    });
    if (load != waiting_.end()) {
      fail_load(*load, {Code::kUnavailable, "its worker is waiting to restart"});
      waiting_.erase(load);
    }
  }
  std::unique_lock lock(mutex_);
  std::optional<Report> answer;
  const auto* unload = std::get_if<UnloadOrder>(&order);
  if (auto* run = std::get_if<RunOrder>(&order)) {
    answer = take_on(*run);
  } else if (unload != nullptr && !(account_ && account_->holds(unload->weights, unload->device))) {
    answer = UnloadReport{unload->weights, unload->device};
  } else if (account_) {
    account_->open(order, now());
  }
  lock.unlock();
  if (answer) {
    report_(*std::move(answer));
  } else if (process_) {
    transmit(*process_, std::move(order));
  }
}

std::optional<Report> Supervisor::take_on(RunOrder& order) {
  if (!account_ || !account_->can_run(order)) {
    return RunReport{
        .run = order.run,
        .outputs = fail(Code::kUnavailable, "its worker was lost before the run began"),
        .started = now(),
        .mishap = RunReport::Mishap::kNotLoaded};
  }
  const std::optional<Error> refusal = account_->open_run(order, now());
  if (refusal) return RunReport{order.run, std::unexpected(*refusal), now()};
  regions_[seat_of(order)] = now();
  return std::nullopt;
}

void Supervisor::begin_load(LoadOrder order) {
  auto granted = grant_files(edition_.load()->config, id_, order.settings.source, order.files);
  if (!granted) {
    fail_load(order, granted.error());
    return;
  }
  // Other tenants' names are none of its business.
  order.settings.tenants.clear();
  order.settings.source = order.files.model;
  if (encode(ToWorker(order)).head.size() > kLargestHead.count) {
    fail_load(order, {Code::kTooLarge, "its settings take more than a worker's limit of " +
                                           to_string(kLargestHead)});
    return;
  }
  const Bytes size = granted->size;
  grants_[{order.weights, order.device}] = *std::move(granted);
  {
    const std::scoped_lock lock(mutex_);
    account_->open_load(order, size, now());
  }
  transmit(*process_, std::move(order));
}

void Supervisor::fail_load(const LoadOrder& order, Error error) {
  report_(LoadReport{order.model, order.device, std::unexpected(std::move(error))});
}

Supervisor::Verdict Supervisor::launch() {
  started_ = now();
  const auto process = Process::start(*terms_);
  if (!process) return process.error().message;
  {
    const std::scoped_lock lock(mutex_);
    process_ = *process;
  }
  const Result<Confinement> confinement = process_->greet(kStartLimit);
  if (!confinement) return confinement.error().message;
  const std::shared_ptr<const Edition> edition = edition_;
  const config::Config& config = edition->config;
  if (const auto gaps = gaps_in(*confinement); config.sandboxes.strict && !gaps.empty()) {
    return "was refused by sandbox.strict: it has " + gaps.front();
  }
  const Patience patience{config.sandboxes.hang_limit, config.sandboxes.run_limit,
                          config.load_timeout};
  {
    const std::scoped_lock lock(mutex_);
    account_.emplace(*terms_, patience, now(), process_->cpu_time());
  }
  for (LoadOrder& order : std::exchange(waiting_, {})) begin_load(std::move(order));
  return {};
}

// Waits for the next thing to happen.
Supervisor::Verdict Supervisor::attend() {
  Duration gap = kAlertGap;
  {
    const std::scoped_lock lock(mutex_);
    if (failure_) return failure_;
    if (!process_ && !dying_ && waiting_.empty()) return {};
    dozing_ = alarm_ && account_ && !account_->is_busy() && !account_->is_empty() &&
              regions_.empty() && now() - last_order_ > kLinger;
    if (dozing_) gap = kDozingGap;
  }
  std::array<pollfd, 4> watched{{{alarm_.get(), POLLIN}, {-1}, {-1}, {-1}}};
  if (process_) {
    Channel& channel = process_->channel();
    watched[1] = {channel.socket(),
                  channel.is_backed_up() ? short{POLLIN | POLLOUT} : short{POLLIN}};
    watched[2] = {process_->questions(), POLLIN};
    watched[3] = {process_->log(), POLLIN};
  }
  poll(watched.data(), watched.size(), static_cast<int>(gap / 1ms));
  if (eventfd_t count = 0; watched[0].revents != 0) eventfd_read(alarm_.get(), &count);
  if (watched[3].revents != 0) process_->relay_log();
  if ((watched[2].revents & POLLIN) != 0) {
    std::vector<int> granted;
    for (const auto& [weights, grant] : grants_) {
      for (const Descriptor& file : grant.files) granted.push_back(file.get());
    }
    answer_question(process_->questions(), process_->id(), granted);
  }
  if ((watched[1].revents & POLLOUT) != 0) process_->channel().flush();
  return (watched[1].revents & ~POLLOUT) != 0 ? read_reports() : Verdict();
}

Supervisor::Verdict Supervisor::read_reports() {
  Channel& channel = process_->channel();
  if (!channel.receive()) return process_->fate();
  while (true) {
    const auto frame = channel.next();
    if (frame && !*frame) return {};
    const Result<> accepted = frame ? accept(**frame) : std::unexpected(frame.error());
    if (accepted) continue;
    const Error& error = accepted.error();
    return error.code == Code::kUnavailable ? error.message : "sent " + error.message;
  }
}

// Fails with kUnavailable where the worker gives up of its own accord.
Result<> Supervisor::accept(const Channel::Frame& frame) {
  const Time time = now();
  const Duration cpu = process_->cpu_time();
  if (frame.size > std::min(terms_->region_size, terms_->memory).count) {
    return fail(Code::kTooLarge, "more tensors than its limit allows");
  }
  FromWorker message;
  RATEIO_TRY(decode(frame.head, RATEIO_TRY(copy_tensors(process_->outputs(), frame)), message));
  const auto revoke_unless_held = [&](WeightsId weights, DeviceId device) {
    if (!account_->holds(weights, device)) grants_.erase({weights, device});
  };
  std::unique_lock lock(mutex_);
  auto* report = std::get_if<Report>(&message);
  if (report == nullptr) return account_->close_ping();
  if (auto* run = std::get_if<RunReport>(report)) {
    const Account::Expected expected = RATEIO_TRY(account_->expect(run->run));
    lock.unlock();
    RATEIO_TRY(expected.language ? vet(*run, *expected.language)
                                 : vet(*run, *expected.outputs, expected.members));
    lock.lock();
    account_->close(*run, time, cpu);
  } else if (auto* load = std::get_if<LoadReport>(report)) {
    revoke_unless_held(RATEIO_TRY(account_->close(*load, time, cpu)), load->device);
  } else if (const auto* unload = std::get_if<UnloadReport>(report)) {
    RATEIO_TRY(account_->close(*unload, time, cpu));
    revoke_unless_held(unload->weights, unload->device);
  } else {
    return fail(Code::kUnavailable, "{}", tamed(std::get<LossReport>(*report).reason));
  }
  lock.unlock();
  report_(std::move(*report));
  return {};
}

Supervisor::Verdict Supervisor::examine() {
  std::unique_lock lock(mutex_);
  const bool thorough = account_->has_long_run();
  lock.unlock();
  const std::optional<Vitals> vitals = process_->vitals(thorough);
  if (!vitals) return process_->fate();
  const Time time = now();
  // Looking at every thread of a large machine takes a while.
  next_examination_ = time + kAlertGap / 2;

  lock.lock();
  if (Verdict verdict = account_->examine(*vitals, time)) return verdict;
  const bool ping = account_->wants_ping();
  const bool is_spare = account_->is_empty() && inbox_.empty() && time - last_order_ > kLinger;
  lock.unlock();
  if (ping) std::ignore = process_->channel().send(encode(ToWorker(Ping())));
  is_spare ? end_process({}) : release_idle_regions(time);
  return {};
}

void Supervisor::release_idle_regions(Time time) {
  std::vector<size_t> seats;
  std::unique_lock lock(mutex_);
  std::erase_if(regions_, [&](const auto& region) {
    if (time - region.second < kLinger || account_->has_run_on(region.first)) return false;
    seats.push_back(region.first);
    return true;
  });
  if (seats.empty()) return;
  releasing_ = true;
  lock.unlock();
  for (const size_t seat : seats) {
    process_->release(seat * terms_->region_size.count, terms_->region_size);
  }
  lock.lock();
  releasing_ = false;
}

void Supervisor::end_process(const Verdict& reason) {
  const char* whose = terms_->is_for_one_model ? "its worker process " : "this tenant's sandbox ";
  const Error error{Code::kUnavailable, whose + reason.value_or("") + "; it will be restarted"};
  std::vector<Report> reports;
  {
    const std::scoped_lock lock(mutex_);
    if (account_) reports = account_->abandon(error, now(), process_->cpu_time());
    account_.reset();
    dying_ = std::exchange(process_, nullptr);
    regions_.clear();
    failure_.reset();
  }
  grants_.clear();
  if (dying_) {
    dying_->kill();
    // Its memory should be back before the pool is told so, but not at any price in waiting.
    dying_->reap(100ms);
  }
  if (!reason) return;

  const Time time = now();
  if (time - started_ > kHealthyLife) back_off_ = {};
  back_off_ = std::clamp(2 * back_off_, kShortestBackOff, kLongestBackOff);
  next_start_ = time + back_off_;
  log::error("{} {}; it may restart in {}", terms_->title, *reason, to_string(back_off_));
  report_(LossReport{*reason});
  for (Report& report : reports) report_(std::move(report));
  for (const LoadOrder& order : std::exchange(waiting_, {})) fail_load(order, error);
}

}  // namespace rateio::engine::sandbox
