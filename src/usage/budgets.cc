#include "usage/budgets.h"

#include <fmt/format.h>

#include "base/text.h"
#include "usage/bill.h"

namespace rateio::usage {
namespace {

// In cents, with more places only where those would say little.
std::string amount_of(Money money) {
  std::string text = to_string(money, money < Money{1'000'000} ? kMostDecimals : 2);
  while (text.ends_with('0') && text.size() - text.find('.') > 3) text.pop_back();
  return text;
}

}  // namespace

void Month::add(const Page& page, int sign) {
  for (const Service& service : page.services) idle.millionths += sign * service.cost.millionths;
  for (const auto& [item, use] : page.uses) {
    Tenant& tenant = tenants[item.tenant];
    tenant.cost.millionths += sign * use.cost.millionths;
    tenant.requests += sign * use.requests;
    tenant.tokens += sign * (use.input_tokens + use.output_tokens);
    idle.millionths -= sign * use.cost.millionths;
  }
}

void Budgets::add(const Months& earlier) {
  for (const auto& [start, more] : earlier) {
    Month& own = months_[start];
    own.idle = own.idle + more.idle;
    for (const auto& [name, spent] : more.tenants) {
      Month::Tenant& tenant = own.tenants[name];
      tenant = {tenant.cost + spent.cost, tenant.requests + spent.requests,
                tenant.tokens + spent.tokens};
    }
  }
}

void Budgets::put(const Page& page) {
  Month& own = months_[calendar_.month_of(page.start).from];
  if (last_ && last_->id == page.id) own.add(*last_, -1);
  own.add(page);
  last_ = page;
}

void Budgets::set_time(Moment now) {
  now_ = now;
  period_ = calendar_.month_of(now);
}

Budgets::Standing Budgets::review(const config::Tenant& tenant, std::vector<Notice>& notices) {
  const auto found = month().tenants.find(tenant.name);
  const Money spent = found != month().tenants.end() ? found->second.cost : Money{};
  const std::optional<Money> budget = tenant.quota.monthly_budget;
  Standing standing;
  if (budget && spent.millionths >= budget->millionths - budget->millionths / 5) {
    standing.level = spent >= *budget ? Level::kSpent : Level::kNear;
  }
  const auto account = [&] {
    if (!budget) return fmt::format("tenant {} has no budget now", quote(tenant.name));
    return fmt::format("tenant {} has spent {} of its budget of {} {} for {}", quote(tenant.name),
                       amount_of(spent), amount_of(*budget), currency_, calendar_.month_name(now_));
  };
  const bool is_refused = standing.level == Level::kSpent && tenant.quota.refuses_over_budget;
  if (is_refused) {
    standing.refusal = Error{
        Code::kOverQuota,
        fmt::format("{} (quota.monthly_budget); it is refused until {}, or until that is raised",
                    account(), calendar_.time_name(period_.to)),
        std::max(period_.to - now_, std::chrono::seconds(1))};
  }

  const Told before = std::exchange(told_[tenant.name], {standing.level, is_refused});
  if (is_refused && !before.is_refused) {
    notices.emplace_back("budget.refuse", tenant.name, standing.refusal->message);
  } else if (!is_refused && before.is_refused) {
    notices.emplace_back("budget.lift", tenant.name, account() + ", and is served again");
  } else if (standing.level > before.level) {
    notices.emplace_back(
        "budget.warn", tenant.name,
        account() + (standing.level == Level::kNear ? ", which is 80% or more"
                                                    : ", and is still served (over_budget: warn)"));
  }
  return standing;
}

}  // namespace rateio::usage
