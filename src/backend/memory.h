// The memory that models use. Each device has one allocator for all its sessions, and each run or
// load has a meter, on the thread that does the work.
#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "base/units.h"

namespace rateio::backend {

// One device's allocator, for any thread. A block holds zeros, or what the same run put in it. It
// takes no lock of its own on the host, where a thread of low priority may be paused anywhere.
class Memory {
 public:
  struct Block {
    void* data = nullptr;
    size_t size = 0;
    // The meter that counts it, or counted it last.
    uint64_t meter = 0;
    // It was taken for weights, and is not worth keeping once it is free.
    bool lasting = false;
  };

  Memory() = default;
  Memory(Memory&&) = delete;
  virtual ~Memory() = default;

  // Null where the thread's meter or the device refuses.
  void* allocate(size_t size);
  void free(void* data);

  // Free blocks are kept for later runs, up to this much.
  void keep_at_most(Bytes size) { most_kept_ = size.count; }
  Bytes kept() const { return {kept_}; }
  // Gives back those that no run has used since the last call.
  void release_idle();
  void release_all();

 protected:
  // Below `smallest_kept`, the source is as quick as keeping a block would be.
  explicit Memory(size_t smallest_kept) : smallest_kept_(smallest_kept) {}

  // Full of zeros, or null. It may be larger than `size` only if it is `lasting`.
  virtual Block* obtain(size_t size, bool lasting) = 0;
  virtual void discard(Block* block) = 0;
  virtual bool wipe(const Block& block) = 0;
  virtual Block* block_at(void* data) = 0;
  // Returns once the device has done the work that is queued on it.
  virtual void settle() {}

 private:
  friend class Meter;

  // Sizes are rounded up to one of eight steps between powers of two, as far as 128 MiB.
  static constexpr size_t kSizes = size_t{8} * 20;
  static constexpr size_t kMostOfOneSize = 32;

  struct Shelf {
    std::array<std::atomic<Block*>, kMostOfOneSize> blocks{};
    // How many places, from the first, runs have filled since release_idle().
    std::atomic<size_t> used = 0;
  };

  Block* take_kept(size_t size);
  void keep(Block* block);
  void release_from(Shelf& shelf, size_t first);

  const size_t smallest_kept_ = 0;
  std::atomic<uint64_t> most_kept_ = mebibytes(32).count;
  std::atomic<uint64_t> kept_ = 0;
  std::array<Shelf, kSizes> shelves_{};
};

// Both last as long as the process, since a run's outputs may outlive everything else.
Memory& host_memory();
// The driver is opened by the first allocation, which fails without it.
Memory& card_memory(int cuda_index);

// While it lives, it counts what its thread allocates. The host and a card are counted apart, and
// each is held to the allowance. A block that is freed meanwhile is reused only under this meter,
// since a card may still have work queued on it.
class Meter {
 public:
  enum class Of { kRun, kLoad };

  // Free blocks that a load holds on to, so that packing weight after weight reuses them.
  static constexpr Bytes kMostSpareInLoad = mebibytes(4);

  explicit Meter(Of work, Bytes allowance = {UINT64_MAX});
  Meter(Meter&&) = delete;
  ~Meter();

  // The most that was in use at once. After a refusal, with what was refused.
  Bytes peak() const { return {std::max(host_.peak, card_.peak)}; }
  Bytes peak(const Memory& memory) const { return {(is_host(memory) ? host_ : card_).peak}; }
  Bytes in_use(const Memory& memory) const { return {(is_host(memory) ? host_ : card_).in_use}; }
  bool ran_out() const { return ran_out_; }

  // These act on the thread's meter, if it has one.
  // Counts a buffer from the heap until the meter ends. Fails beyond the allowance.
  static Result<> charge(size_t size);
  // An allocation failed where no Memory saw it.
  static void note_running_out();
  // The run was cut short, and may have left work queued.
  static void note_failure();

 private:
  friend class Memory;

  struct Account {
    Memory* memory = nullptr;
    uint64_t in_use = 0;
    uint64_t peak = 0;
    uint64_t spare_size = 0;
    std::vector<Memory::Block*> spare;
  };

  static bool is_host(const Memory& memory) { return &memory == &host_memory(); }
  Account& account_of(Memory& memory);
  bool admits(Account& account, size_t size);
  static Memory::Block* take_spare(Account& account, size_t size);
  static void shed_spare(Account& account, uint64_t most);

  const Of work_;
  const uint64_t allowance_;
  const uint64_t id_;
  Meter* const outer_;
  Account host_;
  Account card_;
  bool ran_out_ = false;
  bool failed_ = false;
};

}  // namespace rateio::backend
