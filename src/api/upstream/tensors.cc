#include "api/upstream/tensors.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "api/status.h"
#include "api/upstream/members.h"
#include "api/upstream/start.h"
#include "api/upstream/translation.h"
#include "base/clock.h"
#include "base/text.h"
#include "config/ensemble.h"
#include "config/names.h"
#include "wire/json.h"
#include "wire/json_text.h"

namespace rateio::api::upstream {
namespace {

constexpr std::string_view kJsonSize = "Inference-Header-Content-Length";
constexpr Duration kLongestInquiry = std::chrono::minutes(10);
constexpr size_t kLongestVersion = 19;

// Has a whole answer encoded on the connection's thread.
class TensorRelay final : public engine::Relay {
 public:
  using Encode = std::move_only_function<Result<net::HttpResponse>(const engine::Forwarded&)>;

  TensorRelay(bool is_grpc, Encode encode, std::shared_ptr<net::HttpExchange> exchange)
      : is_grpc_(is_grpc), encode_(std::move(encode)), exchange_(std::move(exchange)) {}

  void finish(Result<engine::Forwarded> reply) override {
    if (!exchange_) return;
    exchange_->respond_later([is_grpc = is_grpc_, encode = std::move(encode_),
                              reply = std::move(reply)]() mutable {
      if (reply && reply->failure) reply = std::unexpected(error_of(*reply));
      Result<net::HttpResponse> response = reply.and_then(encode);
      if (!response) {
        return is_grpc ? grpc_error_response(response.error()) : error_response(response.error());
      }
      response->keep_until_sent = std::move(reply->receipt);
      return *std::move(response);
    });
  }

 private:
  const bool is_grpc_;
  Encode encode_;
  const std::shared_ptr<net::HttpExchange> exchange_;
};

// `ours` has all but the outputs.
Result<net::HttpResponse> infer_response(const engine::Forwarded& reply, wire::InferResponse ours,
                                         bool is_grpc, bool passes_version) {
  const Buffer& body = reply.body;
  const auto json_size =
      std::min<size_t>(config::parse_digits(reply.head.json_size).value_or(INT64_MAX), body.size());
  const std::string_view json = body.view().substr(0, json_size);
  const Buffer binary = body.slice(json_size, body.size() - json_size);
  std::string timing = server_timing(reply.queue, {}, reply.compute);
  std::optional<Members> members = Members::of(json);
  if (!members) return fail(Code::kInternal, "the upstream server's answer is no JSON object");
  if (const std::string_view theirs = (*members)["model_version"];
      passes_version && theirs.size() > 2) {
    ours.version = config::parse_digits(theirs.substr(1, theirs.size() - 2)).value_or(ours.version);
  }
  if (is_grpc) {
    net::HttpResponse response =
        grpc_response(RATEIO_TRY(proto_of_response(json, binary.view(), std::move(ours))));
    response.trailers.push_back({"server-timing", std::move(timing)});
    return response;
  }
  members->set("model_name", wire::json_text::text(ours.model));
  members->set("model_version", fmt::format(R"("{}")", ours.version));
  net::HttpResponse response{.body = {Buffer::adopt(members->to_json()), binary}};
  const bool has_binary = !reply.head.json_size.empty();
  response.add_header("Content-Type", has_binary ? "application/octet-stream" : "application/json");
  if (has_binary) response.add_header(kJsonSize, std::to_string(response.body.front().size()));
  response.add_header("Server-Timing", std::move(timing));
  return response;
}

void take_terms(const wire::InferRequest& request, engine::Forward& forward) {
  engine::Job& job = forward.job;
  if (request.timeout && (!job.timeout || request.timeout < job.timeout)) {
    job.timeout = request.timeout;
  }
  job.asked_class = request.lowered_class.value_or(Class::kOnline);
  job.priority = request.priority;
  forward.size = 0;
  for (const Tensor& input : request.inputs) {
    const size_t elements = input.data.size() / std::max<size_t>(1, element_size(input.type));
    forward.size += static_cast<double>(elements);
  }
}

// The JSON comes first. It is empty where the body is only the bytes of one input.
Result<std::vector<Buffer>> parts_of(const kserve::InferCall& call,
                                     const wire::InferRequest* request) {
  const Buffer& body = call.request->body;
  if (!call.is_grpc) {
    // Decoding has checked it.
    const auto header = call.request->header(kJsonSize);
    const size_t size = header ? config::parse_digits(*header).value_or(0) : body.size();
    return std::vector{body.slice(0, size), body.slice(size, body.size() - size)};
  }
  std::vector parts{Buffer::adopt(RATEIO_TRY(json_of_request(body, *request)))};
  for (const Tensor& input : request->inputs) parts.push_back(input.data);
  return parts;
}

void tell_class(Class work_class, Buffer& json) {
  std::optional<Members> members = Members::of(json.view());
  if (!members) return;
  Members parameters = Members::of((*members)["parameters"]).value_or(Members());
  parameters.set("class", wire::json_text::text(to_string(work_class)));
  members->set("parameters", parameters.to_json());
  json = Buffer::adopt(members->to_json());
}

Result<engine::Forward> make_infer_forward(const Caller& caller, ModelId id,
                                           const kserve::InferCall& call,
                                           const Result<kserve::Decoded>& decoded,
                                           const std::shared_ptr<net::HttpExchange>& exchange) {
  const config::Model& model = caller.catalog->model(id);
  if (!model.upstream->takes_tensors()) {
    return fail(Code::kInvalid, "{} takes no tensors; send it text under /v1 on the HTTP port",
                engine::describe(model));
  }
  RATEIO_TRY(caller.catalog->check_admission(caller.tenant));
  // That has refused shared memory and sequences, by which tenants could reach each other's data.
  if (!decoded) return std::unexpected(decoded.error());
  const auto* request = std::get_if<wire::InferRequest>(&*decoded);
  engine::Forward forward{.job = job_for(caller, id, call.arrived, call.body_size),
                          .path = model.upstream->kserve_root(call.version) + "/infer",
                          .body = RATEIO_TRY(parts_of(call, request)),
                          .size = static_cast<double>(call.body_size.count) / sizeof(float)};
  forward.job.names_version = !call.version.empty();
  if (request != nullptr) take_terms(*request, forward);
  if (!exchange) forward.job.asked_class = Class::kExperiment;
  if (const auto lowered = class_to_tell(caller, forward.job))
    tell_class(*lowered, forward.body[0]);
  const bool has_binary = call.is_grpc || call.request->header(kJsonSize);
  forward.headers = {
      {"content-type", has_binary ? "application/octet-stream" : "application/json"}};
  if (has_binary) forward.headers.emplace_back(kJsonSize, std::to_string(forward.body[0].size()));
  wire::InferResponse ours{model.name, model.version, request != nullptr ? request->id : ""};
  forward.relay = std::make_shared<TensorRelay>(
      call.is_grpc,
      [ours = std::move(ours), is_grpc = call.is_grpc,
       passes = model.upstream->passes_versions](const engine::Forwarded& reply) mutable {
        return infer_response(reply, std::move(ours), is_grpc, passes);
      },
      exchange);
  return forward;
}

bool is_resident(const engine::Catalog& catalog, TenantId tenant, const std::set<ModelId>& loaded,
                 ModelId id) {
  const config::Model& model = catalog.model(id);
  if (!model.ensemble) return model.upstream || loaded.contains(id);
  return std::ranges::all_of(model.ensemble->steps, [&](const config::Ensemble::Step& step) {
    const Result<ModelId> own =
        catalog.find(tenant, step.model, step.version ? std::to_string(*step.version) : "");
    // An ensemble within it is taken to be resident, and so is a step that the tenant cannot see.
    return !own || catalog.model(*own).ensemble || loaded.contains(*own);
  });
}

}  // namespace

Result<ModelId> find(const Caller& caller, std::string_view name, std::string_view version) {
  const engine::Catalog& catalog = *caller.catalog;
  Result<ModelId> usual = catalog.find(caller.tenant, name, "");
  if (!usual || version.empty()) return usual;
  const auto& upstream = catalog.model(*usual).upstream;
  if (!upstream || !upstream->passes_versions) return catalog.find(caller.tenant, name, version);
  // It becomes a part of the path.
  if (version.size() <= kLongestVersion && config::parse_digits(version)) return usual;
  return fail(Code::kNotFound, "model {} has no version {}", quote(name), quote(version));
}

Result<engine::Catalog::Route> route(const Caller& caller, std::string_view name,
                                     std::string_view version) {
  if (version.empty()) return caller.catalog->route(caller.tenant, name, version);
  return engine::Catalog::Route{RATEIO_TRY(find(caller, name, version))};
}

Result<> forward_infer(engine::Engine& engine, const Caller& caller, ModelId id,
                       const kserve::InferCall& call, const Result<kserve::Decoded>& decoded,
                       const std::shared_ptr<net::HttpExchange>& exchange) {
  Result<engine::Forward> forward = make_infer_forward(caller, id, call, decoded, exchange);
  if (forward) {
    start(engine, *std::move(forward), exchange);
  } else if (exchange) {
    engine.count_refusal(id, caller.tenant, forward.error(), call.arrived, caller.traceparent,
                         caller.tracestate);
    return std::unexpected(std::move(forward).error());
  }
  return {};
}

bool forward_description(engine::Engine& engine, const Caller& caller, const DescriptionCall& call,
                         const std::shared_ptr<net::HttpExchange>& exchange) {
  const engine::Catalog& catalog = *caller.catalog;
  const Result<ModelId> id = find(caller, call.model, call.version);
  if (!id || !catalog.model(*id).upstream) return false;
  const config::Model& model = catalog.model(*id);
  wire::Json::Array versions;
  for (const ModelId other : catalog.versions(caller.tenant, call.model)) {
    if (call.version.empty() || other == *id) {
      versions.push_back({std::to_string(catalog.model(other).version)});
    }
  }
  auto encode = [name = wire::json_text::text(model.name),
                 versions = wire::to_string({std::move(versions)}), is_config = call.is_config,
                 is_grpc = call.is_grpc, passes = model.upstream->passes_versions](
                    const engine::Forwarded& reply) -> Result<net::HttpResponse> {
    std::optional<Members> members = Members::of(reply.body.view());
    if (!members) return fail(Code::kInternal, "the upstream server's answer is no JSON object");
    members->set("name", name);
    if (!is_config && !passes) members->set("versions", versions);
    if (!is_grpc) return json_response(members->to_json());
    return grpc_response(
        {Buffer::adopt(RATEIO_TRY(proto_of_description(members->to_json(), is_config)))});
  };
  const auto relay = std::make_shared<TensorRelay>(call.is_grpc, std::move(encode), exchange);
  if (!model.upstream->takes_tensors()) {
    relay->finish(engine::Forwarded{
        .body =
            Buffer::adopt(call.is_config ? R"({"platform":"openai"})"
                                         : R"({"platform":"openai","inputs":[],"outputs":[]})")});
    return true;
  }
  engine::Forward forward{
      .job = job_for(caller, *id, now(), {}),
      .path = model.upstream->kserve_root(call.version) + (call.is_config ? "/config" : ""),
      .relay = relay};
  forward.job.is_inquiry = true;
  forward.job.priority = 1;
  // It may have the model loaded, for which an inference's timeout is too short.
  forward.job.timeout = kLongestInquiry;
  start(engine, std::move(forward), exchange);
  return true;
}

std::string describe_residency(engine::Engine& engine, const engine::Catalog& catalog,
                               std::optional<TenantId> tenant) {
  constexpr auto kStates = std::to_array<const char*>({"unavailable", "cold", "resident"});
  std::set<ModelId> loaded;
  for (const engine::Occupancy::Weights& weights : engine.occupancy().weights) {
    loaded.insert(weights.models.begin(), weights.models.end());
  }
  std::map<std::string, size_t> best;
  std::vector<bool> is_seen(catalog.config().models.size());
  for (uint32_t index = 0; index < catalog.config().tenants.size(); ++index) {
    const TenantId user{index};
    if (tenant ? user != *tenant : catalog.tenant(user).is_retired) continue;
    for (const ModelId id : catalog.versions(user, "")) {
      if (is_seen[index_of(id)]) continue;
      is_seen[index_of(id)] = true;
      const config::Model& model = catalog.model(id);
      size_t state = is_resident(catalog, user, loaded, id) ? 2 : 1;
      if (!engine.is_ready() || !catalog.check_ready(id)) state = 0;
      const auto note = [&](const std::string& name) { best[name] = std::max(best[name], state); };
      if (catalog.find(user, model.name, "") == id) note(model.name);
      note(fmt::format("{}/{}", model.name, model.version));
    }
  }
  wire::Json::Object states;
  for (const auto& [name, state] : best) states.emplace_back(name, wire::Json{kStates.at(state)});
  return R"({"residency":)" + wire::to_string({std::move(states)}) + "}";
}

}  // namespace rateio::api::upstream
