// A request that takes several runs, of one model or of several. It has one deadline, one admission
// and one bill, and is counted once, all under the model that its client named.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/served_model.h"

namespace rateio::engine {

// Of one request, in all.
inline constexpr size_t kMostCalls = 4096;

// Decides what a request runs next. Its methods are called with the engine's lock held, so they
// must be brief: work on the tensors' elements belongs in a model, or in the reply's stream.
class Flow {
 public:
  // A model that it may call, and how many stages follow that. The pool keeps time for them.
  using Callee = pool::Stop;

  // It is checked and arranged like a client's request, and shares runs with any other.
  struct Call {
    // An index into callees().
    size_t callee = 0;
    // The flow's own mark, which resume() gets back.
    uint32_t tag = 0;
    backend::Tensors inputs;
    // As in Job.
    bool names_version = false;
    // A canary that gets a copy of it.
    std::optional<ModelId> shadow;
  };
  using Calls = std::vector<Call>;

  virtual ~Flow() = default;

  // Not empty, the same every time, and with no language model. The named model may be among them.
  virtual std::span<const Callee> callees() const = 0;

  // Called once every callee has been loaded at least once. `served` is by callee, has no null, and
  // stays valid to the end.
  virtual Result<Calls> begin(std::span<const std::shared_ptr<const ServedModel>> served) = 0;

  // A call has ended, with the outputs of its callee's signature, in that order. Calls end in any
  // order. One that fails ends the request, as does an error from here.
  virtual Result<Calls> resume(uint32_t tag, backend::Tensors outputs) = 0;

  // The tokens that it has read so far, which are billed and count in quota.tokens_per_minute.
  virtual uint64_t input_tokens() const { return 0; }

  // No call is left. Gives Reply::outputs.
  virtual Result<backend::Tensors> finish() = 0;
};

}  // namespace rateio::engine
