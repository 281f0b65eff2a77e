#include "api/upstream/text.h"

#include "api/openai/replies.h"
#include "api/openai/texts.h"
#include "api/status.h"
#include "api/upstream/events.h"
#include "api/upstream/members.h"
#include "api/upstream/start.h"
#include "base/text.h"
#include "engine/shadow.h"
#include "engine/text/parts.h"
#include "wire/json_text.h"

namespace rateio::api::upstream {
namespace {

using Part = net::HttpResponse::Part;

struct TextRoute {
  std::string_view path;
  std::string_view operation;
  bool generates = false;
};

// In the order of openai::Route.
constexpr auto kTextRoutes = std::to_array<TextRoute>({{"/chat/completions", "chat", true},
                                                       {"/completions", "text_completion", true},
                                                       {"/embeddings", "embeddings"},
                                                       {"/rerank", "rerank"}});

net::HttpResponse whole_response(engine::Forwarded reply, const std::string& model) {
  if (reply.failure) {
    const int status = reply.head.status;
    if (!Members::of(reply.body.view())) return openai::refusal_response(status, {error_of(reply)});
    return error_response(status, std::string(reply.body.view()), reply.failure->retry_after);
  }
  net::HttpResponse response{.body = {renamed(std::move(reply.body), model)},
                             .keep_until_sent = std::move(reply.receipt)};
  response.add_header("Content-Type", "application/json");
  response.add_header("Server-Timing", server_timing(reply.queue, {}, reply.compute));
  return response;
}

// The head goes out with the first event, so that a refusal keeps its status.
class TextRelay final : public engine::Relay {
 public:
  TextRelay(std::string model, bool shows_usage, std::shared_ptr<net::HttpExchange> exchange)
      : model_(std::move(model)), filter_(model_, shows_usage), exchange_(std::move(exchange)) {}

  Result<Passed> pass(std::string_view bytes, const std::shared_ptr<const void>& receipt) override {
    std::string events;
    Result<Passed> passed = filter_.read(bytes, events);
    is_done_ = passed && passed->is_done;
    if (!events.empty()) send(std::move(events), Part::kNotLast, receipt);
    return passed;
  }

  std::optional<language::Usage> usage(std::string_view body) override {
    return body.empty() ? filter_.usage() : usage_of(body);
  }

  void finish(Result<engine::Forwarded> reply) override {
    if (!exchange_) return;
    if (!has_begun_ && !is_done_) {
      exchange_->respond_later([reply = std::move(reply), model = model_]() mutable {
        return reply ? whole_response(*std::move(reply), model)
                     : openai::refusal_response({reply.error()});
      });
      return;
    }
    std::string last = is_done_ ? "[DONE]" : "";
    if (!reply) {
      last = openai::encode_error(http_status(reply.error().code), {reply.error()});
    } else if (reply->failure) {
      last = reply->body.view();
    }
    send(last.empty() ? "" : "data: " + last + "\n\n", Part::kLast, nullptr);
  }

 private:
  void send(std::string events, Part which, std::shared_ptr<const void> receipt) {
    if (!exchange_) return;
    net::HttpResponse part{.body = {Buffer::adopt(std::move(events))},
                           .keep_until_sent = std::move(receipt),
                           .part = which};
    if (!std::exchange(has_begun_, true)) openai::add_stream_headers(part);
    exchange_->respond_later([part = std::move(part)]() mutable { return std::move(part); });
  }

  const std::string model_;
  EventFilter filter_;
  const std::shared_ptr<net::HttpExchange> exchange_;
  bool has_begun_ = false;
  bool is_done_ = false;
};

// Some of vLLM's parameters reach beyond the request.
openai::Checked<> keep_to_own_request(const openai::Field& given, Members& sent) {
  for (const std::string_view name : {"kv_transfer_params", "ec_transfer_params"}) {
    if (!given[name]) continue;
    return given[name].refuse("is not supported, since it names other servers",
                              "unsupported_parameter");
  }
  // It would put the request before other tenants', or fail where priorities are off.
  sent.erase("priority");
  // Events stand for tokens when a client leaves.
  sent.erase("stream_interval");
  return {};
}

// With no `exchange` it is a copy for a canary.
openai::Checked<engine::Forward> make_text_forward(
    const Caller& caller, ModelId id, const TextCall& call,
    const std::shared_ptr<net::HttpExchange>& exchange) {
  const config::Model& model = caller.catalog->model(id);
  if (!takes_text(model)) {
    return std::unexpected(openai::Refusal{
        {Code::kInvalid, engine::describe(model) + " takes tensors; send them to /v2/models/" +
                             model.name + "/infer"},
        "model",
        "model_not_supported"});
  }
  if (const Result<> admitted = caller.catalog->check_admission(caller.tenant); !admitted) {
    return std::unexpected(openai::Refusal{admitted.error()});
  }
  const TextRoute& route = kTextRoutes.at(index_of(call.route));
  engine::Forward forward{.job = job_for(caller, id, call.arrived, Bytes{call.text.size()}),
                          .path = model.upstream->openai_root + std::string(route.path),
                          .headers = {{"content-type", "application/json"}},
                          .size = route.generates ? 1 : static_cast<double>(call.text.size()),
                          .operation = route.operation,
                          .generates = route.generates};
  // What else these two may hold is the upstream's to judge.
  const auto* tier = call.body["service_tier"].as<std::string>();
  if (!exchange || (tier != nullptr && *tier == "flex")) forward.job.asked_class = Class::kBatch;
  if (const auto* priority = call.body["priority"].as<int64_t>()) {
    forward.job.priority = std::max<int64_t>(0, *priority);
  }

  std::optional<Members> body = Members::of(call.text);
  if (!body) return call.body.refuse_type("an object");
  body->set("model", wire::json_text::text(model.upstream->model));
  if (class_to_tell(caller, forward.job)) body->set("service_tier", R"("flex")");
  if (model.upstream->protocol == config::Upstream::Protocol::kOpenai) {
    RATEIO_TRY(keep_to_own_request(call.body, *body));
  }
  bool shows_usage = true;
  if (route.generates && RATEIO_TRY(call.body["stream"].boolean(false))) {
    forward.asks_for_events = true;
    const openai::Field asked = call.body["stream_options"];
    if (asked) RATEIO_TRY(asked.object());
    shows_usage = RATEIO_TRY(asked["include_usage"].boolean(false));
    Members options = Members::of((*body)["stream_options"]).value_or(Members());
    options.set("include_usage", "true");
    body->set("stream_options", options.to_json());
  }
  forward.body = {Buffer::adopt(body->to_json())};
  forward.relay =
      std::make_shared<TextRelay>(wire::json_text::text(model.name), shows_usage, exchange);
  return forward;
}

void shadow_locally(engine::Engine& engine, const engine::Catalog& catalog, const TextCall& call,
                    engine::Job copy) {
  if (catalog.model(copy.step.model).language) {
    if (call.route == openai::Route::kRerank) return;
    openai::Checked<openai::Request> request = openai::decode_request(call.route, call.body);
    if (!request) return;
    copy.ask = std::make_shared<const language::Ask>(std::move(request->ask));
  } else {
    engine::Job unsent{.tenant = copy.tenant, .step = copy.step};
    std::optional<engine::Job> none;
    if (kTextRoutes.at(index_of(call.route)).generates ||
        !engine::text::check_takes_text(catalog, copy.step.model) ||
        !openai::add_texts(catalog, call.body, {{.route = call.route}}, nullptr, unsent, none)) {
      return;
    }
    copy.step = unsent.step;
    copy.flow = std::move(unsent.flow);
  }
  engine.submit(std::move(copy));
}

}  // namespace

bool takes_text(const config::Model& model) {
  return model.upstream && model.upstream->takes_text();
}

openai::Checked<bool> forward_text(engine::Engine& engine, const Caller& caller,
                                   engine::Catalog::Route& versions, const TextCall& call,
                                   const std::shared_ptr<net::HttpExchange>& exchange) {
  const engine::Catalog& catalog = *caller.catalog;
  if (versions.shadow && catalog.model(*versions.shadow).upstream) {
    auto copy = make_text_forward(caller, *std::exchange(versions.shadow, {}), call, nullptr);
    if (copy) start(engine, *std::move(copy), nullptr);
  }
  if (!catalog.model(versions.model).upstream) return false;
  openai::Checked<engine::Forward> forward =
      make_text_forward(caller, versions.model, call, exchange);
  if (!forward) {
    engine.count_refusal(versions.model, caller.tenant, forward.error().error, call.arrived,
                         caller.traceparent, caller.tracestate);
    return std::unexpected(std::move(forward).error());
  }
  if (auto copy = engine::shadow_of(forward->job, versions.shadow)) {
    shadow_locally(engine, catalog, call, *std::move(copy));
  }
  start(engine, *std::move(forward), exchange);
  return true;
}

}  // namespace rateio::api::upstream
