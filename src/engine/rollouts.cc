#include "engine/rollouts.h"

namespace rateio::engine {

// PLACEHOLDER
struct Rollouts::State {};
Rollouts::Rollouts() = default;
Rollouts::~Rollouts() = default;
Result<std::unique_ptr<Rollouts>> Rollouts::open(Engine&, const std::filesystem::path&) {
  return std::unique_ptr<Rollouts>(new Rollouts);
}
std::vector<RolloutStatus> Rollouts::list() const { return {}; }

}  // namespace rateio::engine
