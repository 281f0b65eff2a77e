#include "api/kserve/descriptions.h"

#include <algorithm>

#include "api/upstream/tensors.h"
#include "base/clock.h"
#include "base/text.h"
#include "base/version.h"

namespace rateio::api::kserve {
namespace {

constexpr std::string_view kPlatform = "onnxruntime_onnx";
constexpr std::string_view kLanguagePlatform = "llama_gguf";

// A language model has no tensors, so it need not be loaded to be described.
Result<std::shared_ptr<const engine::ServedModel>> description_of(const engine::Catalog& catalog,
                                                                  ModelId id) {
  if (!catalog.model(id).language) return catalog.description(id);
  if (std::optional<Error> failure = catalog.failure(id)) return std::unexpected(*failure);
  return std::make_shared<const engine::ServedModel>();
}

// The protocol has no way to say "any rank"; one dynamic dimension is the nearest.
Shape shown_shape(const TensorSpec& spec) { return spec.any_shape ? Shape{kDynamic} : spec.shape; }

void describe_tensor(const TensorSpec& spec,
                     inference::ModelMetadataResponse::TensorMetadata& out) {
  const Shape shape = shown_shape(spec);
  out.set_name(printable(spec.name));
  out.set_datatype(to_string(spec.type));
  out.mutable_shape()->Add(shape.begin(), shape.end());
}

// Fills in a config's inputs or outputs, keeping what its file says beyond types and shapes.
template <typename Entry>
void describe_tensors(const std::vector<TensorSpec>& specs, bool batched,
                      google::protobuf::RepeatedPtrField<Entry>& entries) {
  for (const TensorSpec& spec : specs) {
    const auto found = std::ranges::find_if(
        entries, [&](const Entry& entry) { return entry.name() == spec.name; });
    Entry& entry = found != entries.end() ? *found : *entries.Add();
    const Shape shape = shown_shape(spec);
    entry.set_name(printable(spec.name));
    entry.set_data_type(static_cast<inference::DataType>(spec.type));
    if constexpr (std::same_as<Entry, inference::ModelInput>) entry.set_optional(spec.is_optional);
    entry.mutable_dims()->Assign(shape.begin() + (batched ? 1 : 0), shape.end());
  }
}

// Adds what Triton's auto-completion would.
void complete_config(const config::Model& model, const engine::ServedModel& served,
                     inference::ModelConfig& config) {
  const auto rows = static_cast<int32_t>(engine::declared_batch_size(model, served));
  config.set_max_batch_size(rows);
  describe_tensors(served.signature.inputs, rows > 0, *config.mutable_input());
  describe_tensors(served.signature.outputs, rows > 0, *config.mutable_output());
  if (model.ensemble) {
    config.set_platform("ensemble");
    config.clear_backend();
    config.mutable_model_transaction_policy();
  }
  if (model.ensemble || model.language) return;

  if (served.max_batch > 1 && rows > 0) {
    auto& preferred = *config.mutable_dynamic_batching()->mutable_preferred_batch_size();
    if (preferred.empty()) preferred.Add(rows);
  }
  if (model.python) {
    config.clear_platform();
    config.set_backend("python");
  }
  if (config.default_model_filename().empty()) {
    config.set_default_model_filename(model.python ? "model.py" : "model.onnx");
  }
  if (config.instance_group().empty()) config.add_instance_group()->set_name(model.name);
  for (int i = 0; i < config.instance_group_size(); ++i) {
    inference::InstanceGroup& group = *config.mutable_instance_group(i);
    if (group.name().empty()) group.set_name(model.name + '_' + std::to_string(i));
    group.set_count(std::max(group.count(), 1));
  }
}

void fill(inference::StatisticDuration& out, const telemetry::Tally& tally) {
  out.set_count(tally.count);
  out.set_ns(tally.time.count());
}

// perf_analyzer reads every one of these without checking that it is there. Joining inputs and
// parting outputs are timed as part of the run.
template <typename Message>
void fill_compute(Message& out, const telemetry::Tally& tally) {
  fill(*out.mutable_compute_input(), {.count = tally.count});
  fill(*out.mutable_compute_infer(), tally);
  fill(*out.mutable_compute_output(), {.count = tally.count});
}

void fill(inference::ModelStatistics& out, const telemetry::Statistics& statistics) {
  out.set_last_inference(statistics.last_request.time_since_epoch() / std::chrono::milliseconds(1));
  out.set_inference_count(statistics.rows);
  inference::InferStatistics& requests = *out.mutable_inference_stats();
  fill(*requests.mutable_success(), statistics.success);
  fill(*requests.mutable_fail(), statistics.failure);
  fill(*requests.mutable_queue(), statistics.queue);
  fill(*requests.mutable_cache_hit(), {});
  fill(*requests.mutable_cache_miss(), {});
  fill_compute(requests, statistics.compute);
  for (const auto& [rows, runs] : statistics.runs) {
    out.set_execution_count(out.execution_count() + runs.count);
    inference::InferBatchStatistics& batch = *out.add_batch_stats();
    batch.set_batch_size(rows);
    fill_compute(batch, runs);
  }
}

struct Inquiry final : engine::ReplyStream {
  void write(Result<engine::Reply> element) override {
    exchange->respond_later(
        [respond = std::move(respond), outcome = element.transform([](const auto&) {})]() mutable {
          return respond(std::move(outcome));
        });
  }

  std::shared_ptr<net::HttpExchange> exchange;
  std::move_only_function<net::HttpResponse(Result<>)> respond;
};

}  // namespace

bool respond_once_described(engine::Engine& engine, const Caller& caller, std::string_view name,
                            std::string_view version,
                            const std::shared_ptr<net::HttpExchange>& exchange,
                            std::move_only_function<net::HttpResponse(Result<>)> respond) {
  const Result<ModelId> id = caller.catalog->find(caller.tenant, name, version);
  if (!id || caller.catalog->description(*id) || caller.catalog->model(*id).language) return false;
  const auto inquiry = std::make_shared<Inquiry>();
  inquiry->exchange = exchange;
  inquiry->respond = std::move(respond);
  const RequestId request = engine.submit({.tenant = caller.tenant,
                                           .step = {.model = *id},
                                           .arrived = now(),
                                           .stream = inquiry,
                                           .complete = [](engine::Job&) { return Result<>(); },
                                           .is_inquiry = true});
  exchange->on_disconnect([&engine, request] { engine.cancel(request); });
  return true;
}

inference::ServerMetadataResponse server_metadata() {
  inference::ServerMetadataResponse response;
  response.set_name("rateio");
  response.set_version(version());
  for (const char* extension : {"binary_tensor_data", "model_configuration", "statistics",
                                "classification", "schedule_policy", "parameters",
                                "model_repository", "model_repository(unload_dependents)"}) {
    response.add_extensions(extension);
  }
  return response;
}

Result<> check_model_ready(const Caller& caller, std::string_view name, std::string_view version) {
  return caller.catalog->check_ready(RATEIO_TRY(upstream::find(caller, name, version)));
}

Result<inference::ModelMetadataResponse> model_metadata(const Caller& caller, std::string_view name,
                                                        std::string_view version) {
  const engine::Catalog& catalog = *caller.catalog;
  const ModelId id = RATEIO_TRY(catalog.find(caller.tenant, name, version));
  const auto served = RATEIO_TRY(description_of(catalog, id));
  inference::ModelMetadataResponse response;
  response.set_name(name);
  response.set_platform(catalog.model(id).language ? kLanguagePlatform : kPlatform);
  if (catalog.model(id).python) response.set_platform("python");
  if (catalog.model(id).ensemble) response.set_platform("ensemble");
  for (const ModelId other : catalog.versions(caller.tenant, name)) {
    if (version.empty() ? !catalog.failure(other) : other == id) {
      response.add_versions(std::to_string(catalog.model(other).version));
    }
  }
  for (const TensorSpec& spec : served->signature.inputs)
    describe_tensor(spec, *response.add_inputs());
  for (const TensorSpec& spec : served->signature.outputs)
    describe_tensor(spec, *response.add_outputs());
  return response;
}

Result<inference::ModelConfigResponse> model_config(const Caller& caller, std::string_view name,
                                                    std::string_view version) {
  const ModelId id = RATEIO_TRY(caller.catalog->find(caller.tenant, name, version));
  const auto served = RATEIO_TRY(description_of(*caller.catalog, id));
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  const auto& triton = caller.catalog->model(id).triton;
  if (triton && !config.ParseFromString(triton->message)) {
    return fail(Code::kInternal, "the config.pbtxt of model {} holds text that is not UTF-8",
                quote(name));
  }
  config.set_name(name);
  const bool is_language = caller.catalog->model(id).language.has_value();
  config.set_platform(is_language ? kLanguagePlatform : kPlatform);
  config.set_backend(is_language ? "llama" : "onnxruntime");
  if (!config.has_version_policy())
    config.mutable_version_policy()->mutable_latest()->set_num_versions(1);

  complete_config(caller.catalog->model(id), *served, config);
  return response;
}

Result<inference::ModelStatisticsResponse> model_statistics(const Caller& caller,
                                                            const telemetry::Metrics& metrics,
                                                            std::string_view name,
                                                            std::string_view version) {
  const engine::Catalog& catalog = *caller.catalog;
  std::vector<ModelId> ids = catalog.versions(caller.tenant, name);
  if (!name.empty()) {
    const ModelId named = RATEIO_TRY(upstream::find(caller, name, version));
    if (!version.empty()) ids = {named};
  }
  inference::ModelStatisticsResponse response;
  for (const ModelId id : ids) {
    if (!catalog.check_ready(id)) continue;
    inference::ModelStatistics& entry = *response.add_model_stats();
    entry.set_name(catalog.model(id).name);
    entry.set_version(name.empty() || version.empty() ? std::to_string(catalog.model(id).version)
                                                      : std::string(version));
    fill(entry, metrics.statistics(id, caller.tenant));
  }
  return response;
}

}  // namespace rateio::api::kserve
