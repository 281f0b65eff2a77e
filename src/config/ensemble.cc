#include "config/ensemble.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "config/triton_place.h"
#include "wire/model_config.pb.h"

namespace rateio::config {
namespace {

class EnsembleReader {
 public:
  EnsembleReader(const inference::ModelConfig& message, const Place& top)
      : message_(message), top_(top), scheduling_(top.inside("ensemble_scheduling")) {}

  Result<Ensemble> read() {
    const auto& steps = message_.ensemble_scheduling().step();
    if (steps.empty()) return top_.refuse("ensemble_scheduling", "an ensemble needs a step");
    if (std::cmp_greater(steps.size(), kMostEnsembleSteps)) {
      return scheduling_.refuse("step", fmt::format("there are {}, and the limit is {}",
                                                    steps.size(), kMostEnsembleSteps));
    }
    if (message_.input().empty()) return top_.refuse("input", "an ensemble must list its inputs");
    if (message_.output().empty())
      return top_.refuse("output", "an ensemble must list its outputs");
    for (const auto& input : message_.input()) uses_[tensor_named(input.name())].is_written = true;
    std::vector<Ensemble::Step> unordered;
    for (const auto& step : steps)
      unordered.push_back(RATEIO_TRY(read(step, unordered.size() + 1)));
    for (int i = 0; i < message_.output_size(); ++i) {
      const std::string& name = message_.output(i).name();
      const size_t tensor = made_.outputs.emplace_back(tensor_named(name));
      uses_[tensor].is_read = true;
      if (uses_[tensor].is_written && std::cmp_greater_equal(tensor, message_.input_size()))
        continue;
      return top_.inside("output", i).refuse("name", "no output_map gives " + quote(name));
    }
    RATEIO_TRY(check_uses(unordered));
    RATEIO_TRY(put_in_order(std::move(unordered)));
    return std::move(made_);
  }

 private:
  struct Use {
    bool is_written = false;
    bool is_read = false;
  };

  size_t tensor_named(const std::string& name) {
    const auto [entry, is_new] = indexes_.try_emplace(name, made_.tensors.size());
    if (is_new) made_.tensors.push_back(name);
    return entry->second;
  }

  Place place_of(const Ensemble::Step& step) const {
    return scheduling_.inside("step", static_cast<int>(step.number) - 1);
  }

  std::vector<Ensemble::Link> read(const google::protobuf::Map<std::string, std::string>& map) {
    std::vector<Ensemble::Link> links;
    // Protobuf's order changes from run to run.
    for (const auto& [name, tensor] : std::map<std::string, std::string>(map.begin(), map.end())) {
      links.push_back({name, tensor_named(tensor)});
    }
    return links;
  }

  Result<Ensemble::Step> read(const inference::Ensemble::Stage& given, size_t number) {
    Ensemble::Step step{given.model_name(), given.model_version(), read(given.input_map()),
                        read(given.output_map()), number};
    const Place place = place_of(step);
    if (step.model.empty()) return place.refuse("model_name", "every step needs one");
    if (step.inputs.empty()) return place.refuse("input_map", "every step needs one");
    if (step.outputs.empty()) return place.refuse("output_map", "every step needs one");
    if (step.version < -1) return place.refuse("model_version", "must be a version, or -1");
    if (step.version == -1) step.version.reset();
    for (const Ensemble::Link& link : step.inputs) uses_[link.tensor].is_read = true;
    for (const Ensemble::Link& link : step.outputs) {
      if (!std::exchange(uses_[link.tensor].is_written, true)) continue;
      return place.refuse("output_map", quote(made_.tensors[link.tensor]) +
                                            " is already an input of the ensemble or a step's "
                                            "output; give it a name of its own");
    }
    return step;
  }

  Result<> check_uses(const std::vector<Ensemble::Step>& steps) {
    for (const Ensemble::Step& step : steps) {
      for (const Ensemble::Link& link : step.inputs) {
        if (uses_[link.tensor].is_written) continue;
        return place_of(step).refuse(
            "input_map", quote(made_.tensors[link.tensor]) +
                             " is neither an input of the ensemble nor a step's output");
      }
    }
    for (int i = 0; i < message_.input_size(); ++i) {
      if (uses_[i].is_read) continue;
      return top_.inside("input", i).refuse("name", "no step uses " + quote(made_.tensors[i]));
    }
    for (const Ensemble::Step& step : steps) {
      for (const Ensemble::Link& link : step.outputs) {
        if (uses_[link.tensor].is_read) continue;
        return place_of(step).refuse("output_map",
                                     quote(made_.tensors[link.tensor]) +
                                         " is unused: it is neither an output of the ensemble nor "
                                         "a step's input");
      }
    }
    return {};
  }

  Result<> put_in_order(std::vector<Ensemble::Step> left) {
    std::vector<bool> is_there(made_.tensors.size());
    std::fill_n(is_there.begin(), message_.input_size(), true);
    const auto lacks = [&](const Ensemble::Link& link) { return !is_there[link.tensor]; };
    while (!left.empty()) {
      const auto next = std::ranges::find_if(left, [&](const Ensemble::Step& step) {
        return std::ranges::none_of(step.inputs, lacks);
      });
      if (next == left.end()) {
        const size_t tensor = std::ranges::find_if(left.front().inputs, lacks)->tensor;
        return place_of(left.front())
            .refuse("input_map", quote(made_.tensors[tensor]) +
                                     " would never be ready, since the steps form a cycle");
      }
      for (const Ensemble::Link& link : next->outputs) is_there[link.tensor] = true;
      made_.steps.push_back(std::move(*next));
      left.erase(next);
    }
    return {};
  }

  const inference::ModelConfig& message_;
  const Place& top_;
  const Place scheduling_;
  Ensemble made_;
  std::map<std::string, size_t> indexes_;
  std::map<size_t, Use> uses_;
};

}  // namespace

Result<std::shared_ptr<const Ensemble>> read_ensemble(const inference::ModelConfig& message,
                                                      const Place& top) {
  if (message.platform() != "ensemble") {
    return top.refuse("platform", "must be \"ensemble\" where there is ensemble_scheduling");
  }
  return std::make_shared<const Ensemble>(RATEIO_TRY(EnsembleReader(message, top).read()));
}

}  // namespace rateio::config
