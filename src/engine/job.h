#pragma once

#include <memory>

#include "base/ids.h"
#include "engine/request_details.h"
#include "engine/served_model.h"

namespace rateio::engine {

class Flow;

// One element of a reply.
struct Reply {
  backend::Tensors outputs;
  Duration queue{};
  Duration load{};
  Duration compute{};
  // Hold this until the client has the element. What a tenant leaves unread counts against it, and
  // past the limit its new requests are refused: that is the stream's back-pressure.
  std::shared_ptr<const void> receipt;
  // A language model's reply has many elements. Only the last has the times above and `usage`.
  std::vector<language::Piece> pieces;
  language::Usage usage;
  bool is_last = true;
};

// Where a request's answer goes. An error ends the stream, and so does an element that is the last.
class ReplyStream {
 public:
  virtual ~ReplyStream() = default;

  // Called on any thread, perhaps from within a call to the engine, without the engine's lock.
  // Calls for one request come in order, and never at once. It must not call the engine.
  virtual void write(Result<Reply> element) = 0;
};

// A request. Unless it has `complete`, it has been checked against its model.
struct Job {
  TenantId tenant{};
  pool::Step step;
  std::shared_ptr<const backend::Tensors> inputs;
  Time arrived;
  std::optional<Duration> timeout;
  Class asked_class = Class::kOnline;
  // As in Triton: 1 is the highest, and 0 is none.
  uint64_t priority = 0;
  std::shared_ptr<ReplyStream> stream;
  // What its inputs, and the outputs that it asks for, were matched with.
  std::shared_ptr<const ServedModel> served;
  // For a model that has never been loaded, whose inputs are not known yet. Called at most once,
  // with `served` set and the engine's lock held, to check the request and set `step` and `inputs`.
  std::move_only_function<Result<>(Job&)> complete;
  // It only waits for the model to be described. Its reply is empty, and it is not counted.
  bool is_inquiry = false;
  // An inquiry by a reload, which waits until the model is in memory, and uses up no quota.
  bool is_trial = false;
  // For a language model, in place of `inputs`, `served` and `complete`. Of `step`, only the model
  // and the bytes need be set. A prompt beyond the context fails with kTooLarge.
  std::shared_ptr<const language::Ask> ask;
  // A copy for a canary, which no client waits for. It uses up no quota, and only its device time
  // is counted.
  bool is_shadow = false;
  // Its W3C trace context as it was sent, where the server traces.
  std::string traceparent;
  std::string tracestate;
  // Its client chose the version, so it is no fair sample for a rollout.
  bool names_version = false;
  // In place of `inputs`. Of `step`, only the model, the rows and the bytes need be set, and that
  // model need not be loaded. `complete` may set it.
  std::shared_ptr<Flow> flow;
  pool::QueueTerms queue;
  // For a Python model, and even then it may be null.
  std::shared_ptr<const RequestDetails> details;
};

}  // namespace rateio::engine
