#include "plan/simulate/read_scenario.h"

#include <algorithm>

#include "base/text.h"
#include "config/text_file.h"
#include "plan/simulate/read_pods.h"
#include "plan/simulate/read_rules.h"
#include "plan/simulate/reshape.h"

namespace rateio::plan::simulate {

Result<Scenario> read_scenario(const Sources& sources, std::vector<std::string>& warnings) {
  const auto name_of = [](const std::filesystem::path& path) { return printable(path.string()); };
  const auto note = [&](const std::vector<std::string>& more) {
    std::ranges::copy(more, std::back_inserter(warnings));
  };
  const NodeList nodes =
      RATEIO_TRY(parse_nodes(RATEIO_TRY(config::read_text_file(sources.nodes, kLargestTable)),
                             name_of(sources.nodes), sources.nodes.parent_path()));
  note(nodes.warnings);
  const NodeOrder order =
      sources.cards ? RATEIO_TRY(resized(nodes.nodes, *sources.cards)) : NodeOrder();
  const auto fleet =
      RATEIO_TRY(cluster::Fleet::make(order.empty() ? nodes.nodes : nodes_in(nodes.nodes, order)));

  Settings settings;
  if (sources.config) {
    settings = RATEIO_TRY(parse_settings(RATEIO_TRY(config::read_text_file(*sources.config)),
                                         name_of(*sources.config), fleet));
    note(settings.warnings);
  }
  if (sources.tenants) {
    if (!settings.tenants.empty()) {
      return fail(Code::kInvalid, "--tenants does not go with a config that has tenants");
    }
    settings.tenants = equal_tenants(*sources.tenants, fleet.capacity());
  }

  PodList pods = RATEIO_TRY(parse_pods(
      RATEIO_TRY(config::read_text_file(sources.pods, kLargestTable)), name_of(sources.pods),
      {&nodes, settings.tenants, sources.tenant_column, !sources.tenants, sources.has_times}));
  note(pods.warnings);
  Scenario scenario{.nodes = nodes.nodes,
                    .tenants = std::move(pods.tenants),
                    .rules = settings.rules,
                    .pods = std::move(pods.pods),
                    .jobs = std::move(pods.jobs)};
  scenario.grace = settings.grace.value_or(scenario.grace);
  // In a trace any two fractions may share a card.
  if (!settings.has_isolation && !pods.has_isolation) {
    scenario.rules.isolation.fill({cluster::Isolation::kTimeSlice, cluster::Isolation::kMig});
  }
  if (!pods.has_tenants && scenario.tenants.size() > 1) {
    if (!sources.tenants) {
      warnings.push_back(name_of(sources.pods) +
                         ": has no column tenant, so its pods are dealt to the tenants at random");
    }
    deal_to_tenants(scenario, sources.seed);
  }
  return order.empty() ? scenario : with_nodes(std::move(scenario), order);
}

}  // namespace rateio::plan::simulate
