#include "engine/shadow.h"

#include <map>
#include <mutex>

namespace rateio::engine {
namespace {

constexpr uint32_t kMostCopiesOfAModel = 16;
constexpr Bytes kMostHeld = mebibytes(256);
// A copy that starves or hangs gives up its place.
constexpr Duration kLongestLife = std::chrono::minutes(5);

// The copies under way in this process.
struct Places {
  std::mutex mutex;
  std::map<ModelId, uint32_t> taken;
  Bytes held;
};

Places& places() {
  static Places all;
  return all;
}

// Holds a place for as long as its job lives.
class Dropped final : public ReplyStream {
 public:
  static std::shared_ptr<Dropped> try_make(ModelId model, Bytes size) {
    Places& all = places();
    const std::scoped_lock lock(all.mutex);
    uint32_t& taken = all.taken[model];
    if (taken == kMostCopiesOfAModel || all.held + size > kMostHeld) return nullptr;
    auto made = std::make_shared<Dropped>(model, size);
    ++taken;
    all.held = all.held + size;
    return made;
  }

  Dropped(ModelId model, Bytes size) : model_(model), size_(size) {}
  Dropped(Dropped&&) = delete;
  ~Dropped() override {
    Places& all = places();
    const std::scoped_lock lock(all.mutex);
    --all.taken[model_];
    all.held = all.held - size_;
  }

  void write(Result<Reply> /*element*/) override {}

 private:
  const ModelId model_;
  const Bytes size_;
};

}  // namespace

std::optional<Job> shadow_of(const Job& original, std::optional<ModelId> canary) {
  std::shared_ptr<Dropped> stream =
      canary ? Dropped::try_make(*canary, original.step.bytes) : nullptr;
  if (!stream) return std::nullopt;
  return Job{.tenant = original.tenant,
             .step = {.model = *canary},
             .arrived = original.arrived,
             .timeout = kLongestLife,
             .asked_class = Class::kExperiment,
             // Behind its tenant's own experiments.
             .priority = UINT64_MAX,
             .stream = std::move(stream),
             .ask = original.ask,
             .is_shadow = true};
}

}  // namespace rateio::engine
