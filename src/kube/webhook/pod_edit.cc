#include "kube/webhook/pod_edit.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "wire/json_pointer.h"

namespace rateio::kube {
namespace {

constexpr auto kAmountLists = std::to_array<std::string_view>({"limits", "requests"});

using wire::pointer_to;

void compare(const Json& from, const Json& to, const std::string& path, Json::Array& patch);

void compare_members(const Json::Object& from, const Json::Object& to, const std::string& path,
                     Json::Array& patch) {
  std::map<std::string_view, const Json*> left;
  for (const auto& [name, value] : from) left.emplace(name, &value);
  for (const auto& [name, value] : to) {
    if (const auto before = left.extract(name)) {
      compare(*before.mapped(), value, pointer_to(path, name), patch);
    } else {
      patch.push_back(object({{"op", "add"}, {"path", pointer_to(path, name)}, {"value", value}}));
    }
  }
  for (const std::string_view name : std::views::keys(left)) {
    patch.push_back(object({{"op", "remove"}, {"path", pointer_to(path, name)}}));
  }
}

void compare(const Json& from, const Json& to, const std::string& path, Json::Array& patch) {
  const auto* before = from.as<Json::Array>();
  const auto* after = to.as<Json::Array>();
  if (from.as<Json::Object>() && to.as<Json::Object>()) {
    compare_members(*from.as<Json::Object>(), *to.as<Json::Object>(), path, patch);
  } else if (before && after && before->size() == after->size()) {
    for (size_t i = 0; i < after->size(); ++i) {
      compare((*before)[i], (*after)[i], pointer_to(path, std::to_string(i)), patch);
    }
  } else if (from != to) {
    patch.push_back(object({{"op", "replace"}, {"path", path}, {"value", to}}));
  }
}

}  // namespace

std::vector<Json*> list_in_spec(Json& pod, std::string_view list) {
  std::vector<Json*> found;
  Json* spec = find_member(pod, "spec");
  Json* items = spec ? find_member(*spec, list) : nullptr;
  if (!items || !items->as<Json::Array>()) return found;
  for (Json& item : *items->as<Json::Array>()) {
    if (item.as<Json::Object>()) found.push_back(&item);
  }
  return found;
}

std::vector<Json*> containers_of(Json& pod) {
  std::vector<Json*> found = list_in_spec(pod, "initContainers");
  std::ranges::copy(list_in_spec(pod, "containers"), std::back_inserter(found));
  return found;
}

Json* find_member(Json& json, std::string_view name) {
  return json.find(name) ? &member(json, name) : nullptr;
}

void erase_member(Json& json, std::string_view name) {
  if (auto* members = json.as<Json::Object>()) {
    std::erase_if(*members, [&](const auto& each) { return each.first == name; });
  }
}

std::string annotation_in(Field pod, std::string_view name) {
  return std::string(trim(pod["metadata"]["annotations"][name].text()));
}

void annotate(Json& pod, std::string_view name, std::string_view value) {
  member(member(member(pod, "metadata"), "annotations"), name) = {std::string(value)};
}

Field amount_in(Field container, std::string_view resource) {
  const Field limit = container["resources"]["limits"][resource];
  return limit ? limit : container["resources"]["requests"][resource];
}

std::vector<std::string> resources_in(Field container) {
  std::set<std::string_view> names;
  for (const std::string_view list : kAmountLists) {
    for (const auto& each : container["resources"][list].members()) names.insert(each.first);
  }
  return {names.begin(), names.end()};
}

void set_amount(Json& container, std::string_view resource, const std::string& quantity) {
  for (const std::string_view list : kAmountLists) {
    member(member(member(container, "resources"), list), resource) = {quantity};
  }
}

void erase_amount(Json& container, std::string_view resource) {
  Json* resources = find_member(container, "resources");
  for (const std::string_view list : kAmountLists) {
    Json* amounts = resources ? find_member(*resources, list) : nullptr;
    if (amounts) erase_member(*amounts, resource);
  }
}

Json::Array patch_between(const Json& from, const Json& to) {
  Json::Array patch;
  compare(from, to, "", patch);
  return patch;
}

}  // namespace rateio::kube
