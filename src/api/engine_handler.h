#pragma once

#include "api/caller.h"
#include "net/http_server.h"

namespace rateio::api {

// What every protocol that submits jobs has in common.
class EngineHandler : public net::HttpHandler {
 public:
  explicit EngineHandler(engine::Engine& engine) : engine_(engine) {}

  // Someone with no key gets no memory or time spent on their body.
  std::optional<net::HttpProblem> screen(const net::HttpRequest& head) override {
    const Result<Caller> caller = authenticate(engine_, head);
    if (caller) return std::nullopt;
    return net::HttpProblem{401, caller.error().message};
  }

  net::Party identify(const net::HttpRequest& head) final {
    return party_of(*engine_.catalog(), head);
  }

  void after_burst() final { engine_.dispatch(); }

 protected:
  engine::Engine& engine() const { return engine_; }

 private:
  engine::Engine& engine_;
};

}  // namespace rateio::api
