#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <stop_token>

#include "backend/llama/model.h"
#include "engine/weights.h"

namespace rateio::engine {

namespace python {
class Model;
}

inline constexpr uint32_t kDefaultMaxBatch = 32;

struct LoadedModel {
  // Runs the order's inputs as one batch within its allowance, and fills in the report's outputs,
  // working memory and mishap. Blocks; any thread. A batch that this copy cannot pad or join fails
  // before the model runs.
  void run(const RunOrder& order, const std::stop_token& stop, RunReport& report) const;
  pool::Footprint footprint() const;
  // One run of an ONNX model on joined inputs, in the shapes that clients use.
  Result<backend::Tensors> run_session(const backend::Tensors& inputs,
                                       const std::stop_token& stop) const;

  // Null for a Python model, and for a language model, which is run through language_runs.h.
  std::shared_ptr<Weights> weights;
  ServedModel served;
  std::shared_ptr<backend::llama::Model> llama;
  Duration load_time{};
  config::Reshapes reshapes;
  std::shared_ptr<python::Model> python;
};

// Loads models, and finds out whether they may be batched and padded. Any number of threads.
class ModelLoader {
 public:
  // What the caller already has of the order's weights, on its device.
  struct AtHand {
    std::shared_ptr<Weights> resident;
    std::shared_ptr<const Parked> parked;
  };

  // Requires that no other loader has a load under way.
  ModelLoader(std::vector<device::Device> devices, config::GraphCache cache);

  // Blocks, and never downloads. Fails with kUnavailable only for lack of memory.
  Result<LoadedModel> load(const LoadOrder& order, AtHand at_hand, const std::stop_token& stop);

  const GraphCache& cache() const { return cache_; }

 private:
  struct Verdict {
    std::optional<std::string> unbatched_because;
    std::optional<std::string> unpadded_because;
  };

  Result<LoadedModel> load_language(const LoadOrder& order, const std::stop_token& stop) const;
  Result<Verdict> judge(const LoadOrder& order, const LoadedModel& model,
                        const std::optional<backend::Padding>& padding,
                        const std::stop_token& stop);
  std::optional<Verdict> recall(const std::string& key);
  void warn_once(std::string warning);

  const std::vector<device::Device> devices_;
  const GraphCache cache_;

  std::mutex mutex_;
  // As in the cache, for when that cannot be written.
  std::map<std::string, Verdict> verdicts_;
  std::set<std::string> warnings_;
};

}  // namespace rateio::engine
