// What the pool is told. It sees ids, costs and bytes, never tensors.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "pool/footprint.h"
#include "pool/settings.h"

namespace rateio::pool {

// One unit of a request's work. A plain model's request is one step. A language model's starts with
// a plain step that reads its prompts, and that yields a *feed* for each of its sequences.
struct Step {
  enum class Kind : uint8_t { kPlain, kEmbed, kPrompt, kDecode };

  ModelId model{};
  // Along the batch axis, or for a feed the tokens still to compute. At least 1.
  uint32_t rows = 1;
  // Input elements in a row, which is what run time grows with. At least 1.
  uint64_t row_size = 1;
  // Steps of one model with equal keys may share a run, in which every row is padded to the
  // largest. One with no key runs alone.
  std::optional<uint64_t> batch_key;
  // What it holds while it waits.
  Bytes bytes;
  // Its last run failed through no known fault of its own, so it keeps its place even if late.
  bool is_retry = false;
  // The caller's own mark, which tells a request's steps apart in StartRun.
  uint32_t tag = 0;
  Kind kind = Kind::kPlain;
  // For a feed, whose tag is its sequence's index: the tokens before these.
  uint32_t position = 0;
  // As in its Stop, where its request has those.
  uint32_t stages_after = 0;

  bool is_feed() const { return kind != Kind::kPlain; }
};

// A model that a *flow* is going to use, which is a request with steps on several. Stops with the
// same `stages_after` may run side by side, and those with less follow them.
struct Stop {
  // No language model.
  ModelId model{};
  uint32_t stages_after = 0;
  // As far as is known, of all its steps there together.
  uint32_t rows = 1;
};

// What a model's queue policy holds a request to, until it first runs.
struct QueueTerms {
  // Of its tenant's requests for the model with its class and priority. 0 sets no limit.
  uint32_t most_of_its_level = 0;
  std::optional<Duration> longest_wait;
  // After that it goes behind the others of its priority, rather than time out.
  bool goes_behind = false;
};

struct Arrived {
  RequestId request{};
  TenantId tenant{};
  Step step;
  // When it reached the server. Its deadline counts from here.
  Time at;
  // When its answer becomes useless.
  Time expiry = kNever;
  // It runs in the lowest of this class, its tenant's and its model's.
  Class asked_class = Class::kOnline;
  // Among its own tenant's requests, the lowest goes first.
  uint8_t priority = 0;
  // The server asks for it, not its tenant, so it uses up no quota of requests, time or tokens.
  bool is_free = false;
  // For a flow. Its `step` is not run: that has the bytes, and the model that gives it its SLO and
  // gets its bill. It begins with `first`, and with none of those it is done at once.
  std::vector<Stop> stops;
  std::vector<Step> first;
  QueueTerms queue;
};

// What a request's step really is, which could not be known before its model first loaded. It comes
// before that Loaded. With no step the request is done, and nothing runs.
struct Described {
  RequestId request{};
  std::optional<Step> step;
};

struct StepResult {
  struct Fed {
    // Those that were computed, and those that now wait to be.
    uint32_t tokens = 0;
    uint32_t pending = 1;
    bool has_gained = false;
    bool has_ended = false;
  };

  bool failed = false;
  // The request is done when none of its steps is left.
  std::vector<Step> next;
  // Its reader has fallen behind, so hold its next steps back until Resumed.
  bool paused = false;
  // Where `next` are feeds or a flow's: what the prompts count for in a quota.
  uint64_t prompt_tokens = 0;
  // For a feed, in place of `next`.
  Fed fed;
};

struct RunFinished {
  RunId run{};
  // On cores, its CPU time. On a card, from its start to its end.
  Duration device_time{};
  // It ran to its end, so how long it took says how long the next will take.
  bool complete = true;
  // In the order of StartRun::steps.
  std::vector<StepResult> results;
  // The most working memory that it held, or with `out_of_memory` that it asked for.
  Bytes memory;
  bool out_of_memory = false;
};

// A flow's step only waited for its model's first load, and has ended with no run. It comes before
// that Loaded.
struct Awaited {
  RequestId request{};
  ModelId model{};
  StepResult result;
};

struct Resumed {
  RequestId request{};
};

// The client has gone. Harmless after the request's Answer.
struct Cancelled {
  RequestId request{};
};

struct Inspected {
  ModelId model{};
  // By device. Empty where the model cannot be read.
  std::vector<Footprint> footprints;
};

// What a copy of a language model can hold.
struct Capacity {
  // The most tokens in one sequence, and in its KV cache.
  uint32_t context = 1;
  uint32_t cells = 1;
  Bytes cell_size;
  // The most sequences in the cache, and the most tokens in a run.
  uint32_t seats = 1;
  uint32_t chunk = 1;
  // This far into a sequence, a token takes twice as long.
  uint32_t attention_tokens = 1;
  // A prompt cannot be cut into chunks.
  bool reads_whole = false;
  // What a recurrent model holds for each sequence, beside its cells.
  Bytes seat_size;
};

struct Loaded {
  ModelId model{};
  DeviceId device{};
  // The most rows that may share a run.
  uint32_t max_batch = 1;
  // It can have only one run at a time.
  bool runs_take_turns = false;
  Footprint footprint;
  std::optional<Capacity> capacity;
  // The most runs that it can have at once. On cores, the lower classes have as many again.
  std::optional<uint32_t> instances;
};

// A resident copy has come to take this much.
struct Resized {
  ModelId model{};
  DeviceId device{};
  Bytes weights;
};

// A resident copy can take no more runs. Those that it has still end, and then it is unloaded.
struct CopyLost {
  ModelId model{};
  DeviceId device{};
  // If it keeps happening, the next load waits.
  bool is_fault = true;
};

struct LoadFailed {
  ModelId model{};
  DeviceId device{};
  // The model may be sound: its worker was lost, or the device ran out of memory.
  bool is_mishap = false;
};

struct Unloaded {
  WeightsId weights{};
  DeviceId device{};
};

// A sandbox has lost all that it held. What it was asked to do is still reported, after this.
struct WorkerLost {
  SandboxId sandbox{};
};

// What a card says is in use, by every process.
struct MemoryRead {
  DeviceId device{};
  Bytes used;
};

// Its runs will never finish, and nothing more may start on it.
struct DeviceLost {
  DeviceId device{};
};

// The server is about to stop, so nothing may wait for a quota.
struct Draining {};

using Event = std::variant<Configured, Arrived, RunFinished, Resumed, Cancelled, Described, Awaited,
                           Inspected, Loaded, LoadFailed, Unloaded, WorkerLost, Resized, CopyLost,
                           MemoryRead, DeviceLost, Draining>;

}  // namespace rateio::pool
