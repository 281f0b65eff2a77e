// Requests in OpenAI's API to an upstream model.
#pragma once

#include "api/caller.h"
#include "api/openai/request.h"

namespace rateio::api::upstream {

struct TextCall {
  openai::Route route = openai::Route::kChat;
  Time arrived;
  // The body, as it came and as parsed.
  std::string_view text;
  const openai::Field& body;
};

bool takes_text(const config::Model& model);

// Does the part of `versions` that involves an upstream. Returns true if that was all, and then
// `exchange` gets its response later. Otherwise `versions` is left with local models only.
openai::Checked<bool> forward_text(engine::Engine& engine, const Caller& caller,
                                   engine::Catalog::Route& versions, const TextCall& call,
                                   const std::shared_ptr<net::HttpExchange>& exchange);

}  // namespace rateio::api::upstream
