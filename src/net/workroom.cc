#include "net/workroom.h"

#include <pthread.h>

#include <algorithm>
#include <system_error>

namespace rateio::net {

bool Workroom::post(Job job) {
  std::unique_lock lock(mutex_);
  if (is_stopped_) return true;
  try {
    if (threads_.size() <= std::min<size_t>(jobs_, threads_each_)) {
      threads_.emplace_back([this] { work(); });
    }
  } catch (const std::system_error&) {
    if (threads_.empty()) {
      lock.unlock();
      job.run();
      return true;
    }
  }
  auto line = std::ranges::find(lines_, job.party, &Line::party);
  if (line == lines_.end()) line = lines_.insert(lines_.end(), Line{.party = job.party});
  if (job.is_packed && line->packed == kMostPacked) return false;
  line->packed += job.is_packed ? 1 : 0;
  line->waiting.push_back(std::move(job));
  ++jobs_;
  lock.unlock();
  changed_.notify_one();
  return true;
}

void Workroom::stop() {
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  lock.unlock();
  changed_.notify_all();
  threads_.clear();
  lines_.clear();
}

bool Workroom::may_start(const Line& line) const {
  if (line.waiting.empty()) return false;
  const size_t weight = line.waiting.front().weight;
  if (weight_ >= 2 * most_weight_ && weight > most_weight_ / 16) return false;
  return line.running == 0 ||
         (line.running < threads_each_ && line.weight + weight <= most_weight_);
}

void Workroom::work() {
  pthread_setname_np(pthread_self(), "workroom");
  const auto next = [this] {
    return std::ranges::find_if(lines_, [this](const Line& line) { return may_start(line); });
  };
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_stopped_ || next() != lines_.end(); });
    if (is_stopped_) return;
    const auto line = next();
    Job job = std::move(line->waiting.front());
    line->waiting.pop_front();
    line->packed -= job.is_packed ? 1 : 0;
    ++line->running;
    line->weight += job.weight;
    weight_ += job.weight;
    lines_.splice(lines_.end(), lines_, line);
    // The end of one heavy job may have made room for several.
    if (next() != lines_.end()) changed_.notify_one();
    lock.unlock();
    std::exchange(job.run, nullptr)();
    lock.lock();
    --jobs_;
    weight_ -= job.weight;
    line->weight -= job.weight;
    if (--line->running == 0 && line->waiting.empty()) lines_.erase(line);
  }
}

}  // namespace rateio::net
