#pragma once

#include <compare>
#include <cstdint>

namespace rateio {

// In the one currency of `billing.currency`.
struct Money {
  int64_t millionths = 0;

  friend auto operator<=>(Money, Money) = default;
  friend Money operator+(Money a, Money b) { return {a.millionths + b.millionths}; }
  friend Money operator-(Money a, Money b) { return {a.millionths - b.millionths}; }
};

}  // namespace rateio
