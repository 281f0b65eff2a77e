#include "backend/llama/placement.h"

#include <algorithm>

#include "backend/llama/sizing.h"
#include "config/language.h"

namespace rateio::backend::llama {
namespace {

using config::kMostTokens;
using language::Traits;

// libllama rounds a cache up to this many cells.
constexpr uint32_t kCellStep = 256;
constexpr uint32_t kLongestDefaultContext = 32'768;
constexpr uint32_t kDefaultCells = 16'384;
constexpr uint32_t kChunk = 512;
// Of a device's memory: what longer runs may cost.
constexpr uint64_t kSpareOneIn = 128;
// Defaults shrink no further. On a card, layers then go to the host; on cores nothing else can
// give.
constexpr uint32_t kFewestOnCards = 4096;
constexpr uint32_t kFewestOnCores = 512;
constexpr uint32_t kFewestDefaultSequences = 4;
// Cards are filled to the same part of their room, counted in these.
constexpr uint32_t kFillSteps = 1024;

uint32_t whole_steps(uint64_t cells) {
  return std::min<uint64_t>((cells + kCellStep - 1) / kCellStep * kCellStep, kMostTokens);
}

// The last of `least` to `most` that is good, or else `least`. Those after a bad one are bad.
uint32_t last_good(uint32_t least, uint32_t most, const auto& is_good) {
  while (least < most) {
    const uint32_t middle = most - (most - least) / 2;
    if (is_good(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

// As libllama does, gives the last `count` layers to the cards in order. Each card but the first
// takes what fits in `fill` of its room, and at least one; the first takes the rest.
std::vector<Layout::Part> deal(const Sizer& sizer, std::span<const Site> cards, uint32_t count,
                               uint32_t fill) {
  std::vector<Layout::Part> parts(cards.size());
  uint32_t end = sizer.layers();
  const bool is_pipelined = cards.size() > 1 && count == end;
  for (size_t i = cards.size(); i-- > 0;) {
    const auto part = [&](uint32_t taken) {
      return sizer.on_card({end - taken, end}, i == 0, is_pipelined);
    };
    const Bytes room{cards[i].room.count / kFillSteps * fill};
    const uint32_t taken =
        i == 0 ? count
               : last_good(1, count - i, [&](uint32_t n) { return part(n).total() <= room; });
    parts[i] = part(taken);
    parts[i].device = cards[i].device;
    count -= taken;
    end -= taken;
  }
  return parts;
}

class Planner {
 public:
  Planner(const Outline& outline, const config::Language& settings, std::span<const Site> sites)
      : outline_(outline),
        settings_(settings),
        sites_(sites),
        cell_size_(cell_size(outline, settings.cache_type)) {}

  Result<Layout> plan(std::optional<uint32_t> sequences) {
    RATEIO_TRY(check_settings());
    stated_cells_ = RATEIO_TRY(read_stated_cells());
    const uint32_t fewest = sites_.front().is_card ? kFewestOnCards : kFewestOnCores;
    const uint32_t most = std::max(whole_steps(longest_context()), kDefaultCells);
    const uint32_t running = sequences.value_or(default_sequences(fewest));
    const uint32_t steps = last_good(fewest / kCellStep, most / kCellStep, [&](uint32_t tried) {
      return leaves_as_much(place(traits_for(tried * kCellStep, running)));
    });
    return with_longer_runs(place(traits_for(steps * kCellStep, running)));
  }

 private:
  // On cores each run of a prompt converts all the weights anew, so fewer runs are quicker.
  Layout with_longer_runs(Layout layout) const {
    Traits traits = layout.traits;
    if (sites_.front().is_card || traits.is_encoder || traits.cells < 2 * kChunk) return layout;
    traits.chunk = 2 * kChunk;
    const Layout longer = place(traits);
    const Bytes spare{sites_.front().room.count / kSpareOneIn};
    const bool is_cheap = longer.parts.front().total() <= layout.parts.front().total() + spare;
    return is_cheap && leaves_as_much(longer) ? longer : layout;
  }

  Result<> check_settings() const {
    if (outline_.has_learned_positions && settings_.context > outline_.trained_context) {
      return fail(Code::kInvalid, "its context is set to {} tokens, but it has only {} positions",
                  settings_.context.value_or(0), outline_.trained_context);
    }
    if (sites_.size() > outline_.layers.size() + 1) {
      return fail(Code::kInvalid, "its {} layers cannot be sharded over {} cards; list fewer",
                  outline_.layers.size() + 1, sites_.size());
    }
    if (settings_.cache_type == config::Language::CacheType::kF16) return {};
    for (const Outline::Layer& layer : outline_.layers) {
      if (layer.key_length % 32 == 0 && layer.value_length % 32 == 0) continue;
      return fail(Code::kInvalid,
                  "a quantised KV cache needs heads whose length is a multiple of 32, and its keys "
                  "have {} and its values {}; use f16",
                  layer.key_length, layer.value_length);
    }
    return {};
  }

  Result<std::optional<uint32_t>> read_stated_cells() const {
    if (settings_.cache_tokens) return whole_steps(*settings_.cache_tokens);
    if (!settings_.cache_size || cell_size_ == Bytes{}) return std::nullopt;
    const uint32_t cells =
        whole_steps(settings_.cache_size->count / cell_size_.count / kCellStep * kCellStep);
    const uint32_t needed = whole_steps(settings_.context.value_or(1));
    if (cells >= needed) return cells;
    return fail(Code::kInvalid,
                "its KV cache is set to {}, but {} tokens of {} each need {}; raise the size, "
                "lower the context or quantise the cache",
                to_string(*settings_.cache_size), needed, to_string(cell_size_),
                to_string(Bytes{cell_size_.count * needed}));
  }

  uint32_t longest_context() const {
    return settings_.context.value_or(std::min(outline_.trained_context, kLongestDefaultContext));
  }

  // Only the state of a recurrent model makes a sequence costly.
  uint32_t default_sequences(uint32_t tokens) const {
    if (state_size(outline_) == Bytes{}) return config::kDefaultSequences;
    return last_good(kFewestDefaultSequences, config::kDefaultSequences, [&](uint32_t tried) {
      return leaves_as_much(place(traits_for(tokens, tried)));
    });
  }

  // `tokens` bounds whatever the settings leave open.
  Traits traits_for(uint32_t tokens, uint32_t sequences) const {
    const bool has_cache = cell_size_ > Bytes{};
    Traits traits{.context = longest_context(),
                  .cell_size = cell_size_,
                  .attention_tokens = attention_tokens(),
                  .is_encoder = outline_.is_encoder};
    if (!settings_.context && (has_cache || traits.is_encoder)) {
      traits.context = std::min(traits.context, stated_cells_.value_or(tokens));
    }
    // No more can be in use at once.
    const uint32_t useful = whole_steps(uint64_t{traits.context} * sequences);
    if (!has_cache) {
      traits.cells = useful;
    } else if (traits.is_encoder) {
      traits.cells = whole_steps(traits.context);
    } else {
      traits.cells =
          stated_cells_.value_or(std::clamp(tokens, whole_steps(traits.context), useful));
    }
    traits.chunk = traits.is_encoder ? traits.context : std::min(kChunk, traits.cells);
    traits.sequences = std::min(sequences, traits.chunk);
    return traits;
  }

  uint32_t attention_tokens() const {
    uint64_t for_each_cell = 0;
    for (const Outline::Layer& layer : outline_.layers) {
      for_each_cell += uint64_t{layer.heads} * (layer.key_length + layer.value_length);
    }
    if (for_each_cell == 0) return kMostTokens;
    return std::clamp<uint64_t>(outline_.active_parameters / for_each_cell, 1, kMostTokens);
  }

  Layout place(const Traits& traits) const {
    const Sizer sizer(outline_, traits, settings_.cache_type);
    Layout layout{.traits = traits, .cache_type = settings_.cache_type};
    if (!sites_.front().is_card) {
      layout.parts = {sizer.on_cores()};
      layout.parts.front().device = sites_.front().device;
      return layout;
    }
    const auto holds = [&](uint32_t count, uint32_t fill) {
      layout.parts = deal(sizer, sites_, count, fill);
      return fits(layout, sites_) &&
             (fill == kFillSteps ||
              layout.parts.front().total().count <= sites_.front().room.count / kFillSteps * fill);
    };
    // All layers may need less than all but one, since the host then borrows nothing.
    uint32_t count = sizer.layers();
    if (!holds(count, kFillSteps)) {
      count = last_good(sites_.size(), count - 1, [&](uint32_t n) { return holds(n, kFillSteps); });
    }
    const uint32_t spare =
        last_good(0, kFillSteps, [&](uint32_t n) { return holds(count, kFillSteps - n); });
    layout.parts = deal(sizer, sites_, count, kFillSteps - spare);
    layout.host =
        sizer.on_host(sizer.layers() - count, sites_.size() > 1 && count == sizer.layers());
    return layout;
  }

  // What grows with the defaults takes at most half of what the rest leaves, for other models'
  // sake.
  bool leaves_as_much(const Layout& layout) const {
    if (layout.host.layers > 0 || !fits(layout, sites_)) return false;
    Bytes left;
    Bytes taken{state_size(outline_).count * layout.traits.sequences};
    for (size_t i = 0; i < sites_.size(); ++i) {
      left = left + (sites_[i].room - layout.parts[i].total());
      taken = taken + (outline_.is_encoder ? layout.parts[i].working : layout.parts[i].cache);
    }
    return taken <= left;
  }

  const Outline& outline_;
  const config::Language& settings_;
  const std::span<const Site> sites_;
  const Bytes cell_size_;
  std::optional<uint32_t> stated_cells_;
};

}  // namespace

Result<Layout> lay_out(const Outline& outline, const config::Language& settings,
                       std::optional<uint32_t> sequences, std::span<const Site> sites) {
  return Planner(outline, settings, sites).plan(sequences);
}

bool fits(const Layout& layout, std::span<const Site> sites) {
  return std::ranges::equal(layout.parts, sites, [](const Layout::Part& part, const Site& site) {
    return part.total() <= site.room;
  });
}

}  // namespace rateio::backend::llama
