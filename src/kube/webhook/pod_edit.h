// Changes to the JSON of a pod, and the patch that they come to.
#pragma once

#include "kube/objects/field.h"

namespace rateio::kube {

// The objects in that list of the pod's spec. A change to the spec's own members may move them.
std::vector<Json*> list_in_spec(Json& pod, std::string_view list);
// Init containers first.
std::vector<Json*> containers_of(Json& pod);

// Null where there is none.
Json* find_member(Json& json, std::string_view name);
void erase_member(Json& json, std::string_view name);

// Trimmed, and empty where there is none.
std::string annotation_in(Field pod, std::string_view name);
void annotate(Json& pod, std::string_view name, std::string_view value);

// The limit, or else the request.
Field amount_in(Field container, std::string_view resource);
// All that have a limit or a request, once each.
std::vector<std::string> resources_in(Field container);
// Both the limit and the request.
void set_amount(Json& container, std::string_view resource, const std::string& quantity);
void erase_amount(Json& container, std::string_view resource);

// The operations of an RFC 6902 patch.
Json::Array patch_between(const Json& from, const Json& to);

}  // namespace rateio::kube
