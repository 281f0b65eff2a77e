#include "plan/simulate/read_nodes.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "config/text_file.h"
#include "plan/csv_table.h"
#include "plan/topology_text.h"

namespace rateio::plan::simulate {
namespace {

constexpr uint32_t kLargestHost = 1'000'000'000;
constexpr uint32_t kLargestCardMib = 16 << 20;
// Each thousandth of it is a whole MiB.
constexpr uint32_t kStandInMib = 16'000;

class NodeReader {
 public:
  NodeReader(CsvTable table, std::filesystem::path folder)
      : table_(std::move(table)), folder_(std::move(folder)) {}

  Result<NodeList> read() {
    while (RATEIO_TRY(table_.next())) {
      if (list_.nodes.size() == cluster::kMostNodes) {
        return table_.refuse(fmt::format("is beyond the limit of {} nodes", cluster::kMostNodes));
      }
      list_.nodes.push_back(RATEIO_TRY(read_node()));
    }
    list_.warnings = table_.warnings();
    return std::move(list_);
  }

 private:
  Result<cluster::NodeSpec> read_node() {
    cluster::NodeSpec node;
    node.name = RATEIO_TRY(table_.name("sn"));
    if (const auto [first, added] = rows_.emplace(lower(node.name), table_.row()); !added) {
      return table_.refuse("sn",
                           fmt::format("{} is in row {} too", quote(node.name), first->second));
    }
    node.cpu_milli = RATEIO_TRY(table_.count("cpu_milli", kLargestHost));
    node.host_mib = RATEIO_TRY(table_.count("memory_mib", kLargestHost));
    node.zone = RATEIO_TRY(table_.name("zone"));
    node.rack = RATEIO_TRY(table_.name("rack"));
    if (const uint32_t cards = RATEIO_TRY(table_.count("gpu", cluster::kMostCardsOnNode))) {
      node.cards = RATEIO_TRY(read_cards(cards));
      node.topology = RATEIO_TRY(read_topology(cards));
    }
    return node;
  }

  Result<uint32_t> count_mig_cards(uint32_t cards) const {
    const std::string word = lower(table_.cell("mig_cards"));
    if (word == "all" || word == "yes" || word == "true") return cards;
    if (word == "none" || word == "no" || word == "false") return 0;
    return table_.count("mig_cards", cards);
  }

  Result<std::span<const cluster::MigProfile>> find_profiles(
      const cluster::CardSpec& card, Result<cluster::CardModel> model) const {
    if (!model) {
      // Its size may say which of several it is.
      auto sized = cluster::find_card_model(
          fmt::format("{}-{}GB", card.model, (card.mib + 5120) / 10'240 * 10));
      if (!sized) return table_.refuse("model", "for MIG, " + model.error().message);
      model = sized;
    }
    if (model->profiles.empty())
      return table_.refuse("mig_cards", quote(card.model) + " has no MIG");
    if (card.mib >= model->profiles.back().memory.count >> 20) return model->profiles;
    return table_.refuse("gpu_memory_mib",
                         fmt::format("is less than the MIG instances of {} have", model->name));
  }

  Result<std::vector<cluster::CardSpec>> read_cards(uint32_t count) {
    cluster::CardSpec card;
    card.model = RATEIO_TRY(table_.name("model"));
    if (card.model.empty()) return table_.refuse("model", "is empty, but the node has cards");
    card.mib = RATEIO_TRY(table_.count("gpu_memory_mib", kLargestCardMib));
    auto known = models_.find(card.model);
    if (known == models_.end()) {
      known = models_.emplace(card.model, cluster::find_card_model(card.model)).first;
    }
    const Result<cluster::CardModel>& model = known->second;
    if (card.mib == 0) {
      card.mib = model ? static_cast<uint32_t>(model->memory.count >> 20) : kStandInMib;
      if (!model && !std::ranges::contains(list_.unsized, card.model)) {
        list_.unsized.push_back(card.model);
      }
    }
    if (models_.size() > cluster::kMostCardKinds) {
      return table_.refuse(
          "model", fmt::format("is beyond the limit of {} models", cluster::kMostCardKinds));
    }
    std::vector cards(count, card);
    const uint32_t in_mig = RATEIO_TRY(count_mig_cards(count));
    const auto profiles = in_mig > 0 ? RATEIO_TRY(find_profiles(card, model)) : card.profiles;
    for (uint32_t i = 0; i < in_mig; ++i) cards[i].profiles = profiles;
    return cards;
  }

  Result<cluster::Topology> load_topology(const std::string& name, uint32_t cards) const {
    if (equal_ignoring_case(name, "nvlink")) {
      return cluster::Topology(cards, std::vector(cards, cluster::Link::kNvLink));
    }
    const std::string text = RATEIO_TRY(config::read_text_file(folder_ / name));
    Result<cluster::Topology> topology = parse_topology(text);
    if (!topology) return fail(Code::kInvalid, "{} {}", quote(name), topology.error().message);
    if (topology->size() == cards) return topology;
    return fail(Code::kInvalid, "{} has {} cards, but the node has {}", quote(name),
                topology->size(), cards);
  }

  // Nodes that share one are known to be alike.
  Result<std::shared_ptr<const cluster::Topology>> read_topology(uint32_t cards) {
    const std::string name = RATEIO_TRY(table_.name("topology"));
    if (name.empty()) return nullptr;
    auto& shared = topologies_[{name, cards}];
    if (shared) return shared;
    Result<cluster::Topology> topology = load_topology(name, cards);
    if (!topology) return table_.refuse("topology", topology.error().message);
    return shared = std::make_shared<const cluster::Topology>(std::move(*topology));
  }

  CsvTable table_;
  std::filesystem::path folder_;
  NodeList list_;
  std::map<std::string, size_t> rows_;
  std::map<std::string, Result<cluster::CardModel>> models_;
  std::map<std::pair<std::string, uint32_t>, std::shared_ptr<const cluster::Topology>> topologies_;
};

}  // namespace

Result<NodeList> parse_nodes(std::string_view text, const std::string& file,
                             const std::filesystem::path& folder) {
  const std::vector<Column> columns{{"sn", true, {"sn", "name", "node"}},
                                    {"cpu_milli", true},
                                    {"memory_mib", true},
                                    {"gpu", true, {"gpu", "gpus", "num_gpu"}},
                                    {"model", false, {"model", "gpu_model", "gpu_type"}},
                                    {"gpu_memory_mib"},
                                    {"mig_cards", false, {"mig_cards", "mig", "mig_enabled"}},
                                    {"topology"},
                                    {"zone"},
                                    {"rack"}};
  NodeList list =
      RATEIO_TRY(NodeReader(RATEIO_TRY(CsvTable::open(text, file, columns)), folder).read());
  if (std::ranges::all_of(list.nodes, [](const auto& node) { return node.cards.empty(); })) {
    return fail(Code::kInvalid, "{}: has no node with a card", file);
  }
  return list;
}

}  // namespace rateio::plan::simulate
