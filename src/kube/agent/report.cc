#include "kube/agent/report.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "cluster/cards.h"
#include "kube/objects/names.h"

namespace rateio::kube::agent {
namespace {

std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (const auto part : std::views::split(text, separator)) {
    if (!part.empty()) parts.emplace_back(std::string_view(part));
  }
  return parts;
}

// As GPU Feature Discovery writes a name, and within the API's rules for a label's value.
std::string label_value(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, [](unsigned char c) {
    return std::isalnum(c) == 0 && !std::string_view("-_. ").contains(static_cast<char>(c));
  });
  kept = fmt::format("{}", fmt::join(split_at(kept, ' '), "-"));
  kept = kept.erase(0, kept.find_first_not_of("-_.")).substr(0, 63);
  return kept.erase(kept.find_last_not_of("-_.") + 1);
}

std::string family_of(int major, int minor) {
  switch (major) {
    case 3:
      return "kepler";
    case 5:
      return "maxwell";
    case 6:
      return "pascal";
    case 7:
      return minor < 5 ? "volta" : "turing";
    case 8:
      return minor < 9 ? "ampere" : "ada-lovelace";
    case 9:
      return "hopper";
    case 10:
    case 12:
      return "blackwell";
    case 13:
      return "rubin";
    default:
      return "undefined";
  }
}

void add_version_labels(const std::string& driver, std::optional<int> cuda, TextMap& labels) {
  const auto put = [&](std::string_view key, std::string_view value) {
    labels[fmt::format("nvidia.com/cuda.{}", key)] = label_value(value);
  };
  if (std::vector<std::string> parts = split_at(driver, '.'); parts.size() >= 2) {
    parts.resize(3);
    put("driver-version.full", driver);
    put("driver-version.major", parts[0]);
    put("driver-version.minor", parts[1]);
    put("driver-version.revision", parts[2]);
    put("driver.major", parts[0]);
    put("driver.minor", parts[1]);
    put("driver.rev", parts[2]);
  }
  if (!cuda) return;
  const std::string major = std::to_string(*cuda / 1000);
  const std::string minor = std::to_string(*cuda % 1000 / 10);
  put("runtime-version.full", major + "." + minor);
  put("runtime-version.major", major);
  put("runtime-version.minor", minor);
  put("runtime.major", major);
  put("runtime.minor", minor);
}

std::optional<std::string> weakest_link(const cluster::Topology& topology) {
  constexpr std::array kNames = {"system",        "numa",        "host-bridge",
                                 "pcie-switches", "pcie-switch", "nvlink"};
  if (topology.size() < 2) return std::nullopt;
  cluster::Link weakest = cluster::Link::kNvLink;
  for (size_t a = 0; a < topology.size(); ++a) {
    for (size_t b = 0; b < a; ++b) weakest = std::min(weakest, topology[a][b]);
  }
  return kNames.at(static_cast<size_t>(weakest));
}

// It goes through Node Feature Discovery, which lists on the node the labels that it keeps.
bool has_feature_discovery(const OwnNode& node) {
  return node.labels.contains("nvidia.com/gfd.timestamp") ||
         std::ranges::any_of(node.annotations, [](const auto& entry) {
           return entry.first.ends_with("/feature-labels") &&
                  entry.second.contains("nvidia.com/gpu.product");
         });
}

// Returns the keys that are the agent's afterwards.
std::vector<std::string> patch_labels(const OwnNode& node, TextMap labels, Json& changes) {
  std::vector<std::string> owned = split_at(node.annotation(kLabelsAnnotation), ',');
  const bool yields = has_feature_discovery(node);
  const auto is_not_ours = [&](const std::string& key) {
    return !key.starts_with("rateio.dev/gpu") && (yields || !key.starts_with("nvidia.com/"));
  };
  std::erase_if(owned, is_not_ours);
  std::erase_if(labels, [&](const auto& entry) {
    return is_not_ours(entry.first) ||
           (node.labels.contains(entry.first) && !std::ranges::contains(owned, entry.first));
  });
  for (const std::string& key : owned) {
    if (!labels.contains(key) && node.labels.contains(key)) member(changes, key) = {};
  }
  owned.clear();
  for (const auto& [key, value] : labels) {
    const auto present = node.labels.find(key);
    if (present == node.labels.end() || present->second != value) member(changes, key) = {value};
    owned.push_back(key);
  }
  return owned;
}

}  // namespace

std::string model_of(std::string_view product) {
  if (const auto known = cluster::find_card_model(product)) return std::string(known->name);
  std::vector<std::string> words = split_at(product, ' ');
  std::erase_if(words, [](const std::string& word) {
    return word == "NVIDIA" || word == "GeForce" || word == "Tesla";
  });
  const std::string tidy = label_value(fmt::format("{}", fmt::join(words, " ")));
  return tidy.empty() ? "unknown" : tidy;
}

CardReport describe(const device::Board& board) {
  CardReport card{board.card.uuid, model_of(board.card.product), board.usable_mib,
                  board.reading.lost.value_or(board.ailment)};
  for (const device::InstanceProfile& profile : board.profiles) {
    // "+me", "+gfx" and "-me" differ from a plain profile only in their engines.
    if (profile.name.find_first_of("+-") != std::string::npos) continue;
    card.profiles.push_back({lower(profile.name), profile.compute_slices, profile.memory_slices,
                             profile.starts, profile.mib});
  }
  std::ranges::sort(card.profiles, {}, [](const Profile& profile) {
    return std::pair(profile.memory_slices, profile.compute_slices);
  });
  if (card.mib == 0 && !card.profiles.empty()) card.mib = card.profiles.back().mib;
  // One card that the scheduler cannot read would close the whole node.
  if (board.is_mig && !decode_inventory(encode(Inventory{.cards = {card}}))) card.profiles.clear();
  if (card.problem.empty() && (!board.knows_instances || (board.is_mig && card.profiles.empty()))) {
    card.problem = "the driver does not give MIG profiles and instances that Rateio can use";
  }
  return card;
}

cluster::Link link_of(device::BoardLink link) {
  static_assert(static_cast<int>(device::BoardLink::Path::kSwitch) ==
                static_cast<int>(cluster::Link::kSwitch));
  if (link.nvlinks == 0) return static_cast<cluster::Link>(link.path);
  return static_cast<cluster::Link>(static_cast<uint32_t>(cluster::Link::kSwitch) + link.nvlinks);
}

bool is_application_xid(uint64_t xid) {
  // NVIDIA's own plugin passes over all of these but 63, which notes a row to be remapped and is
  // polled instead, and 94, an ECC error that was contained in one program.
  constexpr auto kXids = std::to_array<uint64_t>({13, 31, 43, 45, 63, 68, 94, 109});
  return std::ranges::contains(kXids, xid);
}

TextMap labels_of(const Inventory& inventory, std::span<const device::Board> boards,
                  std::optional<int> cuda) {
  TextMap labels;
  if (boards.empty()) return labels;
  // A label has one value, so a mixed node is described by its first card.
  const device::Board& first = boards.front();
  const std::string model = model_of(first.card.product);
  const auto count = [&](const auto& matches) {
    return std::to_string(std::ranges::count_if(inventory.cards, matches));
  };
  labels["nvidia.com/gpu.product"] = label_value(first.card.product);
  labels["nvidia.com/gpu.count"] = count([&](const auto& card) { return card.model == model; });
  if (first.total_mib > 0) labels["nvidia.com/gpu.memory"] = std::to_string(first.total_mib);
  if (first.major_version > 0) {
    labels["nvidia.com/gpu.family"] = family_of(first.major_version, first.minor_version);
    labels["nvidia.com/gpu.compute.major"] = std::to_string(first.major_version);
    labels["nvidia.com/gpu.compute.minor"] = std::to_string(first.minor_version);
  }
  labels["nvidia.com/mig.capable"] =
      std::ranges::any_of(boards, &device::Board::can_mig) ? "true" : "false";
  add_version_labels(inventory.driver, cuda, labels);
  labels["rateio.dev/gpu.model"] = model;
  labels["rateio.dev/gpu.healthy"] = count([](const auto& card) { return card.problem.empty(); });
  if (const auto link = weakest_link(inventory.topology)) labels["rateio.dev/gpu.link"] = *link;
  return labels;
}

std::optional<Json> patch_for(const OwnNode& node, const std::optional<Inventory>& inventory,
                              const std::optional<TextMap>& labels) {
  Json metadata;
  const auto annotate = [&](std::string_view key, const std::string& value) {
    if (value.empty() ? !node.annotations.contains(key) : node.annotation(key) == value) return;
    member(member(metadata, "annotations"), key) = value.empty() ? Json() : Json{value};
  };
  annotate(kInventoryAnnotation, inventory ? encode(*inventory) : "");
  if (labels || !inventory) {
    Json changes;
    const auto owned = patch_labels(node, inventory ? *labels : TextMap(), changes);
    if (!changes.is_null()) member(metadata, "labels") = std::move(changes);
    annotate(kLabelsAnnotation, fmt::format("{}", fmt::join(owned, ",")));
  }
  if (metadata.is_null()) return std::nullopt;
  return object({{"metadata", metadata}});
}

}  // namespace rateio::kube::agent
