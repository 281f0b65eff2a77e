#pragma once

#include <functional>
#include <span>
#include <vector>

#include "base/ids.h"
#include "language/ask.h"

namespace rateio::language {

// Which tokens a KV cache holds under each of its sequence numbers. What a sequence leaves when it
// ends is *kept* for its own tenant's later prompts, in the room that live sequences do not need.
// Cells that two slots share are counted twice.
class Slots {
 public:
  // What to do to the cache for a new sequence: cut `slot` to `kept` tokens, and then, if that is
  // fewer than `reused`, give it the first `reused` of `source`.
  struct Opening {
    uint32_t slot = 0;
    uint32_t kept = 0;
    uint32_t source = 0;
    uint32_t reused = 0;
  };

  // Whether a slot still has all that follows from so many of its first tokens.
  using IsWhole = std::function<bool(uint32_t slot, uint32_t tokens)>;

  // Kept cells slow every step down. So beyond each tenant's latest, only sequences of `least_kept`
  // tokens stay, and `most_kept` tokens in all.
  Slots(uint32_t slots, uint32_t cells, uint32_t most_kept, uint32_t least_kept = 0)
      : slots_(slots), cells_(cells), most_kept_(most_kept), least_kept_(least_kept) {}

  // Reuses as much as it can of `prefix`. Nothing if every slot is live.
  std::optional<Opening> open(TenantId tenant, std::span<const Token> prefix,
                              const IsWhole& is_whole);
  void append(uint32_t slot, std::span<const Token> tokens);
  // Unless it is kept, the caller empties it.
  void close(uint32_t slot, bool keep);

  // The kept slots that the caller is to empty before it adds so many cells.
  std::vector<uint32_t> make_room(uint32_t cells);

  uint32_t size(uint32_t slot) const { return slots_[slot].tokens.size(); }

 private:
  struct Slot {
    TenantId tenant{};
    std::vector<Token> tokens;
    bool is_live = false;
    // Zero while it is empty.
    uint64_t closed_at = 0;
  };

  std::vector<Slot> slots_;
  uint32_t cells_;
  uint32_t most_kept_;
  uint32_t least_kept_;
  uint64_t clock_ = 0;
};

}  // namespace rateio::language
