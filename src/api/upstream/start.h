// What both protocols do to forward a request.
#pragma once

#include "api/caller.h"
#include "config/upstream.h"
#include "engine/upstream/forward.h"

namespace rateio::api::upstream {

engine::Job job_for(const Caller& caller, ModelId model, Time arrived, Bytes size);

// The class to tell a Rateio, where that is not the one that it would assume.
std::optional<Class> class_to_tell(const Caller& caller, const engine::Job& job);

// With no `exchange` it is a copy for a canary, which is dropped where there are too many.
void start(engine::Engine& engine, engine::Forward forward,
           const std::shared_ptr<net::HttpExchange>& exchange);

// What an upstream's failure says, in any of the shapes that servers give it.
Error error_of(const engine::Forwarded& reply);

}  // namespace rateio::api::upstream
