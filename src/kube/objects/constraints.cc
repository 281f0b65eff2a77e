#include "kube/objects/constraints.h"

#include <algorithm>
#include <charconv>

namespace rateio::kube {
namespace {

std::optional<int64_t> label_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, problem] = std::from_chars(text.begin(), text.end(), value);
  return problem == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

// `value` is null where the label is absent.
bool holds(const Requirement& requirement, const std::string* value) {
  const std::string& relation = requirement.relation;
  const bool is_listed = value && std::ranges::contains(requirement.values, *value);
  if (relation == "In" || relation == "NotIn") return is_listed == (relation == "In");
  if (relation == "Exists" || relation == "DoesNotExist") return !value != (relation == "Exists");
  if (!value || requirement.values.size() != 1) return false;
  const auto has = label_number(*value);
  const auto bound = label_number(requirement.values.front());
  return has && bound && ((relation == "Gt" && has > bound) || (relation == "Lt" && has < bound));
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
    return std::ranges::any_of(tolerations, [&](const Toleration& toleration) {
      return (toleration.key.empty() || toleration.key == taint.key) &&
             (toleration.effect.empty() || toleration.effect == taint.effect) &&
             toleration.value.value_or(taint.value) == taint.value;
    });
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
    Toleration toleration{item["key"].string(), item["effect"].string()};
    if (item["operator"].text() != "Exists") toleration.value = item["value"].string();
    constraints.tolerations.push_back(std::move(toleration));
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
