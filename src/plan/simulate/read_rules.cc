#include "plan/simulate/read_rules.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"
#include "config/names.h"
#include "plan/rule_settings.h"

namespace rateio::plan::simulate {
namespace {

using cluster::Amount;
using cluster::Quota;
using config::Section;
using config::Setting;

constexpr uint32_t kHeaviest = 1'000'000;

class TenantReader {
 public:
  explicit TenantReader(const cluster::Fleet& fleet) : fleet_(fleet) {
    for (const cluster::Node& node : fleet.nodes()) {
      for (const cluster::Card& card : node.cards) {
        cards_[lower(fleet.models()[fleet.kinds()[card.kind].model])] += cluster::kOneCard;
      }
    }
    cards_[""] = fleet.capacity();
  }

  Result<std::vector<cluster::TenantSpec>> read(const Setting& top) {
    // A parent comes before its children.
    std::vector<std::pair<Setting, std::optional<TenantId>>> lists{{top, std::nullopt}};
    for (size_t i = 0; i < lists.size(); ++i) {
      const auto [list, parent] = lists[i];
      for (const Setting& entry : RATEIO_TRY(list.named())) {
        const Section keys = RATEIO_TRY(entry.section({"guarantee", "limit", "weight", "tenants"}));
        if (keys["tenants"])
          lists.emplace_back(*keys["tenants"], static_cast<TenantId>(specs_.size()));
        cluster::TenantSpec& spec = specs_.emplace_back(entry.key(), parent);
        if (keys["weight"]) spec.weight = RATEIO_TRY(keys["weight"]->integer(1, kHeaviest));
        RATEIO_TRY(read_quotas(keys["guarantee"], &Quota::guarantee, spec.quotas));
        RATEIO_TRY(read_quotas(keys["limit"], &Quota::limit, spec.quotas));
      }
    }
    warn_of_overselling(top,
                        RATEIO_TRY(top.locate(cluster::Tenants::make(specs_, fleet_.models()))));
    return std::move(specs_);
  }

 private:
  Result<> read_quotas(const Setting* setting, std::optional<Amount> Quota::* field,
                       std::vector<Quota>& quotas) {
    if (!setting) return {};
    const bool by_model = setting->node().kind == config::YamlNode::Kind::kMap;
    for (const Setting& entry : by_model ? setting->entries() : std::vector{*setting}) {
      const std::string model = by_model && lower(entry.key()) != "any" ? lower(entry.key()) : "";
      if (!cards_.contains(model)) {
        const std::vector<std::string_view> known(fleet_.models().begin(), fleet_.models().end());
        entry.warn("no node has this model" + config::suggestion(model, known));
      }
      auto quota = std::ranges::find(quotas, model, &Quota::model);
      if (quota == quotas.end()) quota = quotas.insert(quota, {model});
      if ((*quota).*field) return entry.refuse("is given twice");
      (*quota).*field = RATEIO_TRY(read_amount(entry, model));
    }
    return {};
  }

  Result<Amount> read_amount(const Setting& setting, const std::string& model) const {
    const double all = cards_.contains(model) ? cards_.at(model).cards() : 0;
    const double cards =
        RATEIO_TRY(setting.text()).ends_with('%')
            ? all * RATEIO_TRY(setting.percent(0, 1))
            : RATEIO_TRY(setting.number(0, cluster::kMostNodes * cluster::kMostCardsOnNode));
    return Amount{std::llround(cards * 1e6)};
  }

  void warn_of_overselling(const Setting& top, const cluster::Tenants& tenants) const {
    Amount all;
    for (size_t i = 0; i < specs_.size(); ++i) {
      if (!specs_[i].parent) all += tenants.whole_guarantee(static_cast<TenantId>(i));
    }
    // Percentages that add up to 100 may each have been rounded up.
    if (all <= fleet_.capacity() + Amount{1} * specs_.size()) return;
    top.warn("are guaranteed " + to_string(all) + " cards of " + to_string(fleet_.capacity()) +
             ", so not all guarantees can be kept at once");
  }

  const cluster::Fleet& fleet_;
  // By the model in lower case, and all under the empty name.
  std::map<std::string, Amount> cards_;
  std::vector<cluster::TenantSpec> specs_;
};

}  // namespace

Result<Settings> parse_settings(std::string_view text, const std::string& file,
                                const cluster::Fleet& fleet) {
  config::Document document{.name = file};
  const auto tree = RATEIO_TRY(config::parse_yaml(text, file));
  const Section keys = RATEIO_TRY(
      Setting(document, *tree).section({"tenants", "isolation", "min_run", "patience", "grace"}));
  Settings settings{.has_isolation = keys["isolation"] != nullptr};
  if (keys["tenants"]) settings.tenants = RATEIO_TRY(TenantReader(fleet).read(*keys["tenants"]));
  settings.rules = RATEIO_TRY(read_rules(keys));
  if (keys["grace"]) settings.grace = RATEIO_TRY(read_time(*keys["grace"]));
  settings.warnings = std::move(document.warnings);
  return settings;
}

}  // namespace rateio::plan::simulate
