#include "engine/accountant.h"

namespace rateio::engine {

// PLACEHOLDER
struct Accountant::State {};
Accountant::Accountant() = default;
Accountant::~Accountant() = default;
Result<std::unique_ptr<Accountant>> Accountant::open(Engine&, const std::filesystem::path&) {
  return std::unique_ptr<Accountant>(new Accountant);
}
Result<> Accountant::check(const config::Config&) const { return {}; }
Spending Accountant::spending() const { return {}; }

}  // namespace rateio::engine
