#pragma once

#include "config/yaml.h"
#include "kube/objects/field.h"

namespace rateio::kube {

// The tree keeps no quotes, so every scalar becomes a string.
inline Json json_of_yaml(const config::YamlNode& node) {
  using Kind = config::YamlNode::Kind;
  if (node.kind == Kind::kText) return {node.text};
  Json json = node.kind == Kind::kList ? array() : Json();
  for (const config::YamlNode::Child& child : node.children) {
    if (node.kind == Kind::kList) {
      append(json, json_of_yaml(*child.value));
    } else {
      member(json, child.key) = json_of_yaml(*child.value);
    }
  }
  return json;
}

}  // namespace rateio::kube
