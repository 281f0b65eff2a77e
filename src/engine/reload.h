#pragma once

#include <set>
#include <stop_token>

#include "engine/engine.h"

namespace rateio::engine {

// Loads what is new in `fresh` beside what is being served, and only then switches to it. Returns
// the changes. If it fails, the old config stays whole. It blocks meanwhile, and only one may run
// at a time, once the engine has started. A model with a problem fails it, unless it is one of the
// `bystanders`, which nobody asked for.
Result<std::vector<std::string>> reload(Engine& engine, const Edition& fresh,
                                        const std::stop_token& stop,
                                        const std::set<std::string>& bystanders);

// Brings the served versions of these models into memory. It blocks like reload().
Result<> load_now(Engine& engine, const std::set<std::string>& names, const std::stop_token& stop);

}  // namespace rateio::engine
