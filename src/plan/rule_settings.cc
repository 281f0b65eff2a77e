#include "plan/rule_settings.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::plan {
namespace {

using config::Section;
using config::Setting;

Result<> read_isolation(const Setting& setting, cluster::IsolationPolicy& policy) {
  const Section keys = RATEIO_TRY(setting.section({"online", "batch", "experiment"}));
  for (size_t rank = 0; rank < kClassCount; ++rank) {
    const Setting* list = keys[to_string(static_cast<Class>(rank))];
    if (!list) continue;
    if (list->empty()) return list->refuse("has no value");
    policy[rank].clear();
    for (const Setting& item : list->items()) {
      const std::string word = RATEIO_TRY(item.text());
      const std::optional<cluster::Isolation> isolation = cluster::parse_isolation(word);
      if (!isolation)
        return item.refuse(quote(word) + " is none of time-slice, mps, mig and whole");
      if (!std::ranges::contains(policy[rank], *isolation)) policy[rank].push_back(*isolation);
    }
  }
  return {};
}

Result<> read_time_or_off(const Setting* setting, std::optional<Duration>& time) {
  if (!setting) return {};
  time.reset();
  if (!setting->choice({"off", "never", "false"})) time = RATEIO_TRY(read_time(*setting));
  return {};
}

}  // namespace

Result<Duration> read_time(const Setting& setting) {
  const std::string text = RATEIO_TRY(setting.text());
  return text == "0" ? Duration::zero() : setting.locate(parse_duration(text));
}

Result<cluster::Rules> read_rules(const Section& keys) {
  cluster::Rules rules;
  if (keys["isolation"]) RATEIO_TRY(read_isolation(*keys["isolation"], rules.isolation));
  RATEIO_TRY(read_time_or_off(keys["min_run"], rules.min_run));
  RATEIO_TRY(read_time_or_off(keys["patience"], rules.patience));
  return rules;
}

}  // namespace rateio::plan
