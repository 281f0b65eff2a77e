#include "kube/webhook/wiring.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "kube/objects/assignment.h"
#include "kube/objects/names.h"
#include "kube/webhook/pod_edit.h"

namespace rateio::kube {
namespace {

constexpr std::string_view kDevicesVariable = "NVIDIA_VISIBLE_DEVICES";
// The device plugin mounts the daemon's pipes there. A client that looks elsewhere has no limits.
constexpr std::string_view kPipesVariable = "CUDA_MPS_PIPE_DIRECTORY";
constexpr std::string_view kPipesFolder = "/run/rateio/mps";

bool reads_assignment(Field variable) {
  return variable["valueFrom"]["fieldRef"]["fieldPath"].text().contains(kVariablePrefix);
}

// A variable in `env` beats those of envFrom, the device plugin and the image. New ones go first,
// so that the container's own can refer to them.
void set_variables(Json& container, const Json::Array& wanted, std::vector<std::string>& warnings) {
  Json::Array added;
  Json::Array kept;
  for (const Field variable : Field(container)["env"].items()) kept.push_back(*variable.json());
  for (const Json& variable : wanted) {
    const std::string_view name = Field(variable)["name"].text();
    std::erase_if(kept, [&](const Json& own) {
      if (Field(own)["name"].text() != name || own == variable) return false;
      if (!reads_assignment(own)) {
        warnings.push_back(fmt::format("container {} sets {}, which Rateio has replaced",
                                       quote(Field(container)["name"].text()), name));
      }
      return true;
    });
    if (!std::ranges::contains(kept, variable)) added.push_back(variable);
  }
  std::ranges::move(kept, std::back_inserter(added));
  member(container, "env") = {std::move(added)};
}

Json::Array variables_of(size_t part) {
  Json::Array variables;
  for (const Variable& variable : kVariables) {
    const std::string path =
        fmt::format("metadata.annotations['{}']", annotation_of(variable, part));
    const Json source = object({{"apiVersion", "v1"}, {"fieldPath", path}});
    variables.push_back(
        object({{"name", variable.name}, {"valueFrom", object({{"fieldRef", source}})}}));
  }
  variables.push_back(object({{"name", kPipesVariable}, {"value", kPipesFolder}}));
  return variables;
}

Result<> check_mounts(Field container) {
  const std::string folder = std::filesystem::path(kPipesFolder).remove_filename();
  for (const Field mount : container["volumeMounts"].items()) {
    const std::string_view written = mount["mountPath"].text();
    const std::string path = (std::filesystem::path("/") / written / "").lexically_normal();
    // In most images /var/run is a link to /run.
    if (path.starts_with(folder) || path.starts_with("/var" + folder)) {
      return fail(Code::kInvalid,
                  "has a container, {}, with a volume at {}, which would hide the MPS daemon that "
                  "enforces its limits; mount it elsewhere",
                  quote(container["name"].text()), quote(written));
    }
  }
  return {};
}

Json::Array own_variables(Field container) {
  Json::Array own;
  for (const Field variable : container["env"].items()) {
    const std::string_view name = variable["name"].text();
    if (name != kPipesVariable && !std::ranges::contains(kVariables, name, &Variable::name)) {
      own.push_back(*variable.json());
    }
  }
  return own;
}

const Part* part_of(const Request& request, std::string_view container) {
  const auto part = std::ranges::find_if(request.parts, [&](const Part& each) {
    return each.container == container || std::ranges::contains(each.forerunners, container);
  });
  return part == request.parts.end() ? nullptr : &*part;
}

}  // namespace

void give_slots(Json& pod, const Request& request) {
  for (Json* container : containers_of(pod)) {
    if (const Part* part = part_of(request, Field(*container)["name"].text())) {
      set_amount(*container, kCardsLimit, std::to_string(part->ask.cards));
    }
  }
}

Result<> wire_containers(Json& pod, const Request& request, std::vector<std::string>& warnings) {
  for (Json* container : containers_of(pod)) {
    const std::string name = Field(*container)["name"].string();
    if (Field(*container)["securityContext"]["privileged"].is_true()) {
      warnings.push_back(fmt::format(
          "container {} is privileged, so it can reach every card of its node", quote(name)));
    }
    const Part* part = part_of(request, name);
    if (!part) {
      hide_cards(*container, warnings);
      continue;
    }
    RATEIO_TRY(check_mounts(*container));
    set_variables(*container, variables_of(part - request.parts.data()), warnings);
  }
  give_slots(pod, request);
  return {};
}

void hide_cards(Json& container, std::vector<std::string>& warnings) {
  // "none" also gives no cards, but mounts the driver's libraries.
  const Json none = object({{"name", kDevicesVariable}, {"value", "none"}});
  const bool wants_driver = std::ranges::any_of(
      Field(container)["env"].items(), [&](Field variable) { return *variable.json() == none; });
  set_variables(container,
                {wants_driver ? none : object({{"name", kDevicesVariable}, {"value", "void"}})},
                warnings);
}

bool have_same_own_variables(Field container, Field other) {
  return own_variables(container) == own_variables(other);
}

}  // namespace rateio::kube
