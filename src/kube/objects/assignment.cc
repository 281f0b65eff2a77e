#include "kube/objects/assignment.h"

#include <fmt/format.h>

#include "kube/objects/names.h"

namespace rateio::kube {
namespace {

Json write_grant(const Grant& grant) {
  Json json = object({{"uuid", grant.uuid},
                      {"isolation", to_string(grant.isolation)},
                      {"mib", grant.mib},
                      {"percent", grant.percent}});
  if (grant.is_advisory()) member(json, "advisory") = {true};
  if (const auto& mig = grant.mig) {
    member(json, "mig") = object({{"profile", mig->profile},
                                  {"start", mig->start},
                                  {"size", mig->size},
                                  {"uuid", mig->uuid}});
  }
  return json;
}

std::optional<Grant> read_grant(Field item) {
  bool is_sound = true;
  const auto count = [&](Field field, int64_t most) {
    const int64_t value = field.integer().value_or(-1);
    is_sound = is_sound && value >= 0 && value <= most;
    return static_cast<uint32_t>(value);
  };
  const auto isolation = cluster::parse_isolation(item["isolation"].text());
  if (!isolation || item["uuid"].text().empty()) return std::nullopt;
  Grant grant{item["uuid"].string(), *isolation, count(item["mib"], INT32_MAX),
              count(item["percent"], 100)};
  if (isolation == cluster::Isolation::kMig) {
    const Field mig = item["mig"];
    grant.mig = {mig["profile"].string(), count(mig["start"], 7), count(mig["size"], 8),
                 mig["uuid"].string()};
  }
  return is_sound ? std::optional(grant) : std::nullopt;
}

// In the order of kVariables. Those of MPS do nothing where there is no daemon, but an empty value
// would be read as a malformed one.
std::array<std::string, kVariables.size()> values_of(const std::vector<Grant>& grants) {
  std::string devices;
  std::string memory;
  for (size_t i = 0; i < grants.size(); ++i) {
    const std::string_view comma = i > 0 ? "," : "";
    devices += fmt::format("{}{}", comma, grants[i].mig ? grants[i].mig->uuid : grants[i].uuid);
    memory += fmt::format("{}{}={}M", comma, i, grants[i].mib);
  }
  const Grant& first = grants.front();
  const bool is_capped = first.isolation == cluster::Isolation::kMps && first.percent > 0;
  return {devices, memory, std::to_string(is_capped ? first.percent : 100),
          std::to_string(first.mib), std::string(to_string(first.isolation))};
}

}  // namespace

std::string encode(const Assignment& assignment) {
  Json json = object();
  for (const ContainerCards& cards : assignment) {
    member(json, cards.container) = array_of(cards.grants, write_grant);
  }
  return wire::to_string(json);
}

Result<Assignment> decode_assignment(std::string_view text) {
  const Result<Json> json = wire::parse_json(text);
  if (!json || !json->as<Json::Object>()) return fail(Code::kInvalid, "is not a JSON object");
  Assignment assignment;
  for (const auto& [container, list] : Field(*json).members()) {
    ContainerCards& cards = assignment.emplace_back(std::string(container));
    for (const Field item : list.items()) {
      const std::optional<Grant> grant = read_grant(item);
      if (!grant) return fail(Code::kInvalid, "has a malformed card");
      cards.grants.push_back(*grant);
    }
    if (cards.grants.empty()) return fail(Code::kInvalid, "has a container with no cards");
  }
  return assignment;
}

std::string annotation_of(const Variable& variable, size_t part) {
  return fmt::format("{}{}-{}", kVariablePrefix, part, variable.key);
}

TextMap annotations_of(const Assignment& assignment) {
  TextMap annotations{{std::string(kCardsAnnotation), encode(assignment)}};
  for (size_t part = 0; part < assignment.size(); ++part) {
    const auto values = values_of(assignment[part].grants);
    for (size_t i = 0; i < kVariables.size(); ++i) {
      annotations[annotation_of(kVariables[i], part)] = values[i];
    }
  }
  return annotations;
}

}  // namespace rateio::kube
