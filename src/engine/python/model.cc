#include "engine/python/model.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "engine/cache/files.h"
#include "engine/cache/record.h"
#include "engine/catalog.h"
#include "engine/python/messages.h"

namespace rateio::engine::python {
namespace {

using namespace std::chrono_literals;

// An interpreter with numpy.
constexpr Bytes kLeastProcess = mebibytes(32);
constexpr Duration kLeastStart = 200ms;
constexpr Duration kTimeToFinalize = 5s;
// An interpreter's size wavers, so a smaller change is worth neither a new plan nor a kill.
constexpr Bytes kNotableChange = mebibytes(4);

std::string record_key(const config::Model& model, const ModelFiles& files) {
  return digest_of_text(fmt::format("python\n{}\n{}\n{}\n{}", files.model.string(), model.stamp,
                                    model.python->environment.string(),
                                    model.instances.value_or(1)));
}

// Holds a run to its time and its memory.
class RunWatch {
 public:
  RunWatch(Interpreter& process, const config::Python& limits, bool is_lowly, Bytes allowance)
      : process_(process), limits_(limits), is_lowly_(is_lowly), allowance_(allowance) {}

  // `before` is the process's size, and `cpu` its CPU time, as the run began.
  Result<> check(Bytes before, Duration cpu, bool is_cancelled) {
    const Duration passed = now() - std::exchange(checked_, now());
    const Duration worked = process_.cpu_time() - cpu;
    // Time for which it makes way for others is not its own.
    spent_ += is_lowly_ && process_.is_runnable() ? worked - worked_ : passed;
    worked_ = worked;
    growth = std::max(growth, std::max(process_.resident(), before) - before);
    if (growth > allowance_ && growth - allowance_ > kNotableChange) {
      return fail(Code::kTooLarge, "took {} for a run that was allowed {}", to_string(growth),
                  to_string(allowance_));
    }
    if (is_cancelled && !cancelled_at_) {
      cancelled_at_ = spent_;
      RATEIO_TRY(process_.send({.head = "null"}));
    }
    if (cancelled_at_ && spent_ - *cancelled_at_ > limits_.hang_limit) {
      return fail(Code::kUnavailable, "went on with a cancelled run for {} (sandbox.hang_limit)",
                  to_string(limits_.hang_limit));
    }
    if (spent_ <= limits_.run_limit) return {};
    return fail(Code::kUnavailable, "did not end a run within {} (sandbox.run_limit)",
                to_string(limits_.run_limit));
  }

  Bytes growth;

 private:
  Interpreter& process_;
  const config::Python& limits_;
  const bool is_lowly_;
  const Bytes allowance_;
  Time checked_ = now();
  Duration worked_{};
  Duration spent_{};
  std::optional<Duration> cancelled_at_;
};

}  // namespace

std::vector<pool::Footprint> expected_footprints(const config::Model& model,
                                                 const ModelFiles& files, size_t devices,
                                                 const GraphCache& cache) {
  const Bytes guess{kLeastProcess.count * model.instances.value_or(1)};
  const Record record =
      read_record(cache, record_key(model, files))
          .value_or(Record{{.weights = guess, .load_peak = guess, .reload_time = kLeastStart}});
  return {devices, record.footprint};
}

Result<std::shared_ptr<Model>> Model::load(const LoadOrder& order, const device::Device& device,
                                           const GraphCache& cache, const std::stop_token& stop) {
  const config::Model& settings = order.settings;
  RATEIO_CHECK(!settings.sandbox || settings.python->fence);
  auto model =
      std::make_shared<Model>(order, device, RATEIO_TRY(open_environment(*settings.python, stop)));
  const Time began = now();
  const size_t count = model->instances_.size() / 2;
  const size_t first = settings.highest_class == Class::kOnline || device.cuda_index ? 0 : count;
  for (size_t index = first; index < first + count; ++index) RATEIO_TRY(model->launch(index));
  for (size_t index = first; index < first + count; ++index) {
    model->served_ = RATEIO_TRY(model->await_greeting(index, [&]() -> Result<> {
      if (stop.stop_requested()) return fail(Code::kCancelled, "was stopped");
      return {};
    }));
  }
  model->reported_ = model->resident().count;
  model->load_time_ = now() - began;
  write_record(cache, record_key(settings, order.files), {model->footprint()});
  return model;
}

Model::Model(const LoadOrder& order, device::Device device, Environment environment)
    : settings_(order.settings),
      files_(order.files),
      device_(std::move(device)),
      environment_(std::move(environment)),
      instances_(size_t{2} * settings_.instances.value_or(1)) {}

Model::~Model() { close(); }

pool::Footprint Model::footprint() const {
  const Bytes size{reported_};
  return {.weights = size, .load_peak = size, .reload_time = load_time_, .is_measured = true};
}

void Model::close() {
  is_closed_ = true;
  for (Instance& instance : instances_) {
    if (instance.is_taken.test_and_set()) continue;
    if (instance.process) instance.process->dismiss(kTimeToFinalize);
  }
}

Result<> Model::launch(size_t index) {
  const config::Python& python = *settings_.python;
  const std::string name = "python/" + settings_.name;
  const auto number = static_cast<uint32_t>(index % (instances_.size() / 2));
  sandbox::Launch launch{.name = name,
                         .title = describe(settings_),
                         .command = {environment_.interpreter, "-", name},
                         .environment = variables_for(python, environment_),
                         .program = write_program(settings_, files_, device_, number),
                         .is_lowly = is_lowly(index),
                         .memory = device_.budget};
  for (const device::Device::Lane lane : device_.lanes) {
    if (lane.core) launch.cores.push_back(*lane.core);
  }
  std::error_code error;
  launch.working_folder = python.fence ? "/" : std::filesystem::current_path(error);
  if (python.fence) {
    launch.title += " of tenant " + quote(python.fence->tenant);
    launch.memory = std::min(launch.memory, python.fence->memory.value_or(launch.memory));
    launch.is_confined = true;
    launch.most_unbilled = python.hang_limit;
    launch.readable = python.fence->readable;
    if (std::holds_alternative<config::HubFile>(settings_.source)) {
      launch.readable.push_back(std::filesystem::canonical(files_.model, error));
      for (const auto& file : files_.weights) {
        launch.readable.push_back(std::filesystem::canonical(file, error));
      }
    }
  }
  Result<std::unique_ptr<Interpreter>> process = Interpreter::start(std::move(launch));
  if (!process) return fail(Code::kInternal, "its process {}", process.error().message);
  instances_[index].process = *std::move(process);
  return {};
}

Result<ServedModel> Model::await_greeting(size_t index, const Interpreter::Watch& watch) {
  Instance& instance = instances_[index];
  Interpreter& process = *instance.process;
  const Result<sandbox::Channel::Frame> frame = process.receive(watch);
  if (!frame) {
    return fail(Code::kInvalid, "its process {} while it started; the log has what it said",
                frame.error().message);
  }
  ServedModel served = RATEIO_TRY(read_greeting(frame->head, settings_, environment_.interpreter));
  if (is_lowly(index)) process.make_idle();
  instance.billed = process.cpu_time();
  instance.resident = process.resident().count;
  return served;
}

// A run that is cancelled does not end this, or impatient clients would never see it start.
Result<> Model::start_late(size_t index) {
  RATEIO_TRY(launch(index));
  const Time deadline = now() + settings_.python->run_limit;
  const Result<ServedModel> served = await_greeting(index, [&]() -> Result<> {
    if (!is_closed_ && now() < deadline) return {};
    return fail(Code::kTimeout, "ran out of time (sandbox.run_limit)");
  });
  if (served) return {};
  instances_[index].process.reset();
  return fail(Code::kUnavailable, "{}", served.error().message);
}

void Model::run(const RunOrder& order, const std::stop_token& stop, RunReport& report) {
  const size_t count = instances_.size() / 2;
  const size_t first = order.seat < pool::kOnlineSeats || device_.cuda_index ? 0 : count;
  // Each lane has its favourite, which then need not move. The pool starts no more runs than there
  // are instances, so only other callers ever wait.
  size_t index = first + index_of(order.lane) % count;
  for (size_t tried = 1; instances_[index].is_taken.test_and_set(); ++tried) {
    if (is_closed_) {
      report.outputs = fail(Code::kUnavailable, "the server is stopping");
      return;
    }
    index = first + (index + 1) % count;
    if (tried >= count) std::this_thread::sleep_for(1ms);
  }
  Instance& instance = instances_[index];
  if (const Result<> started = instance.process ? Result<>() : start_late(index); !started) {
    report.outputs = std::unexpected(started.error());
    report.mishap = RunReport::Mishap::kWorkerLost;
  } else if (const Result<> ran = exchange(index, order, stop, report); !ran) {
    instance.process->kill();
    report.loss = "its process " + ran.error().message;
    report.outputs = fail(Code::kUnavailable, "{}", *report.loss);
    if (report.mishap == RunReport::Mishap::kNone) report.mishap = RunReport::Mishap::kWorkerLost;
  } else if (const uint64_t size = resident().count, known = reported_;
             std::max(size, known) - std::min(size, known) > kNotableChange.count) {
    reported_ = size;
    report.resident = Bytes{size};
  }
  instance.is_taken.clear();
}

// Fails if the process can be of no more use.
Result<> Model::exchange(size_t index, const RunOrder& order, const std::stop_token& stop,
                         RunReport& report) {
  Instance& instance = instances_[index];
  Interpreter& process = *instance.process;
  const Bytes before = process.resident();
  if (before == Bytes{}) {
    report.mishap = RunReport::Mishap::kNotLoaded;
    return fail(Code::kUnavailable, "{}", process.kill());
  }
  // The caller is the seat's thread, which is on its lane's core.
  if (device_.lanes.front().core) process.pin(sched_getcpu());
  const config::Reshapes& reshapes = config::options_of(settings_).reshapes;
  const sandbox::Encoded message = encode_run(order, reshapes);
  if (const Result<> sent = process.send(message); !sent) {
    report.outputs = std::unexpected(sent.error());
    return {};
  }
  RunWatch watch(process, *settings_.python, is_lowly(index), order.allowance);
  // What it uses between runs goes on the next one's bill.
  const Duration billed = instance.billed;
  const auto bill = [&] {
    instance.billed = std::max(instance.billed, process.cpu_time());
    report.device_time = instance.billed - billed;
  };
  const Result<sandbox::Channel::Frame> frame = process.receive([&]() -> Result<> {
    bill();
    if (is_closed_) return fail(Code::kCancelled, "was stopped with the server");
    return watch.check(before, billed, stop.stop_requested());
  });
  if (!frame) {
    report.working_memory = watch.growth;
    if (frame.error().code == Code::kTooLarge) report.mishap = RunReport::Mishap::kOutOfMemory;
    return std::unexpected(frame.error());
  }
  bill();
  const Bytes after = process.resident();
  instance.resident = after.count;
  // What it keeps counts as its own size instead.
  report.working_memory =
      std::max(Bytes{frame->size}, std::max(before + watch.growth, after) - after);
  if (frame->size > order.allowance.count) {
    report.mishap = RunReport::Mishap::kOutOfMemory;
    report.outputs = fail(Code::kInternal, "its outputs take {}, but the run was allowed {}",
                          to_string(Bytes{frame->size}), to_string(order.allowance));
    return process.take_tensors({}, frame->size).transform([](const Buffer&) {});
  }
  const Result<Buffer> tensors = process.take_tensors(*frame, message.size);
  if (!tensors) return fail(Code::kUnavailable, "sent {}", tensors.error().message);
  return read_answer(frame->head, *tensors, order, served_.signature.outputs, reshapes, report);
}

Bytes Model::resident() const {
  Bytes sum;
  for (const Instance& instance : instances_) sum.count += instance.resident;
  return sum;
}

}  // namespace rateio::engine::python
