#include "api/kserve/infer.h"

#include <algorithm>

#include "api/kserve/classification.h"
#include "api/status.h"
#include "api/upstream/tensors.h"
#include "base/text.h"
#include "config/triton/options.h"
#include "engine/ensemble_flow.h"
#include "engine/shadow.h"
#include "engine/triton/queue_policy.h"
#include "wire/raw_request.h"

namespace rateio::api::kserve {
namespace {

struct Selection {
  size_t index = 0;
  bool binary = false;
  uint64_t classes = 0;
};

Result<std::vector<Selection>> select_outputs(const Signature& signature,
                                              const wire::InferRequest& request) {
  std::vector<Selection> selected;
  if (request.outputs.empty()) {
    for (size_t i = 0; i < signature.outputs.size(); ++i)
      selected.push_back({i, request.binary_outputs});
  }
  for (const wire::RequestedOutput& output : request.outputs) {
    const size_t index = RATEIO_TRY(engine::find_tensor(signature.outputs, output.name, "output"));
    // As in Triton, one that is asked for twice is sent once.
    if (std::ranges::contains(selected, index, &Selection::index)) continue;
    if (output.classes > 0) RATEIO_TRY(check_classifiable(signature.outputs[index]));
    selected.push_back({index, output.binary.value_or(request.binary_outputs), output.classes});
  }
  return selected;
}

// The reply of a model that answers once.
struct OneReply final : engine::ReplyStream, std::enable_shared_from_this<OneReply> {
  void write(Result<engine::Reply> element) override {
    const size_t size = element ? size_to_encode(*element) : 0;
    auto make = [self = shared_from_this(), element = std::move(element)]() mutable {
      return self->encode(std::move(element).and_then(
          [&](engine::Reply reply) { return self->complete(std::move(reply)); }));
    };
    exchange->respond_at_length(size, std::move(make));
  }

  size_t size_to_encode(const engine::Reply& reply) const {
    size_t size = 0;
    for (const auto [index, binary, classes] : selected) {
      if (!binary || classes > 0) size += reply.outputs[index].data.size();
    }
    return size;
  }

  Result<InferReply> complete(engine::Reply reply) {
    InferReply made{.response = std::move(response), .receipt = std::move(reply.receipt)};
    for (const auto [index, binary, classes] : selected) {
      Tensor& output = reply.outputs[index];
      if (engine::is_absent(output)) continue;
      if (classes > 0) output = RATEIO_TRY(classify(output, classes, has_rows, labels_of(output)));
      made.response.outputs.push_back({std::move(output), binary});
    }
    made.timing = server_timing(reply.queue, reply.load, reply.compute);
    return made;
  }

  std::span<const std::string> labels_of(const Tensor& output) const {
    if (!labels || !labels->names.contains(output.name)) return {};
    return labels->names.at(output.name);
  }

  wire::InferResponse response;
  // For classification. The second is as the config says, until the model is known.
  std::shared_ptr<const config::Labels> labels;
  bool has_rows = true;
  std::vector<Selection> selected;
  decltype(InferCall::encode) encode = nullptr;
  std::shared_ptr<net::HttpExchange> exchange;
};

// An ensemble's go to its steps, whose outputs are not those that the client names.
Result<std::shared_ptr<const engine::RequestDetails>> details_of(const wire::InferRequest& request,
                                                                 bool is_ensemble) {
  if (request.parameters.size() > wire::kLongestParameters) {
    return fail(Code::kInvalid, "the request's parameters take more than the limit of {}",
                to_string(Bytes{wire::kLongestParameters}));
  }
  engine::RequestDetails details{request.id, request.parameters,
                                 request.timeout.value_or(Duration::zero())};
  for (const wire::RequestedOutput& output : request.outputs) {
    if (!is_ensemble) details.outputs.push_back(output.name);
  }
  return std::make_shared<const engine::RequestDetails>(std::move(details));
}

// Checks the request against the job's model, and gives the job its inputs.
Result<> complete(engine::Job& job, Decoded decoded, OneReply& stream,
                  const std::shared_ptr<const engine::Catalog>& catalog) {
  const engine::ServedModel& served = *job.served;
  if (const Buffer* raw = std::get_if<Buffer>(&decoded)) {
    const bool has_rows = served.max_batch > 1 || served.max_request_rows;
    decoded = RATEIO_TRY(wire::decode_raw_request(*raw, served.signature, has_rows));
  }
  auto& request = std::get<wire::InferRequest>(decoded);
  RATEIO_TRY(engine::arrange_inputs(served, request.inputs));
  stream.selected = RATEIO_TRY(select_outputs(served.signature, request));
  stream.has_rows = stream.has_rows && (served.max_batch > 1 || served.max_request_rows);
  const bool is_ensemble = catalog->model(job.step.model).ensemble != nullptr;
  if (served.instances || is_ensemble) job.details = RATEIO_TRY(details_of(request, is_ensemble));
  stream.response.id = std::move(request.id);
  const Bytes body_size = job.step.bytes;
  job.step = engine::describe_step(job.step.model, served, request.inputs);
  // A binary tensor keeps its whole body in memory.
  job.step.bytes = std::max(job.step.bytes, body_size);
  if (is_ensemble) {
    std::vector<size_t> wanted;
    wanted.reserve(stream.selected.size());
    for (const Selection& output : stream.selected) wanted.push_back(output.index);
    job.flow = RATEIO_TRY(engine::make_ensemble_flow(catalog, job.tenant, job.step,
                                                     std::move(request.inputs), wanted));
    return {};
  }
  job.inputs = std::make_shared<const backend::Tensors>(std::move(request.inputs));
  return {};
}

// It is checked by the engine, so that a canary's rejection of it is an ending like any other.
void send_shadow(engine::Engine& engine, std::optional<engine::Job> copy, Decoded decoded) {
  if (!copy) return;
  copy->complete = [decoded = std::move(decoded),
                    catalog = engine.catalog()](engine::Job& own) mutable {
    OneReply unsent;
    Result<> checked = complete(own, std::move(decoded), unsent, catalog);
    own.step.bytes = {};
    return checked;
  };
  engine.submit(*std::move(copy));
}

// `for_shadow` gets the request, if the route has one.
Result<engine::Job> make_job(const Caller& caller, engine::Catalog::Route route,
                             const InferCall& call,
                             const std::shared_ptr<net::HttpExchange>& exchange,
                             Decoded& for_shadow) {
  const ModelId id = route.model;
  const config::Model& model = caller.catalog->model(id);
  if (model.language) {
    return fail(Code::kInvalid,
                "{} is a language model, which takes no tensors; send it to /v1/chat/completions, "
                "/v1/completions or /v1/embeddings on the HTTP port",
                engine::describe(model));
  }
  Decoded decoded = RATEIO_TRY(call.decode());
  if (route.shadow) for_shadow = decoded;
  const auto stream = std::make_shared<OneReply>();
  stream->response = {model.name, model.version};
  stream->labels = config::options_of(model).labels;
  stream->has_rows = !model.triton || model.triton->max_batch_size != 0U;
  stream->encode = call.encode;
  stream->exchange = exchange;
  engine::Job job{.tenant = caller.tenant,
                  .step = {.model = id, .bytes = call.body_size},
                  .arrived = call.arrived,
                  .stream = stream,
                  .served = caller.catalog->description(id),
                  .traceparent = caller.traceparent,
                  .tracestate = caller.tracestate};
  job.names_version = !call.version.empty();
  const auto* request = std::get_if<wire::InferRequest>(&decoded);
  engine::set_queue_terms(job, model, request != nullptr ? request->priority : 0,
                          request != nullptr ? request->timeout : std::nullopt);
  if (request != nullptr) {
    job.asked_class = request->lowered_class.value_or(Class::kOnline);
    Bytes inputs;
    for (const Tensor& input : request->inputs) inputs.count += input.data.size();
    job.step.bytes = std::max(job.step.bytes, inputs);
  }
  if (job.served) {
    RATEIO_TRY(complete(job, std::move(decoded), *stream, caller.catalog));
  } else {
    job.complete = [decoded = std::move(decoded), stream,
                    catalog = caller.catalog](engine::Job& own) mutable {
      return complete(own, std::move(decoded), *stream, catalog);
    };
  }
  return job;
}

Result<> infer_here(engine::Engine& engine, const Caller& caller, engine::Catalog::Route route,
                    const InferCall& call, const std::shared_ptr<net::HttpExchange>& exchange) {
  Decoded for_shadow;
  Result<engine::Job> job = caller.catalog->check_admission(caller.tenant).and_then([&] {
    return make_job(caller, route, call, exchange, for_shadow);
  });
  if (!job) {
    engine.count_refusal(route.model, caller.tenant, job.error(), call.arrived, caller.traceparent,
                         caller.tracestate);
    return std::unexpected(std::move(job).error());
  }
  std::optional<engine::Job> copy = engine::shadow_of(*job, route.shadow);
  exchange->on_disconnect(
      [&engine, request = engine.submit(std::move(*job))] { engine.cancel(request); });
  send_shadow(engine, std::move(copy), std::move(for_shadow));
  return {};
}

}  // namespace

Result<> infer(engine::Engine& engine, const Caller& caller, const InferCall& call,
               const std::shared_ptr<net::HttpExchange>& exchange) {
  auto route = RATEIO_TRY(upstream::route(caller, call.model, call.version));
  const auto is_upstream = [&](std::optional<ModelId> id) {
    return id && caller.catalog->model(*id).upstream;
  };
  if (!is_upstream(route.model) && !is_upstream(route.shadow)) {
    return infer_here(engine, caller, route, call, exchange);
  }
  const Result<Decoded> decoded = call.decode();
  if (is_upstream(route.shadow)) {
    const ModelId canary = *std::exchange(route.shadow, {});
    RATEIO_TRY(upstream::forward_infer(engine, caller, canary, call, decoded, nullptr));
  }
  if (!is_upstream(route.model)) {
    InferCall again = call;
    again.decode = [&] { return decoded; };
    return infer_here(engine, caller, route, again, exchange);
  }
  RATEIO_TRY(upstream::forward_infer(engine, caller, route.model, call, decoded, exchange));
  if (!route.shadow) return {};
  const engine::Job sent{
      .tenant = caller.tenant, .step = {.bytes = call.body_size}, .arrived = call.arrived};
  send_shadow(engine, engine::shadow_of(sent, route.shadow), *decoded);
  return {};
}

}  // namespace rateio::api::kserve
