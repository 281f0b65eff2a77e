#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "base/units.h"
#include "net/party.h"

namespace rateio::net {

// Bytes that count against one party until it ends. It may outlive its Allowance, and is for one
// thread at a time.
class Lease {
 public:
  Lease(std::shared_ptr<std::atomic<uint64_t>> held, Bytes limit)
      : held_(std::move(held)), limit_(limit) {}
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() { *held_ -= size_; }

  // It grows only while its party is below the limit, but then by any amount, so that no one thing
  // is too large for ever.
  [[nodiscard]] bool resize(uint64_t size) {
    if (size <= size_) {
      *held_ -= size_ - size;
    } else {
      uint64_t held = *held_;
      do {
        if (held >= limit_.count) return false;
      } while (!held_->compare_exchange_weak(held, held + size - size_));
    }
    size_ = size;
    return true;
  }

  Bytes limit() const { return limit_; }

 private:
  const std::shared_ptr<std::atomic<uint64_t>> held_;
  const Bytes limit_;
  uint64_t size_ = 0;
};

// The memory that each party may hold for one purpose. For any thread.
class Allowance {
 public:
  Allowance(Bytes each, Bytes strangers) : each_(each), strangers_(strangers) {}

  // Of no bytes yet.
  std::shared_ptr<Lease> lease(Party party) {
    const std::scoped_lock lock(mutex_);
    auto& held = held_[party];
    if (!held) held = std::make_shared<std::atomic<uint64_t>>(0);
    return std::make_shared<Lease>(held, party == Party::kStranger ? strangers_ : each_);
  }

 private:
  const Bytes each_;
  const Bytes strangers_;
  std::mutex mutex_;
  std::unordered_map<Party, std::shared_ptr<std::atomic<uint64_t>>> held_;
};

}  // namespace rateio::net
