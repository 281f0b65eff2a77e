#include "config/ensemble_steps.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "config/names.h"
#include "config/repository.h"
#include "config/triton/options.h"

namespace rateio::config {
namespace {

std::span<const Model> versions_of(std::span<const Model> models, const std::string& name) {
  const auto first = std::ranges::find(models, name, &Model::name);
  return {first, std::find_if(first, models.end(), [&](const Model& m) { return m.name != name; })};
}

// A tensor, as one model has it.
struct TensorEnd {
  TensorSpec spec;
  bool has_rows = false;
  std::string owner;
};

bool could_be_equal(std::span<const int64_t> a, std::span<const int64_t> b) {
  return std::ranges::equal(
      a, b, [](int64_t x, int64_t y) { return x == y || x == kDynamic || y == kDynamic; });
}

// Between a model with a batch axis and one without, a batch of one may gain or lose that axis.
bool agree(const TensorEnd& a, const TensorEnd& b) {
  if (a.spec.type != b.spec.type) return false;
  if (a.spec.any_shape || b.spec.any_shape || could_be_equal(a.spec.shape, b.spec.shape))
    return true;
  const auto row_of = [](const TensorEnd& end) {
    return std::span(end.spec.shape).subspan(end.has_rows ? 1 : 0);
  };
  return could_be_equal(row_of(a), row_of(b));
}

class StepChecker {
 public:
  explicit StepChecker(const Model& model) : model_(model), ensemble_(*model.ensemble) {}

  Result<> check(const FindStep& find) {
    const Signature& own = model_.triton->signature;
    const Reshapes& reshapes = options_of(model_).reshapes;
    for (size_t i = 0; i < own.inputs.size(); ++i) {
      RATEIO_TRY(join(i, within(own.inputs[i], reshapes.inputs)));
    }
    for (const Ensemble::Step& step : ensemble_.steps) {
      const Result<> fits =
          find(step).and_then([&](StepModel found) { return check(step, found); });
      if (!fits) return fail(Code::kInvalid, "in step {}, {}", step.number, fits.error().message);
    }
    for (size_t i = 0; i < own.outputs.size(); ++i) {
      RATEIO_TRY(join(ensemble_.outputs[i], within(own.outputs[i], reshapes.outputs)));
    }
    return {};
  }

 private:
  TensorEnd within(TensorSpec spec, std::span<const Reshape> reshapes) const {
    const auto reshape = std::ranges::find(reshapes, spec.name, &Reshape::name);
    if (reshape != reshapes.end()) spec.shape = reshape->inner;
    return {std::move(spec), model_.triton->max_batch_size > 0U, "the ensemble"};
  }

  Result<> join(size_t tensor, const TensorEnd& end) {
    const TensorEnd& first = ends_.try_emplace(tensor, end).first->second;
    if (agree(first, end)) return {};
    return fail(Code::kInvalid, "tensor {} is {} {} for {}, but {} {} for {}",
                quote(ensemble_.tensors[tensor]), to_string(first.spec.type),
                rateio::to_string(first.spec.shape), first.owner, rateio::to_string(end.spec.type),
                rateio::to_string(end.spec.shape), end.owner);
  }

  Result<> check(const Ensemble::Step& step, StepModel found) {
    const Model& model = *found.model;
    const std::string owner = "model " + quote(model.name);
    if (model.language || model.upstream) {
      return fail(Code::kInvalid, "{} is {}, which an ensemble cannot call", owner,
                  model.language ? "a language model" : "in an upstream server");
    }
    const TritonConfig none;
    const TritonConfig& declared = model.triton ? *model.triton : none;
    if (declared.max_batch_size > 0U && declared.max_batch_size < model_.triton->max_batch_size) {
      return fail(Code::kInvalid, "{} has a max_batch_size of {}, but the ensemble's is {}", owner,
                  *declared.max_batch_size, *model_.triton->max_batch_size);
    }
    const Signature& known = found.loaded != nullptr ? *found.loaded : declared.signature;
    for (const TensorSpec& spec : known.inputs) {
      if (spec.is_optional || std::ranges::contains(step.inputs, spec.name, &Ensemble::Link::name))
        continue;
      return fail(Code::kInvalid, "{} needs the input {}, which input_map lacks", owner,
                  quote(spec.name));
    }
    const auto link_all = [&](std::span<const Ensemble::Link> links,
                              std::span<const TensorSpec> specs, bool are_all,
                              std::string_view kind) -> Result<> {
      for (const Ensemble::Link& link : links) {
        const auto spec = std::ranges::find(specs, link.name, &TensorSpec::name);
        if (spec == specs.end() && (found.loaded != nullptr || (are_all && !specs.empty()))) {
          return fail(Code::kInvalid, "{} has no {} {}", owner, kind, quote(link.name));
        }
        if (spec == specs.end()) continue;
        // Where the config does not say, a first axis of any size is taken for the batch.
        const bool has_rows = !spec->shape.empty() && spec->shape.front() == kDynamic &&
                              declared.max_batch_size != 0U;
        RATEIO_TRY(join(link.tensor, {*spec, has_rows, owner}));
      }
      return {};
    };
    // An ONNX model has the inputs of its file too, but only the outputs that its config lists.
    RATEIO_TRY(link_all(step.inputs, known.inputs, model.python || model.ensemble, "input"));
    return link_all(step.outputs, known.outputs, true, "output");
  }

  const Model& model_;
  const Ensemble& ensemble_;
  std::map<size_t, TensorEnd> ends_;
};

class EnsembleLinker {
 public:
  explicit EnsembleLinker(Config& config) : config_(config) {}

  void link() {
    for (Model& model : config_.models) {
      if (model.ensemble) visit(model, 0);
    }
    for (const Model& model : config_.models) {
      if (!model.ensemble || model.problem) continue;
      warn_about(model);
      std::vector<std::string> users = model.tenants;
      for (size_t i = 0; model.tenants.empty() && i < config_.tenants.size(); ++i) {
        users.push_back(config_.tenants[i].name);
      }
      add_callers(model, users);
    }
    add_parts();
  }

 private:
  struct Size {
    size_t steps = 0;
    size_t depth = 1;
  };

  // Steps first. A size is absent while its ensemble is being visited.
  void visit(Model& model, size_t depth) {
    if (model.problem || !sizes_.try_emplace(&model).second) return;
    Size size;
    const Ensemble::Step* lacking = nullptr;
    Result<> fits = check_steps(model, [&](const Ensemble::Step& step) -> Result<StepModel> {
      Model& found =
          config_.models[RATEIO_TRY(find_step(config_.models, step)) - config_.models.data()];
      RATEIO_TRY(add_size(found, depth, size));
      if (found.problem && !lacks_only_files(found)) return std::unexpected(fault_of(found));
      if (found.problem && lacking == nullptr) lacking = &step;
      inherit_labels(model, step, found);
      return StepModel{&found};
    });
    if (fits && (size.steps > kMostEnsembleSteps || size.depth > kDeepestEnsemble)) {
      fits = too_large();
    }
    if (!fits) {
      model.problem = fits.error().message;
    } else if (lacking != nullptr) {
      model.problem = fmt::format("{}in step {}, {}", kFileIsMissing, lacking->number,
                                  fault_of(**find_step(config_.models, *lacking)).message);
    }
    sizes_[&model] = size;
  }

  Result<> add_size(Model& step, size_t depth, Size& size) {
    ++size.steps;
    if (!step.ensemble) return {};
    // This only bounds the recursion, so it spares an ensemble that is within the limit itself.
    if (depth > kMostEnsembleSteps) return too_large();
    visit(step, depth + 1);
    if (step.problem) return {};
    const std::optional<Size>& inner = sizes_.at(&step);
    if (!inner) {
      return fail(Code::kInvalid, "ensemble {} would contain itself, which is a cycle",
                  quote(step.name));
    }
    size = {size.steps + inner->steps, std::max(size.depth, inner->depth + 1)};
    return {};
  }

  static std::unexpected<Error> too_large() {
    return fail(Code::kTooLarge,
                "with the ensembles within it, it is over the limit of {} steps or of {} levels",
                kMostEnsembleSteps, kDeepestEnsemble);
  }

  static Error fault_of(const Model& model) {
    return {Code::kInvalid, "model " + quote(model.name) + " cannot be served: " + *model.problem};
  }

  // As in Triton, an output with no label file of its own has that of the step which gives it.
  static void inherit_labels(Model& model, const Ensemble::Step& step, const Model& source) {
    const std::shared_ptr<const Labels>& theirs = options_of(source).labels;
    if (!theirs) return;
    TritonOptions options = options_of(model);
    Labels labels = options.labels ? *options.labels : Labels{};
    for (const auto& [name, tensor] : step.outputs) {
      if (!theirs->names.contains(name) || !std::ranges::contains(model.ensemble->outputs, tensor))
        continue;
      labels.names.try_emplace(model.ensemble->tensors[tensor], theirs->names.at(name));
    }
    options.labels = std::make_shared<const Labels>(std::move(labels));
    model.triton->options = std::make_shared<const TritonOptions>(std::move(options));
  }

  void warn_about(const Model& model) {
    const auto warn = [&](const std::string& text) {
      const std::string line = "ensemble " + quote(model.name) + text;
      if (!std::ranges::contains(config_.warnings, line)) config_.warnings.push_back(line);
    };
    if (!model.devices.empty() || model.max_batch || model.padding || model.unload_after) {
      warn(": devices, max_batch, pad and unload_after have no effect; set them on its steps");
    }
    for (const Ensemble::Step& step : model.ensemble->steps) {
      if ((*find_step(config_.models, step))->highest_class <= model.highest_class) continue;
      warn(" runs in the lower class of its step " + quote(step.model) + ", and so with no slo");
    }
  }

  void add_callers(const Model& model, const std::vector<std::string>& users) {
    for (const Ensemble::Step& step : model.ensemble->steps) {
      std::set<std::string>& callers = callers_[step.model];
      const size_t before = callers.size();
      callers.insert(users.begin(), users.end());
      if (callers.size() == before) continue;
      for (const Model& version : versions_of(config_.models, step.model)) {
        if (version.ensemble) add_callers(version, users);
      }
    }
  }

  void add_parts() {
    std::vector<Model> entries;
    for (Model& model : config_.models) {
      std::set<std::string> others;
      if (!model.tenants.empty()) others = callers_[model.name];
      for (const std::string& name : model.tenants) others.erase(name);
      entries.push_back(std::move(model));
      if (others.empty()) continue;
      Model part = entries.back();
      part.is_part = true;
      part.encoder = nullptr;
      part.tenants.assign(others.begin(), others.end());
      entries.push_back(std::move(part));
    }
    config_.models = std::move(entries);
  }

  Config& config_;
  std::map<const Model*, std::optional<Size>> sizes_;
  // By model: the tenants who reach it through an ensemble.
  std::map<std::string, std::set<std::string>> callers_;
};

}  // namespace

Result<> check_steps(const Model& ensemble, const FindStep& find) {
  return StepChecker(ensemble).check(find);
}

Result<const Model*> find_step(std::span<const Model> models, const Ensemble::Step& step) {
  const std::span<const Model> versions = versions_of(models, step.model);
  if (versions.empty()) {
    std::vector<std::string_view> names;
    for (const Model& model : models) {
      // The ensemble's tenants read this, and may not know of another tenant's model.
      if (!model.ensemble && model.tenants.empty()) names.emplace_back(model.name);
    }
    return fail(Code::kNotFound, "there is no model {}{}", quote(step.model),
                suggestion(step.model, names));
  }
  int64_t version = versions.back().version;
  for (const Model& model : versions) version = model.replaces.value_or(version);
  version = step.version.value_or(version);
  const auto found = std::ranges::find(versions, version, &Model::version);
  if (found != versions.end()) return &*found;
  return fail(Code::kNotFound,
              "model {} has no version {} in service; a model_version of -1 takes the one that is",
              quote(step.model), version);
}

void link_ensembles(Config& config) {
  if (std::ranges::none_of(config.models, [](const Model& model) { return !!model.ensemble; }))
    return;
  EnsembleLinker(config).link();
}

}  // namespace rateio::config
