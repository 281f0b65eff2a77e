#include "config/control.h"

#include <algorithm>

#include "base/text.h"
#include "config/ensemble.h"
#include "config/names.h"

namespace rateio::config {
namespace {

using Wish = ModelControl::Wish;
using NameSet = std::set<std::string>;

// Every model's name, with those of the models that it calls.
std::map<std::string, NameSet> steps_by_model(const Config& config) {
  std::map<std::string, NameSet> steps;
  for (const Model& model : config.models) {
    NameSet& own = steps[model.name];
    if (!model.ensemble) continue;
    for (const Ensemble::Step& step : model.ensemble->steps) own.insert(step.model);
  }
  return steps;
}

NameSet with_their_steps(NameSet names, const std::map<std::string, NameSet>& steps) {
  for (std::vector left(names.begin(), names.end()); !left.empty();) {
    const auto own = steps.find(left.back());
    left.pop_back();
    if (own == steps.end()) continue;
    for (const std::string& step : own->second) {
      if (names.insert(step).second) left.push_back(step);
    }
  }
  return names;
}

NameSet served_under(const ModelControl& control, const std::map<std::string, NameSet>& steps) {
  NameSet served;
  NameSet gone;
  for (const auto& [name, wish] : control.wishes)
    (wish == Wish::kUnloaded ? gone : served).insert(name);
  for (const auto& [name, own] : steps) {
    if (control.serves_all) served.insert(name);
  }
  std::map<std::string, NameSet> callers;
  for (const auto& [name, own] : steps) {
    for (const std::string& step : own) callers[step].insert(name);
  }
  served = with_their_steps(std::move(served), steps);
  for (const std::string& name : with_their_steps(std::move(gone), callers)) served.erase(name);
  return served;
}

}  // namespace

Result<> start_control(const ControlFlags& flags, Config& config) {
  using enum ModelControl::Mode;
  ModelControl control;
  if (flags.mode == "none") control.mode = kNone;
  if (flags.mode == "poll") control.mode = kPoll;
  if (flags.mode == "explicit") control.mode = kExplicit;
  const bool loads_all = std::ranges::contains(flags.models, "*");
  if (!flags.models.empty() && control.mode != kExplicit)
    return fail(Code::kInvalid, "--load-model needs --model-control-mode=explicit");
  if (loads_all && flags.models.size() > 1)
    return fail(Code::kInvalid, "--load-model=* cannot stand beside another --load-model");
  control.serves_all = control.mode != kExplicit || loads_all;
  const Audiences all = audiences_of(config);
  std::vector<std::string_view> names;
  for (const auto& [name, tenants] : all) {
    names.emplace_back(name);
    if (loads_all || std::ranges::contains(flags.models, name))
      control.wishes[name] = Wish::kLoaded;
  }
  for (const std::string& name : flags.models) {
    if (loads_all || all.contains(name)) continue;
    return fail(Code::kInvalid, "--load-model: there is no model {}{}", quote(name),
                suggestion(name, names));
  }
  config.control = std::make_shared<const ModelControl>(std::move(control));
  return {};
}

void select_models(Config& config) {
  ModelControl control = *config.control;
  const NameSet served = served_under(control, steps_by_model(config));
  control.left_out = audiences_of(config);
  for (const std::string& name : served) control.left_out.erase(name);
  std::erase_if(config.models, [&](const Model& model) { return !served.contains(model.name); });
  config.control = std::make_shared<const ModelControl>(std::move(control));
}

Result<> take_models(Config& known, const Config& fresh, const NameSet& names) {
  const auto is_named = [&](const Model& model) { return names.contains(model.name); };
  std::erase_if(known.models, is_named);
  for (const Model& model : fresh.models) {
    if (!is_named(model)) continue;
    for (const std::string& tenant : model.tenants) {
      if (std::ranges::contains(known.tenants, tenant, &Tenant::name)) continue;
      return fail(Code::kInvalid, "model {} is for tenant {}, who is new; reload the config first",
                  quote(model.name), quote(tenant));
    }
    known.models.push_back(model);
  }
  std::ranges::stable_sort(known.models, {}, &Model::name);
  return {};
}

Result<NameSet> wish_loaded(Config& known, const Config& fresh, const std::string& name) {
  const auto steps = steps_by_model(fresh);
  if (!steps.contains(name)) {
    return fail(Code::kInvalid, "neither the config nor a repository has a model {}", quote(name));
  }
  NameSet names = with_their_steps({name}, steps);
  // A step whose folder has gone is still served.
  std::erase_if(names, [&](const std::string& each) { return !steps.contains(each); });
  RATEIO_TRY(take_models(known, fresh, names));
  ModelControl control = *known.control;
  std::erase_if(control.wishes, [&](const auto& wish) {
    return wish.second == Wish::kUnloaded && names.contains(wish.first);
  });
  control.wishes[name] = Wish::kLoaded;
  known.control = std::make_shared<const ModelControl>(std::move(control));
  // So that it is tried before it takes the place of what is being served. An upstream model has
  // nothing to load here.
  for (Model& model : known.models) {
    if (model.upstream) continue;
    if (names.contains(model.name)) model.load = std::max(model.load, Model::Load::kPreload);
  }
  return names;
}

void wish_unloaded(Config& known, const ModelChange& change) {
  const auto steps = steps_by_model(known);
  if (!steps.contains(change.name)) return;
  ModelControl control = *known.control;
  const NameSet before = served_under(control, steps);
  NameSet dependents = with_their_steps({change.name}, steps);
  control.wishes[change.name] = Wish::kUnloaded;
  for (const std::string& name : dependents) {
    if (before.contains(name)) control.wishes.try_emplace(name, Wish::kKept);
  }
  std::erase_if(dependents, [&](const std::string& name) {
    return !change.has_dependents || !before.contains(name) || control.wishes[name] != Wish::kKept;
  });
  NameSet others = served_under(control, steps);
  for (const std::string& name : dependents) others.erase(name);
  others = with_their_steps(std::move(others), steps);
  for (const std::string& name : dependents) {
    if (!others.contains(name)) control.wishes[name] = Wish::kUnloaded;
  }
  known.control = std::make_shared<const ModelControl>(std::move(control));
}

Audiences audiences_of(const Config& config) {
  Audiences audiences;
  for (const Model& model : config.models) audiences.try_emplace(model.name, model.tenants);
  return audiences;
}

}  // namespace rateio::config
