// A Python model on one device. docs/python-models.md says what it promises.
#pragma once

#include <atomic>
#include <deque>
#include <stop_token>

#include "engine/cache/graph_cache.h"
#include "engine/messages.h"
#include "engine/python/environment.h"
#include "engine/python/interpreter.h"

namespace rateio::engine::python {

// By device: as it was last measured, or else a guess.
std::vector<pool::Footprint> expected_footprints(const config::Model& model,
                                                 const ModelFiles& files, size_t devices,
                                                 const GraphCache& cache);

// An unprivileged process cannot leave idle priority, so on cores the lower classes have instances
// of their own. Those of the model's class start with it, and the others when a run needs them.
class Model {
 public:
  // Blocks until each of its first processes has run initialize().
  static Result<std::shared_ptr<Model>> load(const LoadOrder& order, const device::Device& device,
                                             const GraphCache& cache, const std::stop_token& stop);

  Model(const LoadOrder& order, device::Device device, Environment environment);
  // Waits for finalize().
  ~Model();

  const ServedModel& served() const { return served_; }
  pool::Footprint footprint() const;

  // Fills in all of the report but its times on the clock. Blocks. From any thread, and takes no
  // lock that another run needs.
  void run(const RunOrder& order, const std::stop_token& stop, RunReport& report);

  // Has its processes finalize and end, without waiting for that. No run may follow.
  void close();

 private:
  struct Instance {
    // Whoever sets it owns the next two.
    std::atomic_flag is_taken;
    std::unique_ptr<Interpreter> process;
    // Its CPU time that has been reported.
    Duration billed{};
    std::atomic<uint64_t> resident = 0;
  };

  bool is_lowly(size_t index) const { return index >= instances_.size() / 2; }
  Result<> launch(size_t index);
  Result<ServedModel> await_greeting(size_t index, const Interpreter::Watch& watch);
  Result<> start_late(size_t index);
  Result<> exchange(size_t index, const RunOrder& order, const std::stop_token& stop,
                    RunReport& report);
  Bytes resident() const;

  const config::Model settings_;
  const ModelFiles files_;
  const device::Device device_;
  const Environment environment_;
  ServedModel served_;
  Duration load_time_{};
  // Those for online runs, and then as many for the lower classes.
  std::deque<Instance> instances_;
  // What the pool was last told that they all take.
  std::atomic<uint64_t> reported_ = 0;
  std::atomic<bool> is_closed_ = false;
};

}  // namespace rateio::engine::python
