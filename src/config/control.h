// Which of the config's models are served: Triton's model control.
#pragma once

#include <map>
#include <set>

#include "config/load.h"

namespace rateio::config {

// By a model's name, the tenants that may use it. An empty list means all.
using Audiences = std::map<std::string, std::vector<std::string>, std::less<>>;

struct ModelControl {
  enum class Mode { kUnset, kNone, kPoll, kExplicit };
  // kKept: it came with an ensemble, which has been unloaded since.
  enum class Wish { kLoaded, kKept, kUnloaded };

  Mode mode = Mode::kUnset;
  // Otherwise only what is wished for, and its steps.
  bool serves_all = true;
  std::map<std::string, Wish, std::less<>> wishes;
  // Set by select_models().
  Audiences left_out;
};

// A call to load or unload a model.
struct ModelChange {
  std::string name;
  bool is_load = true;
  // Also unloads an ensemble's steps, but those that were loaded by name or that another needs.
  bool has_dependents = false;
};

// Sets `config.control`, which the other functions require.
Result<> start_control(const ControlFlags& flags, Config& config);

// Leaves in `config` the models that are to be served. An ensemble goes with any step that has been
// unloaded.
void select_models(Config& config);

// Gives `known` the models of these names as `fresh` has them, and changes nothing else.
Result<> take_models(Config& known, const Config& fresh, const std::set<std::string>& names);
// Takes the model and its steps, and wishes for them. Returns their names.
Result<std::set<std::string>> wish_loaded(Config& known, const Config& fresh,
                                          const std::string& name);
void wish_unloaded(Config& known, const ModelChange& change);

Audiences audiences_of(const Config& config);

}  // namespace rateio::config
