#include "kube/objects/constraints.h"

#include <algorithm>

#include "base/number.h"

namespace rateio::kube {
namespace {

// False unless `relation` is "Gt" or "Lt", and both are whole numbers.
bool is_beyond(std::string_view value, std::string_view relation, std::string_view limit) {
  const auto has = parse_as<int64_t>(value);
  const auto bound = parse_as<int64_t>(limit);
  return has && bound && ((relation == "Gt" && has > bound) || (relation == "Lt" && has < bound));
}

bool tolerates(const Toleration& toleration, const Taint& taint) {
  if (!toleration.key.empty() && toleration.key != taint.key) return false;
  if (!toleration.effect.empty() && toleration.effect != taint.effect) return false;
  const std::string& relation = toleration.relation;
  if (relation == "Gt" || relation == "Lt")
    return is_beyond(taint.value, relation, toleration.value);
  return relation == "Exists" || toleration.value == taint.value;
}

// `value` is null where the label is absent.
bool holds(const Requirement& requirement, const std::string* value) {
  const std::string& relation = requirement.relation;
  const bool is_listed = value && std::ranges::contains(requirement.values, *value);
  if (relation == "In" || relation == "NotIn") return is_listed == (relation == "In");
  if (relation == "Exists" || relation == "DoesNotExist") return !value != (relation == "Exists");
  return value && requirement.values.size() == 1 &&
         is_beyond(*value, relation, requirement.values.front());
}

bool holds(const Requirement& requirement, const TextMap& labels) {
  const auto label = labels.find(requirement.key);
  return holds(requirement, label == labels.end() ? nullptr : &label->second);
}

void add_requirements(Field list, bool is_on_name, std::vector<Requirement>& requirements) {
  for (const Field item : list.items()) {
    requirements.emplace_back(item["key"].string(), item["operator"].string(),
                              item["values"].strings(), is_on_name);
  }
}

}  // namespace

bool Constraints::allows(const NodeObject& node) const {
  const auto is_tolerated = [&](const Taint& taint) {
    return std::ranges::any_of(tolerations, [&](const auto& own) { return tolerates(own, taint); });
  };
  // An empty term matches no node.
  const auto matches = [&](const std::vector<Requirement>& term) {
    return !term.empty() && std::ranges::all_of(term, [&](const Requirement& requirement) {
      return requirement.is_on_name ? holds(requirement, &node.name)
                                    : holds(requirement, node.labels);
    });
  };
  return std::ranges::includes(node.labels, selector) &&
         std::ranges::all_of(node.taints, is_tolerated) &&
         (terms.empty() || std::ranges::any_of(terms, matches));
}

Constraints read_constraints(Field pod) {
  const Field spec = pod["spec"];
  Constraints constraints{spec["nodeSelector"].text_map()};
  const Field required =
      spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
  for (const Field term : required["nodeSelectorTerms"].items()) {
    std::vector<Requirement>& requirements = constraints.terms.emplace_back();
    add_requirements(term["matchExpressions"], false, requirements);
    add_requirements(term["matchFields"], true, requirements);
  }
  for (const Field item : spec["tolerations"].items()) {
    constraints.tolerations.emplace_back(item["key"].string(), item["effect"].string(),
                                         item["operator"].string(), item["value"].string());
  }
  return constraints;
}

bool selects(Field selector, const TextMap& labels) {
  std::vector<Requirement> requirements;
  add_requirements(selector["matchExpressions"], false, requirements);
  return selector && std::ranges::includes(labels, selector["matchLabels"].text_map()) &&
         std::ranges::all_of(requirements, [&](const auto& each) { return holds(each, labels); });
}

}  // namespace rateio::kube
