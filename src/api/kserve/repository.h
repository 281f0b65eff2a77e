#pragma once

#include "api/engine_handler.h"
#include "api/kserve/model_index.h"
#include "api/kserve/surveyor.h"

namespace rateio::api::kserve {

// Triton's repository extension: everything under /v2/repository, and the same calls over gRPC.
class Repository final : public EngineHandler {
 public:
  using Done = std::move_only_function<void(Result<std::vector<std::string>>)>;
  // Must not block. `Done` is called on any thread.
  using Change = std::function<void(std::string actor, config::ModelChange, Done)>;

  Repository(engine::Engine& engine, config::Arguments arguments, Change change);

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override;
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

  // Like all of these: unless it fails, `exchange` gets its response.
  Result<> serve_grpc(std::string_view method, const net::HttpRequest& request,
                      const std::shared_ptr<net::HttpExchange>& exchange);

 private:
  using EncodeIndex = net::HttpResponse (*)(const std::vector<IndexRow>&);
  using EncodeOutcome = net::HttpResponse (*)(const Result<>&);

  Result<> serve_http(const net::HttpRequest& request,
                      const std::shared_ptr<net::HttpExchange>& exchange);
  // Empty for an administrator.
  Result<std::optional<TenantId>> find_viewer(const net::HttpRequest& request);
  // As the audit log names them.
  Result<std::string> find_actor(const net::HttpRequest& request);
  Result<> list(std::optional<TenantId> viewer, bool only_ready, EncodeIndex encode,
                const std::shared_ptr<net::HttpExchange>& exchange);
  // `parameters` are the names of the call's.
  Result<> start(std::string actor, config::ModelChange change,
                 const std::vector<std::string>& parameters, EncodeOutcome encode,
                 const std::shared_ptr<net::HttpExchange>& exchange);

  const Change change_;
  const bool is_on_loopback_;
  Surveyor surveyor_;
};

}  // namespace rateio::api::kserve
