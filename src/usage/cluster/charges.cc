#include "usage/cluster/charges.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/number.h"
#include "base/text.h"
#include "cluster/cards.h"
#include "config/billing.h"

namespace rateio::usage {
namespace {

// In millionths. Leaves room to add.
constexpr double kDearestQuarter = 1e18;

// The agent shortens the driver's name for a card, and a price may have either.
std::string plain_model(std::string_view model) {
  const Result<cluster::CardModel> known = cluster::find_card_model(model);
  std::string plain = lower(known ? known->name : model);
  std::erase_if(plain, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  for (const std::string_view brand : {"nvidia", "geforce", "tesla"}) {
    if (plain.starts_with(brand) && plain != brand) plain.erase(0, brand.size());
  }
  return plain;
}

// `whole` has the pool's card time and its cost.
void pass_on(const std::string& name, const ClusterUse::Pool& pool, Line whole,
             std::vector<Line>& lines) {
  double used = 0;
  for (const auto& [item, seconds] : pool.device_seconds) used += seconds;
  // A run is charged when it ends, so a quarter may show more use than it had room for.
  const double room = std::max(pool.lane_seconds, used);
  whole.item.device = name;
  whole.space = name.substr(0, name.find('/'));
  Line idle = whole;
  for (const auto& [item, seconds] : pool.device_seconds) {
    if (seconds <= 0) continue;
    const double part = seconds / room;
    const Money due{std::llround(static_cast<double>(whole.cost.millionths) * part)};
    const Line& line =
        lines.emplace_back(Line{.item = {item.tenant, item.model, item.version, name},
                                .space = whole.space,
                                .card_seconds = whole.card_seconds * part,
                                .device_seconds = seconds,
                                .cost = std::min(due, idle.cost)});
    idle.card_seconds = std::max(0.0, idle.card_seconds - line.card_seconds);
    idle.cost = idle.cost - line.cost;
  }
  idle.idle_cost = idle.cost;
  if (whole.card_seconds > 0) lines.push_back(std::move(idle));
}

}  // namespace

Result<> CardPrices::add(std::string_view text) {
  const size_t equals = text.rfind('=');
  const bool is_named = equals != std::string_view::npos;
  const std::string model = is_named ? plain_model(text.substr(0, equals)) : "";
  const std::string_view number = trim(is_named ? text.substr(equals + 1) : text);
  const double amount = parse_finite<double>(number).value_or(-1);
  if (amount < 0 || amount > config::kHighestPrice || (is_named && model.empty())) {
    return fail(Code::kInvalid, "{} is not AMOUNT or MODEL=AMOUNT, with an amount from 0 to {:.0f}",
                quote(text), config::kHighestPrice);
  }
  if (is_named) named_.emplace_back(trim(text.substr(0, equals)));
  if (by_model_.emplace(model, Money{std::llround(amount * 1e6)}).second) return {};
  return fail(Code::kInvalid, "{} is a second price for the same cards", quote(text));
}

std::optional<Money> CardPrices::of(std::string_view model) const {
  auto found = by_model_.find(plain_model(model));
  if (found == by_model_.end()) found = by_model_.find("");
  return found != by_model_.end() ? std::optional(found->second) : std::nullopt;
}

std::vector<std::string> CardPrices::warnings(const std::set<std::string>& models) const {
  std::set<std::string> held;
  std::string others;
  for (const std::string& model : models) {
    held.insert(plain_model(model));
    if (!by_model_.contains(plain_model(model)))
      others += (others.empty() ? "" : ", ") + quote(model);
  }
  std::vector<std::string> all;
  if (others.empty() || !by_model_.contains("")) return all;
  for (const std::string& name : named_) {
    // A known card may well have stood idle.
    if (held.contains(plain_model(name)) || cluster::find_card_model(name)) continue;
    all.push_back(fmt::format(
        "the --price for {} fits no card that was held; the general price was taken for {}",
        quote(name), others));
  }
  return all;
}

Result<std::vector<Line>> charge(const ClusterUse& use, const CardPrices& prices, Doubts& doubts) {
  std::vector<Line> lines;
  std::map<std::string, Line> of_pools;
  double total = 0;
  for (const ClusterUse::Held& held : use.held) {
    if (held.card_seconds <= 0) continue;
    const std::optional<Money> price = prices.of(held.card_model);
    doubts.models.insert(held.card_model);
    if (!price) doubts.unpriced_models.insert(held.card_model);
    const double cost =
        static_cast<double>(price.value_or(Money{}).millionths) * held.card_seconds / 3600;
    total += cost;
    if (total > kDearestQuarter) {
      return fail(Code::kTooLarge, "{:g} card seconds of tenant {} cost more than a bill can hold",
                  held.card_seconds, quote(held.tenant));
    }
    Line line{.item = {held.tenant, std::string(kPodsModel), 0, held.card_model},
              .space = held.space,
              .card_seconds = held.card_seconds,
              .cost = {std::llround(cost)}};
    const std::string pool = held.pool.empty() ? "" : held.space + '/' + held.pool;
    if (use.pools.contains(pool)) {
      of_pools[pool] += line;
      doubts.pools_on_cards.insert(pool);
      continue;
    }
    if (!pool.empty()) doubts.unseen_pools[pool] += held.card_seconds;
    lines.push_back(std::move(line));
  }
  for (const auto& [name, pool] : use.pools) {
    doubts.pools.insert(name);
    pass_on(name, pool, of_pools[name], lines);
  }
  return lines;
}

}  // namespace rateio::usage
