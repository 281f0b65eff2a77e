// Connects a pod's containers to the cards that it will be given, and to no others.
#pragma once

#include "kube/objects/request.h"

namespace rateio::kube {

// Gives each container of a part, and its forerunners, the part's slots and variables, and hides
// the cards from every other container. An error is a predicate of the pod.
Result<> wire_containers(Json& pod, const Request& request, std::vector<std::string>& warnings);

// The slots alone.
void give_slots(Json& pod, const Request& request);

void hide_cards(Json& container, std::vector<std::string>& warnings);

// Whether the two have the same variables, apart from those that wiring sets.
bool have_same_own_variables(Field container, Field other);

}  // namespace rateio::kube
