#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <memory>

#include "backend/memory.h"

namespace rateio::backend {
namespace {

// What the widest vector instructions want. A block's header takes this much before its data.
constexpr size_t kAlignment = 64;
// Larger blocks come from the kernel, and so go back to it whatever state the heap is in.
constexpr size_t kSmallestMapped = size_t{64} << 10;

struct Header : Memory::Block {
  void* start = nullptr;
  // Zero for a block from the heap.
  size_t mapped = 0;
};
static_assert(sizeof(Header) <= kAlignment);

void* map(size_t size) {
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

class HostMemory final : public Memory {
 public:
  HostMemory() : Memory(kSmallestMapped) {}

 protected:
  Block* obtain(size_t size, bool /*lasting*/) override {
    const size_t mapped = size >= kSmallestMapped ? size + kAlignment : 0;
    void* start = mapped > 0 ? map(mapped) : std::malloc(size + 2 * kAlignment);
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
};

}  // namespace

Memory& host_memory() {
  static auto* const instance = new HostMemory;
  return *instance;
}

}  // namespace rateio::backend
