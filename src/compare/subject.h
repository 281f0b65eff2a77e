// A model under comparison, loaded and run as the server does it, but in the caller's thread.
#pragma once

#include "compare/workload.h"
#include "engine/model_loader.h"

namespace rateio::compare {

// A path or an hf:// name, as the only model of a config. Reads no weights.
Result<config::Config> find_model(const std::string& name);

// This machine's largest device, and what the models on it have left of its memory.
struct Site {
  static Result<Site> open(const config::GraphCache& cache);

  device::Device device;
  Bytes room;
  std::unique_ptr<engine::ModelLoader> loader;
};

class Subject {
 public:
  // For a GGUF model.
  struct Settings {
    // Absent means an encoder's own, and otherwise kUsualContext if the model has as much.
    std::optional<uint32_t> context;
    std::optional<uint32_t> threads;
    // Even if it could generate.
    bool embeds = false;
  };

  static constexpr uint32_t kUsualContext = 512;

  // The site must outlive it.
  static Result<std::unique_ptr<Subject>> load(const config::Config& config,
                                               const Settings& settings, Site& site);

  Kind kind() const { return kind_; }
  const engine::LoadedModel& model() const { return model_; }
  const std::vector<TensorSpec>& inputs() const { return model_.served.signature.inputs; }
  // These two require a GGUF model.
  uint32_t context() const { return model_.served.language->context; }
  Result<std::vector<int32_t>> tokenise(std::string_view text) const;

  // Whether it could take this request, without running it.
  Result<> check(const Tensors& request) const;
  // Requires a checked request, and a language model's in their order.
  Result<Tensors> answer(const Tensors& request);

  // One timed run, of the same work on any subject. A language model's first comes after one that
  // is not timed; for the rest, answer() was the warm-up.
  Result<> time(const Workload& workload, size_t run);

  // With what has been measured so far.
  Result<Profile> profile(const Workload& workload) const;

 private:
  struct Run {
    Duration took{};
    Duration device_time{};
    size_t tokens = 0;
  };

  Subject(engine::LoadedModel model, const Site& site) : model_(std::move(model)), site_(site) {}

  static std::optional<Timing> summarise(std::vector<Run> runs);

  // `work` returns the CPU time of other threads. Sets `last_`.
  Result<> measure(size_t tokens, const std::function<Result<Duration>()>& work);
  Result<Tensors> infer(const Tensors& request);
  Result<Tensors> embed(const Tensors& request);
  Result<Tensors> score(const Tensors& request);
  Result<> generate(const Workload& workload);

  engine::LoadedModel model_;
  const Site& site_;
  Kind kind_ = Kind::kTensors;
  std::string name_;
  std::vector<std::optional<int>> cores_;
  Bytes working_;
  Run last_;
  std::vector<Run> requests_;
  std::vector<Run> next_tokens_;
};

}  // namespace rateio::compare
