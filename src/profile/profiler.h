// Measures a model on the device at hand, for `rateio plan`.
#pragma once

#include "load/scenario.h"
#include "plan/serving/profile.h"
#include "profile/ladder.h"

namespace rateio::profile {

struct Order {
  // A path or an hf:// name, or either after "NAME=".
  std::string model;
  // Its one stream says what a request is.
  load::Scenario scenario;
  LadderOptions ladder;
  // What the model may take, where that is less than the device has.
  std::optional<Bytes> memory;
  // In place of what the device's name says.
  std::optional<uint32_t> slices;
};

struct Findings {
  plan::serving::Profile profile;
  // One for each of its rows.
  std::vector<Rung> rungs;
  // What was left out or is in doubt, and why.
  std::vector<std::string> notes;
};

// `may_go_on` is shown the profile once all but its figures are known.
Result<Findings> profile_model(
    const Order& order, const std::function<Result<>(const plan::serving::Profile&)>& may_go_on);

}  // namespace rateio::profile
