// What the engine and a worker say to each other: ids, settings and tensor bytes, and no pointer to
// the other's state, so that a worker can be another process.
#pragma once

#include <variant>

#include "backend/batch.h"
#include "base/ids.h"
#include "engine/inspection.h"
#include "engine/request_details.h"
#include "engine/served_model.h"
#include "pool/actions.h"

namespace rateio::engine {

// Gets one LoadReport. Models with the same `weights` on a device share one session, so the second
// finds it there. For given weights and device, no load or unload is ordered while one is under
// way.
struct LoadOrder {
  ModelId model{};
  DeviceId device{};
  WeightsId weights{};
  config::Model settings;
  ModelFiles files;
  // The most working memory that the runs which try the model out may take.
  Bytes allowance;
  // For a language model.
  std::optional<backend::llama::Layout> layout;
};

// Asks a load to give up. It is still reported, if it ever ends. Harmless after that.
struct CancelLoadOrder {
  WeightsId weights{};
  DeviceId device{};
};

enum class LoadedFrom { kFile, kCache, kHost, kSharedWeights };

struct LoadReport {
  ModelId model{};
  DeviceId device{};
  // kUnavailable where the worker was lost or the device had no memory for it: the model itself may
  // be sound.
  Result<ServedModel> served;
  Duration took{};
  // As measured. `load_peak` is that of the next load.
  pool::Footprint footprint;
  LoadedFrom from = LoadedFrom::kFile;
  bool out_of_memory = false;
};

// Takes the weights off the device, with every model that uses them; none has a run. With `park`
// they are kept in host memory, and without it weights that are parked are dropped too. Gets one
// UnloadReport, even if there was nothing to do.
struct UnloadOrder {
  WeightsId weights{};
  DeviceId device{};
  bool park = false;
};

// The memory is back.
struct UnloadReport {
  WeightsId weights{};
  DeviceId device{};
};

// For a model that has been reported loaded on the lane's device, and a seat that is free.
struct RunOrder {
  RunId run{};
  ModelId model{};
  LaneId lane{};
  uint32_t seat = 0;
  std::vector<std::shared_ptr<const backend::Tensors>> inputs;
  // The most working memory that it may hold at once.
  Bytes allowance{UINT64_MAX};
  // A language model has no inputs, and one of these: a request to check and tokenise, which may go
  // on beside any other run, or a script, of which a copy gets one at a time.
  std::optional<std::shared_ptr<const language::Ask>> opening;
  std::optional<language::Script> script;
  // Further lanes of a CPU device that the script may use, each with a thread of its own.
  std::vector<LaneId> more_lanes;
  // For a Python model, in the order of `inputs`. Any may be null.
  std::vector<std::shared_ptr<const RequestDetails>> details;
};

// Either may come before its RunOrder. A cancelled run is still reported.
using YieldOrder = pool::YieldRun;
using CancelOrder = pool::CancelRun;

struct RunReport {
  // Why `outputs` is an error, where that is not for the model or its inputs to answer for.
  enum class Mishap {
    kNone,
    // It wanted more than its allowance, or than the device had.
    kOutOfMemory,
    // The worker died or hung with the run in hand.
    kWorkerLost,
    // The order crossed a LossReport, and nothing ran.
    kNotLoaded
  };

  RunId run{};
  // In the order of RunOrder::inputs.
  Result<std::vector<backend::Tensors>> outputs;
  Time started;
  Duration took{};
  // The part of `took` for which it made way for others.
  Duration paused{};
  // On cores, the CPU time of its threads. On a card, all of `took`.
  Duration device_time{};
  // The most that it held at once. After kOutOfMemory, with what it was refused.
  Bytes working_memory;
  Mishap mishap = Mishap::kNone;
  // A language model's `outputs` are empty, or an error. With no error, one of these answers the
  // order: the second has an entry for each feed.
  language::Opened opened;
  std::vector<language::Progress> progress;
  // The rest is for a Python model, and is not believed of a sandbox. By member, or empty: why that
  // one alone failed, in a run that did not.
  std::vector<std::optional<Error>> refusals;
  // What the copy takes now, if that has changed.
  std::optional<Bytes> resident;
  // Why the copy has to be loaded again: "its process was killed by SIGSEGV".
  std::optional<std::string> loss;
};

// The worker has lost all that it held, parked weights too. This comes before the reports of the
// orders that it had in hand, and of those sent before this was seen. It takes new orders at once,
// though it may be some time before it carries them out.
struct LossReport {
  // For the log: "was killed by SIGSEGV".
  std::string reason;
};

using Order =
    std::variant<LoadOrder, CancelLoadOrder, UnloadOrder, RunOrder, YieldOrder, CancelOrder>;
using Report = std::variant<LoadReport, UnloadReport, RunReport, LossReport>;

}  // namespace rateio::engine
