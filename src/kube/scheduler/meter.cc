#include "kube/scheduler/meter.h"

namespace rateio::kube {

void CardMeter::Line::add(cluster::Amount more, int sign, Time now) {
  seconds = seconds_at(now);
  changed = now;
  cards += sign > 0 ? more : -more;
  pods += sign;
}

void CardMeter::start(PodKey pod, const Account& account, cluster::Amount cards, Time now) {
  Line& line = lines_[account];
  line.add(cards, 1, now);
  running_.emplace(pod, std::pair(&line, cards));
}

void CardMeter::stop(PodKey pod, Time now) {
  const auto [first, last] = running_.equal_range(pod);
  for (auto each = first; each != last; ++each)
    each->second.first->add(each->second.second, -1, now);
  running_.erase(first, last);
}

void CardMeter::stop_all(Time now) {
  while (!running_.empty()) stop(running_.begin()->first, now);
}

std::vector<std::pair<CardMeter::Account, double>> CardMeter::read(Time now) {
  std::erase_if(lines_, [&](const auto& line) {
    return line.second.pods == 0 && now - line.second.changed > std::chrono::hours(1);
  });
  std::vector<std::pair<Account, double>> read;
  read.reserve(lines_.size());
  for (const auto& [account, line] : lines_) read.emplace_back(account, line.seconds_at(now));
  return read;
}

}  // namespace rateio::kube
