#include "kube/scheduler/rules.h"

#include "plan/rule_settings.h"

namespace rateio::kube {

Result<Rules> parse_rules(std::string_view text, const std::string& file) {
  using namespace std::chrono_literals;
  config::Document document{.name = file};
  const auto tree = RATEIO_TRY(config::parse_yaml(text, file));
  const config::Section keys =
      RATEIO_TRY(config::Setting(document, *tree)
                     .section({"isolation", "min_run", "patience", "bind_timeout", "max_grace",
                               "impossible"}));
  Rules rules{RATEIO_TRY(plan::read_rules(keys))};
  if (rules.cluster.min_run.value_or(1s) < 1s) {
    return keys["min_run"]->refuse(
        "must be at least 1s, since it is also the wait after a refused eviction");
  }
  if (const config::Setting* timeout = keys["bind_timeout"]) {
    rules.bind_timeout = RATEIO_TRY(timeout->duration());
    if (rules.bind_timeout < 1s || rules.bind_timeout > 5min) {
      return timeout->refuse("must be from 1s to 5m");
    }
  }
  if (const config::Setting* grace = keys["max_grace"]) {
    rules.max_grace = RATEIO_TRY(grace->duration());
    // With none, the pod would go from the API while its containers still had their cards.
    if (rules.max_grace < 1s) return grace->refuse("must be at least 1s");
  }
  if (const config::Setting* choice = keys["impossible"]) {
    rules.admits_impossible = RATEIO_TRY(choice->choice({"refuse", "admit"})) == "admit";
  }
  return rules;
}

}  // namespace rateio::kube
