#include "engine/model_store.h"

#include <malloc.h>

#include <algorithm>
#include <utility>

#include "backend/memory.h"
#include "base/clock.h"
#include "engine/python/model.h"

namespace rateio::engine {
namespace {

// Free blocks are outside the pool's ledger, so they are held to a small part of the budget.
constexpr uint64_t kPartKeptFree = 32;
constexpr Bytes kLeastKeptFree = mebibytes(4);
constexpr Bytes kMostKeptFree = mebibytes(256);

// Sets each allocator's limit, and returns what gives their idle blocks back.
std::function<void()> tend_memory(const std::vector<device::Device>& devices) {
  std::map<backend::Memory*, uint64_t> budgets{{&backend::host_memory(), 0}};
  for (const device::Device& device : devices) {
    budgets[device.cuda_index ? &backend::card_memory(*device.cuda_index)
                              : &backend::host_memory()] += device.budget.count;
  }
  for (const auto& [memory, budget] : budgets) {
    if (budget == 0) continue;
    memory->keep_at_most(std::clamp(Bytes{budget / kPartKeptFree}, kLeastKeptFree, kMostKeptFree));
  }
  return [budgets] {
    for (const auto& [memory, budget] : budgets) memory->release_idle();
  };
}

// By default glibc gives a large buffer back to the kernel at once, and the next request then pays
// a page fault for every 4 KiB of its own. But what a load frees must not be kept: it would stay at
// the top of each of the heap's arenas, where malloc_trim does not reach.
void tune_heap(bool loading) {
  mallopt(M_MMAP_THRESHOLD, loading ? 1 << 20 : 16 << 20);
  mallopt(M_TRIM_THRESHOLD, loading ? 1 << 20 : 32 << 20);
}

// A session's nodes are on the heap, which keeps freed pages until it is told otherwise. This takes
// each of the heap's locks, so it is not for a thread that may be paused.
void return_heap_pages() { malloc_trim(0); }

}  // namespace

ModelStore::ModelStore(const std::vector<device::Device>& devices, config::GraphCache cache,
                       Worker::Reporter report)
    : report_(std::move(report)),
      loader_(std::make_shared<ModelLoader>(devices, std::move(cache))),
      errands_(tend_memory(devices), tune_heap) {
  tune_heap(false);
}

void ModelStore::carry_out(LoadOrder order) {
  std::unique_lock lock(mutex_);
  Held& held = held_[{order.weights, order.device}];
  held.loading = {};
  ModelLoader::AtHand at_hand{held.weights.resident, std::move(held.weights.parked)};
  std::stop_token stop = held.loading.get_token();
  lock.unlock();
  errands_.start([this, loader = loader_, order = std::move(order), at_hand = std::move(at_hand),
                  stop = std::move(stop), started = now()]() mutable -> Errands::Ending {
    const bool is_shared = at_hand.resident != nullptr;
    Result<LoadedModel> loaded = loader->load(order, std::move(at_hand), stop);
    LoadReport report{.model = order.model, .device = order.device, .took = now() - started};
    if (loaded) {
      report.served = loaded->served;
      report.footprint = loaded->footprint();
      if (loaded->weights) {
        report.from = is_shared ? LoadedFrom::kSharedWeights : loaded->weights->origin();
      }
    } else {
      report.served = std::unexpected(loaded.error());
      report.out_of_memory = loaded.error().code == Code::kUnavailable;
    }
    return [this, report = std::move(report), weights = order.weights,
            loaded = std::move(loaded)]() mutable {
      finish(std::move(report), weights, std::move(loaded));
    };
  });
}

void ModelStore::finish(LoadReport report, WeightsId weights, Result<LoadedModel> loaded) {
  if (loaded) {
    auto model = std::make_shared<const LoadedModel>(*std::move(loaded));
    const std::scoped_lock lock(mutex_);
    Held& held = held_[{weights, report.device}];
    held.weights.resident = model->weights;
    held.models.push_back(report.model);
    models_[{report.model, report.device}].swap(model);
  }
  // Only optimising leaves much behind.
  if (report.from == LoadedFrom::kFile) return_heap_pages();
  report_(std::move(report));
}

void ModelStore::carry_out(CancelLoadOrder order) {
  const std::scoped_lock lock(mutex_);
  const auto held = held_.find({order.weights, order.device});
  if (held != held_.end()) held->second.loading.request_stop();
}

void ModelStore::carry_out(UnloadOrder order) {
  ModelLoader::AtHand weights;
  std::vector<std::shared_ptr<const LoadedModel>> models;
  std::unique_lock lock(mutex_);
  if (auto held = held_.extract({order.weights, order.device})) {
    weights = std::move(held.mapped().weights);
    held.mapped().loading.request_stop();
    for (const ModelId id : held.mapped().models) {
      if (auto model = models_.extract({id, order.device})) {
        models.push_back(std::move(model.mapped()));
      }
    }
  }
  lock.unlock();
  errands_.start([this, loader = loader_, order, weights = std::move(weights),
                  models = std::move(models)]() mutable -> Errands::Ending {
    // So that the memory is freed here, and not by a run's thread after the report.
    while (std::ranges::any_of(models, [](const auto& model) { return model.use_count() > 1; })) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::shared_ptr<const Parked> parked = order.park ? weights.parked : nullptr;
    try {
      if (weights.resident) weights.resident->remember(loader->cache());
      if (weights.resident && order.park) parked = weights.resident->park(loader->cache());
    } catch (const std::bad_alloc&) {
      parked = nullptr;
    }
    models.clear();
    weights = {};
    return [this, order, parked = std::move(parked)] {
      if (parked) {
        const std::scoped_lock held(mutex_);
        held_[{order.weights, order.device}].weights.parked = parked;
      }
      return_heap_pages();
      report_(UnloadReport{order.weights, order.device});
    };
  });
}

std::shared_ptr<const LoadedModel> ModelStore::find(ModelId model, DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  const auto found = models_.find({model, device});
  return found == models_.end() ? nullptr : found->second;
}

void ModelStore::stop() {
  std::vector<std::shared_ptr<Weights>> resident;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [key, held] : held_) {
      held.loading.request_stop();
      if (held.weights.resident) resident.push_back(held.weights.resident);
    }
    for (const auto& [key, model] : models_) {
      if (model->python) model->python->close();
    }
  }
  errands_.close();
  for (const auto& weights : resident) weights->remember(loader_->cache());
}

}  // namespace rateio::engine
