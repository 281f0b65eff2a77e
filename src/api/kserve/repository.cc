#include "api/kserve/repository.h"

#include "api/status.h"
#include "base/text.h"
#include "config/names.h"
#include "net/listener.h"
#include "wire/inference.pb.h"
#include "wire/json.h"

namespace rateio::api::kserve {
namespace {

constexpr const char* kDependents = "unload_dependents";

// A larger message could only hold a model's files.
Result<> check_call_size(const net::HttpRequest& request) {
  constexpr Bytes kLargest = mebibytes(1);
  if (Bytes{request.body.size()} <= kLargest) return {};
  return fail(Code::kUnsupported,
              "this call takes up to {}, and no model files; put those in the repository",
              to_string(kLargest));
}

net::HttpResponse index_as_json(const std::vector<IndexRow>& rows) {
  wire::Json::Array list;
  for (const IndexRow& row : rows) {
    wire::Json::Object fields;
    for (const auto& [name, value] :
         {std::pair("name", row.name), std::pair("version", row.version),
          std::pair("state", row.state), std::pair("reason", row.reason)}) {
      if (!value.empty()) fields.emplace_back(name, wire::Json{value});
    }
    list.push_back({std::move(fields)});
  }
  return json_response(to_string(wire::Json{std::move(list)}));
}

net::HttpResponse index_as_message(const std::vector<IndexRow>& rows) {
  inference::RepositoryIndexResponse index;
  for (const IndexRow& row : rows) {
    auto& model = *index.add_models();
    model.set_name(row.name);
    model.set_version(row.version);
    model.set_state(row.state);
    model.set_reason(row.reason);
  }
  return grpc_response({Buffer::adopt(index.SerializeAsString())});
}

Result<wire::Json> json_of_call(const net::HttpRequest& request) {
  RATEIO_TRY(check_call_size(request));
  if (trim(request.body.view()).empty()) return wire::Json{wire::Json::Object()};
  wire::Json body = RATEIO_TRY(wire::parse_json(request.body.view()));
  if (body.as<wire::Json::Object>() != nullptr) return body;
  return fail(Code::kInvalid, "the body must be an object, not {}", type_name(body));
}

Result<bool> json_switch(const wire::Json& object, std::string_view name) {
  const wire::Json* value = object.find(name);
  if (value == nullptr) return false;
  if (const bool* is_on = value->as<bool>()) return *is_on;
  return fail(Code::kInvalid, "{} must be a boolean, not {}", name, type_name(*value));
}

template <typename Message>
Result<Message> message_of_call(const net::HttpRequest& request) {
  RATEIO_TRY(check_call_size(request));
  Message message;
  if (!message.ParseFromString(request.body.view()))
    return fail(Code::kInvalid, "the message is not a valid request of this call");
  if (message.repository_name().empty()) return message;
  return fail(Code::kUnsupported, "repository_name must be empty");
}

}  // namespace

Repository::Repository(engine::Engine& engine, config::Arguments arguments, Change change)
    : EngineHandler(engine),
      change_(std::move(change)),
      is_on_loopback_(net::is_loopback(engine.catalog()->config().listen.http) &&
                      net::is_loopback(engine.catalog()->config().listen.grpc)),
      surveyor_(std::move(arguments)) {}

void Repository::handle(net::HttpRequest request,
                        const std::shared_ptr<net::HttpExchange>& exchange) {
  const Result<> served = serve_http(request, exchange);
  if (!served) exchange->respond(error_response(served.error()));
}

std::optional<net::HttpProblem> Repository::screen(const net::HttpRequest& head) {
  return has_admin_key(*engine().catalog(), head) ? std::nullopt : EngineHandler::screen(head);
}

net::HttpResponse Repository::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

Result<> Repository::serve_http(const net::HttpRequest& request,
                                const std::shared_ptr<net::HttpExchange>& exchange) {
  const std::vector<std::string> path = request.path();
  const bool is_index = path.size() == 3 && path[2] == "index";
  if (!is_index &&
      (path.size() != 5 || path[2] != "models" || (path[4] != "load" && path[4] != "unload"))) {
    return fail(Code::kNotFound,
                "under /v2/repository there are index, models/NAME/load and models/NAME/unload");
  }
  if (request.method != "POST") {
    exchange->respond(refuse_method("POST", "this route takes POST"));
    return {};
  }
  if (is_index) {
    const std::optional<TenantId> viewer = RATEIO_TRY(find_viewer(request));
    const wire::Json body = RATEIO_TRY(json_of_call(request));
    return list(viewer, RATEIO_TRY(json_switch(body, "ready")), index_as_json, exchange);
  }
  std::string actor = RATEIO_TRY(find_actor(request));
  const wire::Json body = RATEIO_TRY(json_of_call(request));
  config::ModelChange change{path[3], path[4] == "load"};
  std::vector<std::string> names;
  if (const wire::Json* parameters = body.find("parameters")) {
    const auto* members = parameters->as<wire::Json::Object>();
    if (members == nullptr) return fail(Code::kInvalid, "parameters must be an object");
    for (const auto& [name, value] : *members) names.push_back(name);
    change.has_dependents = RATEIO_TRY(json_switch(*parameters, kDependents));
  }
  const auto encode = [](const Result<>& outcome) {
    return outcome ? net::HttpResponse() : error_response(outcome.error());
  };
  return start(std::move(actor), std::move(change), names, encode, exchange);
}

Result<> Repository::serve_grpc(std::string_view method, const net::HttpRequest& request,
                                const std::shared_ptr<net::HttpExchange>& exchange) {
  if (method == "RepositoryIndex") {
    const std::optional<TenantId> viewer = RATEIO_TRY(find_viewer(request));
    const auto call = RATEIO_TRY(message_of_call<inference::RepositoryIndexRequest>(request));
    return list(viewer, call.ready(), index_as_message, exchange);
  }
  const bool is_load = method == "RepositoryModelLoad";
  if (!is_load && method != "RepositoryModelUnload")
    return fail(Code::kUnsupported, "the call {} is not supported", quote(request.target));
  std::string actor = RATEIO_TRY(find_actor(request));
  // Both requests have the same fields, and both responses none.
  const auto call = RATEIO_TRY(message_of_call<inference::RepositoryModelLoadRequest>(request));
  config::ModelChange change{call.model_name(), is_load};
  std::vector<std::string> names;
  for (const auto& [name, value] : call.parameters()) {
    names.push_back(name);
    if (name != kDependents) continue;
    if (!value.has_bool_param()) return fail(Code::kInvalid, "{} must be a bool_param", name);
    change.has_dependents = value.bool_param();
  }
  const auto encode = [](const Result<>& outcome) {
    return outcome ? grpc_response({}) : grpc_error_response(outcome.error());
  };
  return start(std::move(actor), std::move(change), names, encode, exchange);
}

Result<std::optional<TenantId>> Repository::find_viewer(const net::HttpRequest& request) {
  if (has_admin_key(*engine().catalog(), request)) return std::nullopt;
  return RATEIO_TRY(authenticate(engine(), request)).tenant;
}

Result<std::string> Repository::find_actor(const net::HttpRequest& request) {
  using enum config::ModelControl::Mode;
  const std::shared_ptr<const engine::Catalog> catalog = engine().catalog();
  const config::Config& config = catalog->config();
  const bool is_keyless = config.open && config.admin_keys.empty();
  std::string actor = is_keyless ? "no key from " + std::string(request.peer)
                                 : RATEIO_TRY(authenticate_admin(engine(), request));
  const auto mode = config.control->mode;
  if (mode == kNone || mode == kPoll) {
    return fail(Code::kUnavailable,
                "models are not loaded or unloaded by request under --model-control-mode={}",
                mode == kNone ? "none" : "poll");
  }
  if (!is_keyless) return actor;
  if (mode == kUnset && !is_on_loopback_) {
    return fail(Code::kUnavailable,
                "other machines can reach this server, so loading and unloading need admin_keys, "
                "or --model-control-mode=explicit to let anyone");
  }
  // Any page that its operator opens could send this to 127.0.0.1.
  if (request.header("Origin"))
    return fail(Code::kUnauthenticated, "a web page needs an admin key to load or unload a model");
  return actor;
}

Result<> Repository::list(std::optional<TenantId> viewer, bool only_ready, EncodeIndex encode,
                          const std::shared_ptr<net::HttpExchange>& exchange) {
  const auto answer = [this, viewer, only_ready, encode](const config::Audiences* on_disk) {
    const std::shared_ptr<const engine::Catalog> catalog = engine().catalog();
    std::vector<IndexRow> rows = model_index(
        *catalog, viewer, on_disk != nullptr ? *on_disk : catalog->config().control->left_out);
    if (only_ready) std::erase_if(rows, [](const IndexRow& row) { return row.state != "READY"; });
    return encode(rows);
  };
  if (only_ready) {
    exchange->respond(answer(nullptr));
    return {};
  }
  return surveyor_.ask([exchange, answer](std::shared_ptr<const config::Audiences> on_disk) {
    exchange->respond_later(
        [answer, on_disk = std::move(on_disk)] { return answer(on_disk.get()); });
  });
}

Result<> Repository::start(std::string actor, config::ModelChange change,
                           const std::vector<std::string>& parameters, EncodeOutcome encode,
                           const std::shared_ptr<net::HttpExchange>& exchange) {
  if (const Result<> valid = config::check_name(change.name); !valid) {
    return fail(Code::kInvalid, "{} is no model's name: {}", quote(change.name),
                valid.error().message);
  }
  for (const std::string& name : parameters) {
    if (name != "config" && !name.starts_with("file:")) continue;
    return fail(Code::kUnsupported,
                "the parameter {} is not supported: only what lies in the repository is run; put "
                "it there, and load the model with no parameters",
                quote(name));
  }
  change_(std::move(actor), std::move(change),
          [exchange, encode](const Result<std::vector<std::string>>& changes) {
            exchange->respond_later([encode, outcome = changes.transform([](const auto&) {})] {
              return encode(outcome);
            });
          });
  return {};
}

}  // namespace rateio::api::kserve
