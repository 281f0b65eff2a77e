#include "api/dashboard/http_handler.h"

#include <pthread.h>

#include "api/caller.h"
#include "api/dashboard/files.h"
#include "api/dashboard/recorder.h"
#include "api/dashboard/view.h"
#include "api/status.h"
#include "base/clock.h"

namespace rateio::api::dashboard {
namespace {

// With Trusted Types required and no policy allowed, a script cannot turn text into markup.
constexpr std::string_view kPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

std::string type_of(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".svg")) return "image/svg+xml";
  return name.ends_with(".json") ? "application/json" : "application/octet-stream";
}

net::HttpResponse file_response(std::string_view name, Buffer bytes) {
  net::HttpResponse response{.body = {std::move(bytes)}};
  response.add_header("Content-Type", type_of(name));
  return response;
}

std::vector<size_t> lanes_of(const std::vector<device::Device>& devices) {
  std::vector<size_t> lanes;
  lanes.reserve(devices.size());
  for (const device::Device& device : devices) lanes.push_back(device.lanes.size());
  return lanes;
}

}  // namespace

struct HttpHandler::State {
  engine::Engine& engine;
  const engine::Accountant& accountant;
  const engine::Rollouts& rollouts;
  Recorder recorder;

  // Guards the next two. The engine's lock may be taken under it, and never the other way round.
  std::mutex mutex;
  Window window{lanes_of(engine.devices()), now()};
  // By viewer, until the next tick.
  std::map<std::optional<TenantId>, Buffer> views;

  std::condition_variable_any never_notified;
  std::jthread ticker;

  void keep_ticking(const std::stop_token& stop) {
    pthread_setname_np(pthread_self(), "dashboard");
    Intake intake;
    std::unique_lock lock(mutex);
    while (!stop.stop_requested()) {
      never_notified.wait_for(lock, stop, Window::kTick, [] { return false; });
      recorder.take(intake);
      // After the notes, so that no run is both charged and under way.
      const engine::Occupancy occupancy = engine.occupancy();
      window.tick(intake, occupancy.runs, now());
      views.clear();
    }
  }

  net::HttpResponse view_for(const net::HttpRequest& request) {
    std::optional<TenantId> viewer;
    const std::shared_ptr<const engine::Catalog> catalog = engine.catalog();
    if (!catalog->config().open && !has_admin_key(*catalog, request)) {
      const Result<Caller> caller = authenticate(engine, request);
      if (!caller) return error_response(caller.error());
      viewer = caller->tenant;
    }
    const std::scoped_lock lock(mutex);
    Buffer& view = views[viewer];
    if (view.empty()) {
      view = Buffer::adopt(
          encode_view({window, engine.devices(), engine.occupancy(), accountant.spending(),
                       rollouts.list(), engine.forwarder().servers()},
                      viewer));
    }
    return file_response("state.json", view);
  }

  net::HttpResponse answer(const net::HttpRequest& request) {
    if (request.method != "GET" && request.method != "HEAD") {
      return refuse_method("GET, HEAD", "the dashboard takes only GET");
    }
    const std::vector<std::string> path = request.path();
    std::string_view name = "index.html";
    if (path.size() > 1) name = path.size() == 2 ? std::string_view(path[1]) : "";
    if (name == "state.json") return view_for(request);
    // So that opening the page is not a failed login.
    if (name == "access.json") {
      const bool needs_key = !engine.catalog()->authenticate(std::nullopt);
      return json_response(needs_key ? R"({"needs_key":true})" : R"({"needs_key":false})");
    }
    for (const EmbeddedFile& file : files()) {
      if (file.name == name) return file_response(name, Buffer::copy_of(file.bytes));
    }
    return error_response(404, "the dashboard is at /ui, and its figures are at /ui/state.json");
  }
};

HttpHandler::HttpHandler(engine::Engine& engine, const engine::Accountant& accountant,
                         const engine::Rollouts& rollouts)
    : state_(std::make_unique<State>(engine, accountant, rollouts)) {
  engine.observe(state_->recorder);
  state_->ticker =
      std::jthread([this](const std::stop_token& stop) { state_->keep_ticking(stop); });
}

HttpHandler::~HttpHandler() { state_->ticker = {}; }

void HttpHandler::handle(net::HttpRequest request,
                         const std::shared_ptr<net::HttpExchange>& exchange) {
  net::HttpResponse response = state_->answer(request);
  response.add_header("Content-Security-Policy", std::string(kPolicy));
  response.add_header("X-Content-Type-Options", "nosniff");
  response.add_header("Referrer-Policy", "no-referrer");
  response.add_header("Cache-Control", "no-store");
  exchange->respond(std::move(response));
}

std::optional<net::HttpProblem> HttpHandler::screen(const net::HttpRequest& /*head*/) {
  return net::HttpProblem{400, "the dashboard takes no body"};
}

net::HttpResponse HttpHandler::explain(const net::HttpProblem& problem) {
  return error_response(problem.status, problem.message);
}

}  // namespace rateio::api::dashboard
