#pragma once

#include <cstddef>

#include "base/error.h"

namespace rateio::language::schema {

// A small schema can stand for a huge grammar, so every loop of a conversion draws on one of these.
// A step is about the time of one small allocation.
class Budget {
 public:
  static constexpr size_t kMostSteps = 4'000'000;

  // For work that cannot fail: the next spend() reports it.
  void note(size_t steps) { spent_ += steps; }

  Result<> spend(size_t steps) {
    note(steps);
    if (!is_spent()) return {};
    return fail(Code::kInvalid,
                "the schema takes more than the limit of {} steps to convert; give it fewer "
                "alternatives, optional properties or patterns",
                kMostSteps);
  }

  bool is_spent() const { return spent_ > kMostSteps; }

 private:
  size_t spent_ = 0;
};

}  // namespace rateio::language::schema
