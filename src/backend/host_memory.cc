#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>

#include "backend/memory.h"

namespace rateio::backend {
namespace {

// What the widest vector instructions want. A block's header takes this much before its data.
constexpr size_t kAlignment = 64;
constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;
// Larger blocks come from the kernel, and so go back to it whatever state the heap is in.
constexpr size_t kSmallestMapped = size_t{64} << 10;
constexpr size_t kSlab = 16 * kHugePage;

struct Header : Memory::Block {
  void* start = nullptr;
  // Zero for a block from the heap.
  size_t mapped = 0;
};
static_assert(sizeof(Header) <= kAlignment);

size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

char* map(size_t size) {
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  char* start = static_cast<char*>(mapped);
  if (slack == 0) return start;
  const size_t before = -reinterpret_cast<uintptr_t>(start) % kHugePage;
  if (before > 0) munmap(start, before);
  munmap(start + before + size, slack - before);
  madvise(start + before, size, MADV_HUGEPAGE);
  return start + before;
}

// Page faults would be half of a reload's time, so a load's blocks are laid end to end on huge
// pages. Each can still be unmapped alone.
struct Slab {
  char* take(size_t size) {
    taken += size;
    // A small model would leave most of a huge page unused.
    if (taken < 2 * kHugePage || size > kSlab / 4) return map(size);
    if (size > left) {
      drop_rest();
      next = map(kSlab);
      if (next == nullptr) return map(size);
      left = kSlab;
    }
    left -= size;
    return std::exchange(next, next + size);
  }

  void drop_rest() {
    if (left > 0) munmap(next, std::exchange(left, 0));
  }

  char* next = nullptr;
  size_t left = 0;
  size_t taken = 0;
};

thread_local Slab slab;

class HostMemory final : public Memory {
 public:
  HostMemory() : Memory(kSmallestMapped) {}

 protected:
  Block* obtain(size_t size, bool lasting) override {
    const size_t mapped = size >= kSmallestMapped ? round_up(size + kAlignment, kPage) : 0;
    void* start = nullptr;
    if (mapped == 0) {
      start = std::malloc(size + 2 * kAlignment);
    } else {
      start = lasting ? slab.take(mapped) : map(mapped);
    }
    if (start == nullptr) return nullptr;
    char* place = static_cast<char*>(start) + -reinterpret_cast<uintptr_t>(start) % kAlignment;
    auto* header = new (place) Header{{place + kAlignment, size}, start, mapped};
    if (mapped == 0) wipe(*header);
    return header;
  }

  void discard(Block* block) override {
    const auto* header = static_cast<Header*>(block);
    if (header->mapped == 0) {
      std::free(header->start);
    } else {
      munmap(header->start, header->mapped);
    }
  }

  bool wipe(const Block& block) override {
    std::memset(block.data, 0, block.size);
    return true;
  }

  Block* block_at(void* data) override {
    return reinterpret_cast<Header*>(static_cast<char*>(data) - kAlignment);
  }

  void end_load() override {
    slab.drop_rest();
    slab = {};
  }
};

}  // namespace

Memory& host_memory() {
  static auto* const instance = new HostMemory;
  return *instance;
}

}  // namespace rateio::backend
