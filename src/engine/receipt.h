#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace rateio::engine {

// Counts bytes as unread for as long as it lives.
struct Receipt {
  Receipt(std::shared_ptr<std::atomic<uint64_t>> tenant_total, uint64_t size)
      : total(std::move(tenant_total)), bytes(size) {
    *total += bytes;
  }
  Receipt(Receipt&&) = delete;
  ~Receipt() { *total -= bytes; }

  std::shared_ptr<std::atomic<uint64_t>> total;
  uint64_t bytes;
};

}  // namespace rateio::engine
