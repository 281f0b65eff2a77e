#include "backend/agreement.h"

#include <algorithm>
#include <cmath>

namespace rateio::backend {
namespace {

template <typename T>
bool floats_agree(const Tensor& alone, const Tensor& batched, double tolerance) {
  const auto at = [](const Tensor& tensor, size_t i) {
    return static_cast<double>(load_element<T>(tensor.data.view(), i));
  };
  double scale = 0;
  double difference = 0;
  for (size_t i = 0; i < alone.data.size() / sizeof(T); ++i) {
    const double a = at(alone, i);
    const double b = at(batched, i);
    if (std::isfinite(a) && std::isfinite(b)) {
      scale = std::max(scale, std::abs(a));
      difference = std::max(difference, std::abs(a - b));
    } else if (a != b && (!std::isnan(a) || !std::isnan(b))) {
      return false;
    }
  }
  // The last bit of a 16-bit float is already worth up to 1 part in 128.
  return difference <= scale * (sizeof(T) == 2 ? std::max(tolerance, 1.0 / 64) : tolerance);
}

}  // namespace

bool agree(const Tensor& alone, const Tensor& batched, double tolerance) {
  if (alone.shape != batched.shape) return false;
  if (alone.data.view() == batched.data.view()) return true;
  if (alone.type == DataType::kBytes) return false;
  return visit_element(alone.type, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      return false;
    } else {
      return floats_agree<T>(alone, batched, tolerance);
    }
  });
}

}  // namespace rateio::backend
