#include "kube/objects/inventory.h"

#include <algorithm>
#include <bit>
#include <set>

#include "base/text.h"
#include "cluster/request.h"

namespace rateio::kube {
namespace {

constexpr int64_t kInventoryVersion = 1;
constexpr uint32_t kMostSlices = 8;
constexpr size_t kMostProfiles = 16;
constexpr uint32_t kLargestCardMib = 1U << 24;

Json write_instance(const Instance& instance) {
  Json json = object({{"card", instance.card},
                      {"profile", instance.profile},
                      {"start", instance.start},
                      {"pod", instance.pod},
                      {"container", instance.container}});
  if (!instance.uuid.empty()) member(json, "uuid") = {instance.uuid};
  if (!instance.problem.empty()) member(json, "problem") = {instance.problem};
  return json;
}

Json write_profile(const Profile& profile) {
  Json starts = array();
  for (uint32_t rest = profile.starts; rest != 0; rest &= rest - 1) {
    append(starts, std::countr_zero(rest));
  }
  return object({{"name", profile.name},
                 {"compute", profile.compute_slices},
                 {"size", profile.memory_slices},
                 {"starts", starts},
                 {"mib", profile.mib}});
}

Json write_card(const CardReport& card) {
  Json json = object({{"uuid", card.uuid}, {"model", card.model}, {"mib", card.mib}});
  if (!card.problem.empty()) member(json, "problem") = {card.problem};
  if (!card.profiles.empty()) member(json, "profiles") = array_of(card.profiles, write_profile);
  if (card.foreign_mib > 0) member(json, "foreignMib") = {int64_t{card.foreign_mib}};
  if (card.foreign_slices > 0) member(json, "foreignSlices") = {int64_t{card.foreign_slices}};
  return json;
}

Result<uint32_t> bounded(Field field, std::string_view what, uint32_t least, uint32_t most) {
  const int64_t value = field ? field.integer().value_or(-1) : 0;
  if (std::cmp_less(value, least) || std::cmp_greater(value, most)) {
    return fail(Code::kInvalid, "has {} that is not from {} to {}", what, least, most);
  }
  return static_cast<uint32_t>(value);
}

Result<std::vector<Instance>> read_instances(Field list) {
  std::vector<Instance> instances;
  for (const Field item : list.items()) {
    instances.push_back({item["card"].string(), item["profile"].string(),
                         RATEIO_TRY(bounded(item["start"], "a MIG start", 0, kMostSlices - 1)),
                         item["pod"].string(), item["container"].string(), item["uuid"].string(),
                         item["problem"].string()});
  }
  return instances;
}

Result<std::vector<Profile>> read_profiles(Field list) {
  const std::vector<Field> items = list.items();
  if (items.size() > kMostProfiles) {
    return fail(Code::kInvalid, "has a card with more than {} MIG profiles", kMostProfiles);
  }
  std::vector<Profile> profiles;
  if (items.empty()) return profiles;
  const Field whole = items.back();
  const uint32_t slices = RATEIO_TRY(bounded(whole["size"], "a profile's size", 1, kMostSlices));
  const uint32_t compute = RATEIO_TRY(bounded(whole["compute"], "compute slices", 1, kMostSlices));
  for (const Field item : items) {
    Profile profile{lower(item["name"].text()),
                    RATEIO_TRY(bounded(item["compute"], "compute slices", 1, compute)),
                    RATEIO_TRY(bounded(item["size"], "a profile's size", 1, slices)), 0,
                    RATEIO_TRY(bounded(item["mib"], "a profile's MiB", 1, kLargestCardMib))};
    for (const Field start : item["starts"].items()) {
      const uint32_t last = slices - profile.memory_slices;
      profile.starts |= 1U << RATEIO_TRY(bounded(start, "a MIG start", 0, last));
    }
    if (profile.starts == 0) return fail(Code::kInvalid, "has a MIG profile with no start");
    profiles.push_back(std::move(profile));
  }
  return profiles;
}

Result<CardReport> read_card(Field item) {
  if (item["uuid"].text().empty() || item["model"].text().empty()) {
    return fail(Code::kInvalid, "has a card with no UUID or no model");
  }
  return CardReport{
      item["uuid"].string(),
      item["model"].string(),
      RATEIO_TRY(bounded(item["mib"], "a card's MiB", 1, kLargestCardMib)),
      item["problem"].string(),
      RATEIO_TRY(read_profiles(item["profiles"])),
      RATEIO_TRY(bounded(item["foreignMib"], "foreign MiB", 0, kLargestCardMib)),
      static_cast<uint8_t>(RATEIO_TRY(bounded(item["foreignSlices"], "foreign slices", 0, 255)))};
}

Result<cluster::Topology> read_links(Field rows, size_t cards) {
  cluster::Topology topology;
  for (const Field row : rows.items()) {
    topology.emplace_back();
    for (const Field link : row.items()) {
      topology.back().push_back(cluster::Link(RATEIO_TRY(bounded(link, "a link", 0, 255))));
    }
    if (topology.back().size() != cards || rows.items().size() != cards) {
      return fail(Code::kInvalid, "has links that are not those of {} cards", cards);
    }
  }
  return topology;
}

}  // namespace

bool Instance::answers(const Instance& wanted) const {
  return card == wanted.card && profile == wanted.profile && start == wanted.start &&
         pod == wanted.pod && container == wanted.container;
}

std::string encode(const Inventory& inventory) {
  const auto write_row = [](const std::vector<cluster::Link>& row) {
    return array_of(row, [](cluster::Link link) { return index_of(link); });
  };
  return wire::to_string(object({{"version", kInventoryVersion},
                                 {"refusal", inventory.refusal},
                                 {"driver", inventory.driver},
                                 {"cards", array_of(inventory.cards, write_card)},
                                 {"links", array_of(inventory.topology, write_row)},
                                 {"instances", array_of(inventory.instances, write_instance)}}));
}

std::string encode(std::span<const Instance> instances) {
  return wire::to_string(array_of(instances, write_instance));
}

Result<Inventory> decode_inventory(std::string_view text) {
  const Result<Json> json = wire::parse_json(text);
  if (!json) return fail(Code::kInvalid, "is not JSON");
  const Field root(*json);
  if (root["version"].integer() != kInventoryVersion) {
    return fail(Code::kUnsupported, "is not of version {}; upgrade the scheduler before the agents",
                kInventoryVersion);
  }
  Inventory inventory{root["refusal"].string(), root["driver"].string()};
  if (root["cards"].items().size() > cluster::kMostCardsOnNode) {
    return fail(Code::kTooLarge, "has more than {} cards", cluster::kMostCardsOnNode);
  }
  std::set<std::string_view> uuids;
  for (const Field item : root["cards"].items()) {
    inventory.cards.push_back(RATEIO_TRY(read_card(item)));
    if (!uuids.insert(item["uuid"].text()).second) {
      return fail(Code::kInvalid, "has card {} twice", quote(item["uuid"].text()));
    }
  }
  inventory.topology = RATEIO_TRY(read_links(root["links"], inventory.cards.size()));
  inventory.instances = RATEIO_TRY(read_instances(root["instances"]));
  return inventory;
}

Result<std::vector<Instance>> decode_instances(std::string_view text) {
  const Result<Json> json = wire::parse_json(text.empty() ? "[]" : text);
  if (!json || !json->as<Json::Array>()) return fail(Code::kInvalid, "is not a JSON array");
  return read_instances(*json);
}

}  // namespace rateio::kube
