#pragma once

#include <map>
#include <mutex>

#include "engine/errands.h"
#include "engine/model_loader.h"
#include "engine/worker.h"

namespace rateio::engine {

// The models that a worker holds, and their coming and going. No call waits for the work, and any
// thread may make it.
class ModelStore {
 public:
  ModelStore(const std::vector<device::Device>& devices, config::GraphCache cache,
             Worker::Reporter report);

  void carry_out(LoadOrder order);
  void carry_out(CancelLoadOrder order);
  void carry_out(UnloadOrder order);

  // Null unless it is loaded. An unload waits until this has been let go.
  std::shared_ptr<const LoadedModel> find(ModelId model, DeviceId device) const;

  // No report follows its return.
  void stop();

 private:
  using Key = std::pair<WeightsId, DeviceId>;

  struct Held {
    ModelLoader::AtHand weights;
    std::vector<ModelId> models;
    // Of the latest load.
    std::stop_source loading;
  };

  void finish(LoadReport report, WeightsId weights, Result<LoadedModel> loaded);

  const Worker::Reporter report_;
  const std::shared_ptr<ModelLoader> loader_;

  mutable std::mutex mutex_;
  std::map<Key, Held> held_;
  std::map<std::pair<ModelId, DeviceId>, std::shared_ptr<const LoadedModel>> models_;

  Errands errands_;
};

}  // namespace rateio::engine
