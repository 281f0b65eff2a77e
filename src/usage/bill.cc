#include "usage/bill.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <span>

namespace rateio::usage {
namespace {

using Wide = __int128_t;

constexpr double kByteSecondsInAGibHour = 3600.0 * (1 << 30);
// Leaves room to round.
constexpr Money kLargestBill{9'000'000'000'000'000'000};

// In millionths.
int64_t unit_of(int decimals) {
  int64_t unit = 1;
  for (int place = decimals; place < kMostDecimals; ++place) unit *= 10;
  return unit;
}

int64_t sum_of(std::span<const int64_t> numbers) {
  return std::reduce(numbers.begin(), numbers.end());
}

// Rounds each numerator over `denominator` down, and then up those that lost most, as far as
// `total` asks.
std::vector<int64_t> round_to(int64_t total, std::span<const Wide> numerators, Wide denominator) {
  std::vector<int64_t> parts;
  std::vector<std::pair<Wide, size_t>> losses;
  for (const Wide numerator : numerators) {
    losses.emplace_back(-(numerator % denominator), parts.size());
    parts.push_back(static_cast<int64_t>(numerator / denominator));
  }
  std::ranges::sort(losses);
  for (const auto& [loss, place] : losses | std::views::take(total - sum_of(parts))) ++parts[place];
  return parts;
}

std::vector<int64_t> round_to(int64_t total, std::span<const int64_t> amounts, int64_t unit) {
  return round_to(total, std::vector<Wide>(amounts.begin(), amounts.end()), unit);
}

// Parts `total` in proportion to `weights`.
std::vector<int64_t> apportion(int64_t total, std::span<const int64_t> weights) {
  const int64_t whole = sum_of(weights);
  if (whole == 0) return std::vector<int64_t>(weights.size());
  std::vector<Wide> dues;
  for (const int64_t weight : weights) dues.push_back(Wide{total} * weight);
  return round_to(total, dues, whole);
}

// The lines of one tenant, or those that have none.
struct Payer {
  std::vector<Line*> lines;

  std::vector<int64_t> costs() const {
    std::vector<int64_t> all;
    all.reserve(lines.size());
    for (const Line* line : lines) all.push_back(line->cost.millionths);
    return all;
  }
};

// By name, which settles ties alike in every grouping.
std::vector<Payer> payers_of(std::vector<Line>& lines) {
  std::map<std::string, Payer> by_name;
  for (Line& line : lines) by_name[line.item.tenant].lines.push_back(&line);
  std::vector<Payer> payers;
  payers.reserve(by_name.size());
  for (auto& [name, payer] : by_name) payers.push_back(std::move(payer));
  return payers;
}

std::vector<int64_t> totals_of(std::span<const Payer> payers) {
  std::vector<int64_t> totals;
  for (const Payer& payer : payers) totals.push_back(sum_of(payer.costs()));
  return totals;
}

bool is_nobodys(const Line& line) { return line.item.tenant.empty() && line.item.model.empty(); }

// Does nothing where all of the cost is idle.
void spread_idle(std::vector<Line>& lines) {
  Line all;
  for (const Line& line : lines) all += line;
  if (all.idle_cost == all.cost) return;
  for (Line& line : lines) line.cost = line.cost - std::exchange(line.idle_cost, {});
  std::erase_if(lines, [](const Line& line) { return is_nobodys(line) && line.cost == Money{}; });
  const std::vector<Payer> payers = payers_of(lines);
  const std::vector<int64_t> shares = apportion(all.idle_cost.millionths, totals_of(payers));
  for (const auto& [payer, share] : std::views::zip(payers, shares)) {
    const std::vector<int64_t> parts = apportion(share, payer.costs());
    for (const auto& [line, part] : std::views::zip(payer.lines, parts)) {
      line->cost.millionths += part;
    }
  }
}

Line& line_in(Lines& lines, Moment start, const Item& item, const std::string& space) {
  const auto [entry, is_new] = lines.try_emplace({start, item, space});
  if (is_new) entry->second = {start, item, space};
  return entry->second;
}

void round_costs(std::vector<Line>& lines, Money total, int64_t unit) {
  const auto nearest = [&](Money money) { return (money.millionths + unit / 2) / unit; };
  const std::vector<Payer> payers = payers_of(lines);
  const std::vector<int64_t> shares = round_to(nearest(total), totals_of(payers), unit);
  for (const auto& [payer, share] : std::views::zip(payers, shares)) {
    const std::vector<int64_t> parts = round_to(share, payer.costs(), unit);
    for (const auto& [line, part] : std::views::zip(payer.lines, parts)) {
      const bool is_all_idle = line->idle_cost == line->cost;
      line->cost = {part * unit};
      line->idle_cost = {(is_all_idle ? part : std::min(part, nearest(line->idle_cost))) * unit};
    }
  }
}

}  // namespace

Money rounded(Money money, int decimals) {
  const int64_t unit = unit_of(decimals);
  return {(money.millionths + unit / 2) / unit * unit};
}

std::string to_string(Money money, int decimals) {
  const int64_t unit = unit_of(decimals);
  const int64_t units = rounded(money, decimals).millionths / unit;
  if (decimals == 0) return std::to_string(units);
  const int64_t in_one = 1'000'000 / unit;
  return fmt::format("{}.{:0{}}", units / in_one, units % in_one, decimals);
}

Line& Line::operator+=(const Line& more) {
  requests += more.requests;
  refused += more.refused;
  card_seconds += more.card_seconds;
  device_seconds += more.device_seconds;
  estimated_seconds += more.estimated_seconds;
  memory_gib_hours += more.memory_gib_hours;
  input_tokens += more.input_tokens;
  output_tokens += more.output_tokens;
  cost = cost + more.cost;
  idle_cost = idle_cost + more.idle_cost;
  return *this;
}

// Devices are kept apart until their idle cost has been spread.
Line& Bill::line_of(Moment start, const Item& item, const std::string& space) {
  return line_in(lines_, start,
                 {grouping_.tenant ? item.tenant : "", grouping_.model ? item.model : "",
                  grouping_.version ? item.version : 0, item.device},
                 grouping_.space ? space : "");
}

Moment Bill::start_of(Moment quarter) const {
  if (grouping_.hour) return calendar_.start_of_hour(quarter);
  return grouping_.day ? calendar_.start_of_day(quarter) : Moment();
}

Result<> Bill::add_cost(Money cost) {
  if (cost > kLargestBill - total_) {
    return fail(Code::kTooLarge, "the bill passes the limit of {}; choose a shorter period",
                to_string(kLargestBill, 0));
  }
  total_ = total_ + cost;
  return {};
}

Result<> Bill::add_line(Moment quarter, const Line& line) {
  RATEIO_TRY(add_cost(line.cost));
  line_of(start_of(quarter), line.item, line.space) += line;
  return {};
}

Result<> Bill::add(size_t server, const Page& page) {
  if (std::exchange(quarter_, page.start) != page.start) end_quarter();
  const Moment start = start_of(page.start);

  std::map<std::string_view, const Tariff*> tariffs;
  for (const Service& service : page.services) {
    RATEIO_TRY(add_cost(service.cost));
    const Device device{server, service.tariff.device};
    device_costs_[page.start][device].millionths += service.cost.millionths;
    served_[device] += to_seconds(service.time);
    tariffs[service.tariff.device] = &service.tariff;
    const Money idle = page.idle_cost(service);
    line_of(start, {.device = device.second}) += {.cost = idle, .idle_cost = idle};
  }
  for (const auto& [item, use] : page.uses) {
    const auto byte_seconds = static_cast<double>(use.byte_seconds);
    const bool is_estimate = item.device.starts_with(kUpstreamDevice);
    line_of(start, item) += {.requests = use.requests,
                             .refused = use.refused,
                             .device_seconds = to_seconds(use.device_time),
                             .estimated_seconds = is_estimate ? to_seconds(use.device_time) : 0,
                             .memory_gib_hours = byte_seconds / kByteSecondsInAGibHour,
                             .input_tokens = use.input_tokens,
                             .output_tokens = use.output_tokens,
                             .cost = use.cost};
    const auto found = tariffs.find(item.device);
    if (found == tariffs.end()) continue;
    const Tariff& tariff = *found->second;
    Demand& demand = demands_[item.tenant][{server, item.device}];
    demand.time += to_seconds(use.device_time) / static_cast<double>(tariff.lanes);
    demand.memory += byte_seconds / std::max(1.0, static_cast<double>(tariff.memory.count));
    if (item.model.empty()) demand.memory = served_[{server, item.device}];
  }
  return {};
}

void Bill::end_quarter() {
  for (const auto& [tenant, by_device] : demands_) {
    Needs& needs = needs_[tenant];
    double devices = 0;
    for (const auto& [device, demand] : by_device) {
      const double seconds = std::min(std::max(demand.time, demand.memory), served_[device]);
      if (seconds <= 0) continue;
      // Over the whole quarter, so that servers which took turns in it do not count as two.
      devices += seconds / to_seconds(Quarters(1));
      needs.seconds[device] += seconds;
    }
    needs.peak = std::max(needs.peak, devices);
  }
  demands_.clear();
  served_.clear();
}

std::map<std::string, Money> Bill::dedicated_costs() {
  end_quarter();
  std::map<std::string, Money> costs;
  for (const auto& [tenant, needs] : needs_) {
    std::vector<std::pair<double, Device>> used;
    used.reserve(needs.seconds.size());
    for (const auto& [device, seconds] : needs.seconds) used.emplace_back(seconds, device);
    std::ranges::sort(used, std::greater());
    // Two clocks measure a quarter, and differ by a hair.
    const int64_t count = std::max<int64_t>(1, std::llround(std::ceil(needs.peak - 1e-3)));
    Money& cost = costs[tenant];
    for (const auto& [quarter, in_service] : device_costs_) {
      int64_t taken = 0;
      for (const auto& [seconds, device] : used) {
        const auto found = in_service.find(device);
        if (found == in_service.end()) continue;
        cost = cost + found->second;
        if (++taken == count) break;
      }
    }
  }
  return costs;
}

std::vector<Line> Bill::lines(int decimals, bool spreads_idle) const {
  const bool spreads = spreads_idle && grouping_.has_idle_line();
  std::map<std::string, std::vector<Line>> by_device;
  for (const auto& [key, line] : lines_) by_device[line.item.device].push_back(line);
  Lines merged;
  for (auto& [device, own] : by_device) {
    if (spreads) spread_idle(own);
    for (Line& line : own) {
      if (!grouping_.device) line.item.device.clear();
      line_in(merged, line.start, line.item, line.space) += line;
    }
  }
  std::vector<Line> all;
  all.reserve(merged.size());
  for (auto& [key, line] : merged) all.push_back(std::move(line));
  std::ranges::stable_sort(
      all, {}, [](const Line& line) { return std::pair(line.start, is_nobodys(line)); });
  // That of the devices which nobody used.
  if (spreads) spread_idle(all);
  round_costs(all, total_, unit_of(decimals));
  return all;
}

}  // namespace rateio::usage
