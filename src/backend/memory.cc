#include "backend/memory.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace rateio::backend {
namespace {

constexpr size_t kSmallestStep = 32;
constexpr size_t kSmallestBlock = 8 * kSmallestStep;
constexpr size_t kLargestStep = size_t{1} << 23;
// No machine has this much, and sums of such sizes cannot overflow.
constexpr size_t kLargestBlock = size_t{1} << 48;
constexpr size_t kMostSpares = 64;

thread_local Meter* current = nullptr;
std::atomic<uint64_t> meters_made = 0;

size_t step_of(size_t size) { return std::min(std::bit_floor(size) / 8, kLargestStep); }

size_t rounded(size_t size) {
  size = std::max(size, kSmallestBlock);
  const size_t step = step_of(size);
  return (size + step - 1) / step * step;
}

size_t shelf_of(size_t rounded_size) {
  const size_t step = step_of(rounded_size);
  return size_t{8} * std::countr_zero(step / kSmallestStep) + rounded_size / step - 8;
}

}  // namespace

void* Memory::allocate(size_t size) {
  Meter* const meter = current;
  const bool lasting = meter == nullptr || meter->work_ == Meter::Of::kLoad;
  size = std::min(size, kLargestBlock);
  if (!lasting) size = rounded(size);
  Meter::Account* const account = meter != nullptr ? &meter->account_of(*this) : nullptr;
  if (meter != nullptr && !meter->admits(*account, size)) return nullptr;

  Block* block = nullptr;
  if (meter != nullptr && size >= smallest_kept_) block = Meter::take_spare(*account, size);
  if (meter != nullptr && block == nullptr) {
    const uint64_t most = std::min(meter->allowance_, 2 * account->peak);
    Meter::shed_spare(*account,
                      lasting ? Meter::kMostSpareInLoad.count : most - account->in_use - size);
    if (!lasting) block = take_kept(size);
  }
  if (block == nullptr) block = obtain(size, lasting);
  if (block == nullptr) {
    if (account != nullptr) Meter::shed_spare(*account, 0);
    release_all();
    block = obtain(size, lasting);
  }
  if (block == nullptr) {
    Meter::note_running_out();
    return nullptr;
  }
  block->lasting = lasting;
  block->meter = meter != nullptr ? meter->id_ : 0;
  if (account != nullptr) {
    account->in_use += block->size;
    account->peak = std::max(account->peak, account->in_use);
  }
  return block->data;
}

void Memory::free(void* data) {
  if (data == nullptr) return;
  Block* const block = block_at(data);
  const bool worth_keeping = block->size >= smallest_kept_;
  if (current == nullptr || block->meter != current->id_) {
    worth_keeping && !block->lasting ? keep(block) : discard(block);
    return;
  }
  Meter::Account& account = current->account_of(*this);
  account.in_use -= block->size;
  if (worth_keeping && account.spare.size() < account.spare.capacity()) {
    account.spare.push_back(block);
    account.spare_size += block->size;
    return;
  }
  settle();
  discard(block);
}

Memory::Block* Memory::take_kept(size_t size) {
  if (size < smallest_kept_ || shelf_of(size) >= kSizes) return nullptr;
  for (std::atomic<Block*>& place : shelves_[shelf_of(size)].blocks) {
    if (place.load(std::memory_order_relaxed) == nullptr) continue;
    Block* const block = place.exchange(nullptr);
    if (block == nullptr) continue;
    kept_ -= size;
    // It holds another run's data, which may be another tenant's.
    if (wipe(*block)) return block;
    discard(block);
  }
  return nullptr;
}

void Memory::keep(Block* block) {
  const size_t size = block->size;
  if (kept_.fetch_add(size) + size <= most_kept_ && shelf_of(size) < kSizes) {
    Shelf& shelf = shelves_[shelf_of(size)];
    for (size_t i = 0; i < kMostOfOneSize; ++i) {
      Block* none = nullptr;
      if (shelf.blocks[i].load(std::memory_order_relaxed) != nullptr ||
          !shelf.blocks[i].compare_exchange_strong(none, block)) {
        continue;
      }
      if (shelf.used <= i) shelf.used = i + 1;
      return;
    }
  }
  kept_ -= size;
  discard(block);
}

void Memory::release_from(Shelf& shelf, size_t first) {
  for (size_t i = first; i < kMostOfOneSize && kept_ > 0; ++i) {
    if (shelf.blocks[i] == nullptr) continue;
    if (Block* const block = shelf.blocks[i].exchange(nullptr)) {
      kept_ -= block->size;
      discard(block);
    }
  }
}

void Memory::release_idle() {
  for (Shelf& shelf : shelves_) release_from(shelf, shelf.used.exchange(0));
}

void Memory::release_all() {
  for (Shelf& shelf : shelves_) release_from(shelf, 0);
}

Meter::Meter(Of work, Bytes allowance)
    : work_(work),
      allowance_(allowance.count),
      id_(++meters_made),
      outer_(std::exchange(current, this)) {}

Meter::~Meter() {
  current = outer_;
  for (Account* account : {&host_, &card_}) {
    if (account->memory == nullptr) continue;
    if (work_ == Of::kLoad) shed_spare(*account, 0);
    if (failed_) account->memory->settle();
    for (Memory::Block* block : account->spare) account->memory->keep(block);
  }
}

Result<> Meter::charge(size_t size) {
  if (current == nullptr) return {};
  Account& account = current->host_;
  if (!current->admits(account, size)) {
    return fail(Code::kInternal, "the batch does not fit in its working memory");
  }
  account.in_use += size;
  shed_spare(account, current->allowance_ - account.in_use);
  return {};
}

void Meter::note_running_out() {
  if (current != nullptr) current->ran_out_ = true;
}

void Meter::note_failure() {
  if (current != nullptr) current->failed_ = true;
}

Meter::Account& Meter::account_of(Memory& memory) {
  Account& account = is_host(memory) ? host_ : card_;
  if (account.memory == nullptr) {
    // Ahead of need, since freeing must not allocate.
    account.spare.reserve(kMostSpares);
    account.memory = &memory;
  }
  return account;
}

bool Meter::admits(Account& account, size_t size) {
  account.peak = std::max(account.peak, account.in_use + size);
  if (account.in_use + size <= allowance_) return true;
  ran_out_ = true;
  return false;
}

Memory::Block* Meter::take_spare(Account& account, size_t size) {
  // The latest is the likeliest to be in the processor's cache.
  const auto found =
      std::ranges::find(account.spare.rbegin(), account.spare.rend(), size, &Memory::Block::size);
  if (found == account.spare.rend()) return nullptr;
  Memory::Block* const block = *found;
  account.spare.erase(std::next(found).base());
  account.spare_size -= size;
  return block;
}

void Meter::shed_spare(Account& account, uint64_t most) {
  if (account.spare_size > most) account.memory->settle();
  while (account.spare_size > most) {
    account.spare_size -= account.spare.front()->size;
    account.memory->discard(account.spare.front());
    account.spare.erase(account.spare.begin());
  }
}

}  // namespace rateio::backend
