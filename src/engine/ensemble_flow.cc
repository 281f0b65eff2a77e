#include "engine/ensemble_flow.h"

#include <deque>
#include <ranges>

#include "base/text.h"
#include "config/ensemble.h"
#include "engine/request_details.h"
#include "engine/triton/reshaping.h"

namespace rateio::engine {
namespace {

using config::Ensemble;

// A batch of one gains or loses its first axis, between a model that has one and a model that has
// none. Whatever else does not fit is left for its taker to refuse.
void suit_batch_axis(Shape& shape, const Shape& pattern) {
  if (shape.size() + 1 == pattern.size() && pattern.front() == kDynamic) {
    shape.insert(shape.begin(), 1);
  } else if (shape.size() == pattern.size() + 1 && shape.front() == 1) {
    shape.erase(shape.begin());
  }
}

class EnsembleFlow final : public Flow {
 public:
  // By tensor or by output: how many stages follow its making. Absent where nothing needs it.
  using Needs = std::vector<std::optional<uint32_t>>;

  EnsembleFlow(std::shared_ptr<const Catalog> catalog, TenantId tenant, uint32_t rows,
               backend::Tensors inputs)
      : catalog_(std::move(catalog)), tenant_(tenant), rows_(rows), tensors_(std::move(inputs)) {}

  // Adds a level, and works back from its outputs. Returns how many stages follow its start.
  Result<uint32_t> plan(ModelId id, const Needs& outputs) {
    const config::Model& model = catalog_->model(id);
    if (model.problem) return std::unexpected(*catalog_->failure(id));
    const Ensemble& ensemble = *model.ensemble;
    Level& level = levels_.emplace_back(&model, catalog_->description(id), outputs);
    level.slots.resize(ensemble.tensors.size());
    Needs needs(ensemble.tensors.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      needs[ensemble.outputs[i]] = outputs[i];
      level.slots[ensemble.outputs[i]].readers = outputs[i] ? 1 : 0;
    }
    uint32_t stages = 0;
    for (const Ensemble::Step& step : ensemble.steps | std::views::reverse) {
      std::optional<uint32_t> after;
      for (const Ensemble::Link& link : step.outputs) after = std::max(after, needs[link.tensor]);
      if (!after) continue;
      const uint32_t before = RATEIO_TRY(plan(level, step, needs, *after));
      stages = std::max(stages, before);
      for (const Ensemble::Link& link : step.inputs) {
        needs[link.tensor] = std::max(needs[link.tensor].value_or(0), before);
        ++level.slots[link.tensor].readers;
      }
    }
    return stages;
  }

  std::span<const Callee> callees() const override { return callees_; }

  Result<Calls> begin(std::span<const std::shared_ptr<const ServedModel>> served) override {
    served_ = served;
    RATEIO_TRY(enter(levels_.front(), std::exchange(tensors_, {})));
    return std::exchange(calls_, {});
  }

  Result<Calls> resume(uint32_t tag, backend::Tensors outputs) override {
    RATEIO_TRY(end(*called_[tag], outputs));
    return std::exchange(calls_, {});
  }

  Result<backend::Tensors> finish() override { return std::move(tensors_); }

 private:
  struct Level;

  struct Slot {
    // With no name where it is an optional input or a Python model's output that was left out.
    Tensor tensor;
    bool is_settled = false;
    // It may be a Python model's, whose shape reaches the client as it is.
    bool keeps_shape = false;
    // It is let go after the last.
    uint32_t readers = 0;
  };

  struct Node {
    Level* level = nullptr;
    const Ensemble::Step* step = nullptr;
    // Either an ensemble, or an index into `callees_`.
    Level* inner = nullptr;
    uint32_t callee = 0;
    std::optional<ModelId> shadow;
    bool has_started = false;
  };

  // The ensemble that was asked for, or one within it.
  struct Level {
    const config::Model* model = nullptr;
    std::shared_ptr<const ServedModel> served;
    Needs wanted;
    std::vector<Slot> slots;
    // The steps that are needed, and how many of them have ended.
    std::vector<Node*> nodes;
    size_t ended = 0;
    Node* outer = nullptr;
  };

  Result<uint32_t> plan(Level& level, const Ensemble::Step& step, const Needs& needs,
                        uint32_t after) {
    const ModelId found = RATEIO_TRY(catalog_->find_part(tenant_, step.model, step.version));
    auto [id, shadow] = step.version ? Catalog::Route{found} : catalog_->split(tenant_, found);
    // A canary in another server is tried only on requests of its own.
    if (catalog_->model(id).upstream) id = found;
    if (shadow && (catalog_->model(*shadow).upstream || catalog_->model(*shadow).ensemble)) {
      shadow.reset();
    }
    const config::Model& model = catalog_->model(id);
    Node& node = nodes_.emplace_back(&level, &step);
    level.nodes.insert(level.nodes.begin(), &node);
    // Only the stable version was checked with the ensemble, and this may be a canary.
    if (model.language || model.upstream || nodes_.size() > config::kMostEnsembleSteps) {
      return fail(Code::kUnavailable, "{} cannot be a step of an ensemble", describe(model));
    }
    if (!model.ensemble || model.problem) {
      node.callee = callees_.size();
      node.shadow = shadow;
      callees_.push_back({id, after, rows_});
      called_.push_back(&node);
      return after + 1;
    }
    const std::vector<TensorSpec>& specs = model.triton->signature.outputs;
    Needs outputs(specs.size());
    for (const Ensemble::Link& link : step.outputs) {
      if (needs[link.tensor]) outputs[RATEIO_TRY(find_tensor(specs, link.name, "output"))] = after;
    }
    const size_t place = levels_.size();
    const uint32_t before = RATEIO_TRY(plan(id, outputs));
    node.inner = &levels_[place];
    node.inner->outer = &node;
    return before;
  }

  Result<> enter(Level& level, backend::Tensors inputs) {
    inputs = reshape_inputs(config::options_of(*level.model).reshapes, std::move(inputs));
    // They are in the signature's order.
    auto input = inputs.begin();
    for (auto [slot, spec] : std::views::zip(level.slots, level.served->signature.inputs)) {
      slot.is_settled = true;
      if (input != inputs.end() && input->name == spec.name) slot.tensor = std::move(*input++);
    }
    return start_what_is_ready(level);
  }

  static Tensor take(Slot& slot, const std::string& name) {
    Tensor taken = --slot.readers == 0 ? std::move(slot.tensor) : slot.tensor;
    if (!taken.name.empty()) taken.name = name;
    return taken;
  }

  Result<> start_what_is_ready(Level& level) {
    const auto is_settled = [&](const Ensemble::Link& link) {
      return level.slots[link.tensor].is_settled;
    };
    for (Node* node : level.nodes) {
      if (node->has_started || !std::ranges::all_of(node->step->inputs, is_settled)) continue;
      node->has_started = true;
      const ServedModel& taker = node->inner ? *node->inner->served : *served_[node->callee];
      backend::Tensors inputs;
      for (const auto& [name, tensor] : node->step->inputs) {
        Tensor input = take(level.slots[tensor], name);
        if (input.name.empty()) continue;
        const auto spec = std::ranges::find(taker.signature.inputs, name, &TensorSpec::name);
        if (spec != taker.signature.inputs.end() && !spec->any_shape) {
          suit_batch_axis(input.shape, spec->shape);
        }
        inputs.push_back(std::move(input));
      }
      if (node->inner == nullptr) {
        calls_.push_back({node->callee, node->callee, std::move(inputs),
                          node->step->version.has_value(), node->shadow});
      } else if (const Result<> fits = arrange_inputs(taker, inputs); !fits) {
        return fail(Code::kInvalid, "{} rejects this input: {}", describe(*node->inner->model),
                    fits.error().message);
      } else {
        RATEIO_TRY(enter(*node->inner, std::move(inputs)));
      }
    }
    return {};
  }

  Result<> end(const Node& node, const backend::Tensors& outputs) {
    Level& level = *node.level;
    const ServedModel& maker = node.inner ? *node.inner->served : *served_[node.callee];
    const bool makes_rows = node.inner ? node.inner->model->triton->max_batch_size > 0U
                                       : maker.max_request_rows.has_value();
    const bool has_rows = level.model->triton->max_batch_size > 0U;
    for (const auto& [name, tensor] : node.step->outputs) {
      Slot& slot = level.slots[tensor];
      if (slot.readers == 0) continue;
      const auto output = std::ranges::find(outputs, name, &Tensor::name);
      if (output == outputs.end()) {
        return fail(Code::kInternal, "model {} gave no output {}", quote(node.step->model),
                    quote(name));
      }
      if (!is_absent(*output)) slot.tensor = *output;
      slot.keeps_shape = (maker.instances || node.inner) && makes_rows == has_rows;
      slot.is_settled = true;
    }
    if (++level.ended < level.nodes.size()) return start_what_is_ready(level);
    backend::Tensors made = RATEIO_TRY(leave(level));
    if (level.outer != nullptr) return end(*level.outer, made);
    tensors_ = std::move(made);
    return {};
  }

  static Result<backend::Tensors> leave(Level& level) {
    const config::Reshapes& reshapes = config::options_of(*level.model).reshapes;
    const std::vector<TensorSpec>& specs = level.served->signature.outputs;
    backend::Tensors outputs(specs.size());
    for (size_t i = 0; i < specs.size(); ++i) {
      if (!level.wanted[i]) continue;
      Slot& slot = level.slots[level.model->ensemble->outputs[i]];
      Tensor& output = outputs[i] = take(slot, specs[i].name);
      if (output.name.empty() || slot.keeps_shape) continue;
      const auto change = std::ranges::find(reshapes.outputs, output.name, &config::Reshape::name);
      suit_batch_axis(output.shape,
                      change != reshapes.outputs.end() ? change->inner : specs[i].shape);
    }
    outputs = RATEIO_TRY(reshape_outputs(reshapes, std::move(outputs)));
    for (auto [output, spec] : std::views::zip(outputs, specs)) output.name = spec.name;
    return outputs;
  }

  const std::shared_ptr<const Catalog> catalog_;
  const TenantId tenant_;
  const uint32_t rows_;
  // The inputs until it begins, and at the end the outputs.
  backend::Tensors tensors_;
  std::deque<Level> levels_;
  std::deque<Node> nodes_;
  // These three go by one index, which is also a call's tag.
  std::vector<Callee> callees_;
  std::vector<Node*> called_;
  std::span<const std::shared_ptr<const ServedModel>> served_;
  // Made in this turn.
  Calls calls_;
};

}  // namespace

Result<std::shared_ptr<Flow>> make_ensemble_flow(std::shared_ptr<const Catalog> catalog,
                                                 TenantId tenant, const pool::Step& step,
                                                 backend::Tensors inputs,
                                                 std::span<const size_t> wanted) {
  const config::Model& model = catalog->model(step.model);
  EnsembleFlow::Needs outputs(model.ensemble->outputs.size());
  for (const size_t index : wanted) outputs[index] = 0;
  auto flow =
      std::make_shared<EnsembleFlow>(std::move(catalog), tenant, step.rows, std::move(inputs));
  return flow->plan(step.model, outputs).transform([&](uint32_t) -> std::shared_ptr<Flow> {
    return flow;
  });
}

}  // namespace rateio::engine
