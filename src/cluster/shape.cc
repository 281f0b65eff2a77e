#include "cluster/shape.h"

#include <algorithm>

#include "base/text.h"

namespace rateio::cluster {
namespace {

bool wants_all(const Ask& ask) {
  return ask.card_mib == 0 && (ask.memory_milli == 0 || ask.memory_milli == kWholeCard) &&
         (ask.compute_milli == 0 || ask.compute_milli == kWholeCard);
}

// Parts are rounded down, so that parts which add up to one fit together.
uint32_t mib_asked(const Ask& ask, uint32_t whole_mib) {
  if (ask.card_mib > 0) return ask.card_mib;
  if (wants_all(ask)) return whole_mib;
  const uint64_t part = ask.memory_milli > 0 ? ask.memory_milli : ask.compute_milli;
  return std::max<uint64_t>(1, part * whole_mib / kWholeCard);
}

Amount part_of(uint64_t part, uint64_t whole) {
  return {static_cast<int64_t>(part * kOneCard.millionths / whole)};
}

std::optional<Cut> instance_for(const Ask& ask, const MigRules& mig) {
  const auto profiles = mig.profiles();
  const auto mib_of = [](const MigProfile& profile) {
    return static_cast<uint32_t>(profile.memory.count >> 20);
  };
  std::string name = lower(ask.profile);
  // Kubernetes spells it with a dot.
  const bool media = name.ends_with("+me") || name.ends_with(".me");
  if (media) name.resize(name.size() - 3);
  std::optional<uint8_t> index;
  if (!ask.profile.empty()) {
    const auto found = std::ranges::find(profiles, name, &MigProfile::name);
    if (found != profiles.end()) index = found - profiles.begin();
  } else if (ask.card_mib > 0 || wants_all(ask)) {
    index = mig.smallest_with(mib_asked(ask, mib_of(profiles.back())), ask.compute_milli);
  } else {
    // A part of the memory is one of the slices, which each lose a little to the driver. Compute
    // alone gets the memory that comes with it.
    const auto found = std::ranges::find_if(profiles, [&](const MigProfile& profile) {
      return profile.memory_slices * kWholeCard >= ask.memory_milli * mig.memory_slices();
    });
    index = mig.smallest_with(mib_of(*found), ask.compute_milli);
  }
  if (!index || (media && !mig.has_media_form(*index))) return std::nullopt;
  return instance_cut(mig, *index, media);
}

std::optional<Cut> cut_of(const Ask& ask, Isolation isolation, const Kind& kind) {
  if (kind.mig.has_value() != (isolation == Isolation::kMig)) return std::nullopt;
  if (kind.mig) return instance_for(ask, *kind.mig);
  const uint32_t mib = mib_asked(ask, kind.mib);
  if (mib > kind.mib) return std::nullopt;
  return share_cut(kind, isolation, mib, ask.memory_milli, ask.compute_milli);
}

void drop_empty_ways(Shape& shape) {
  std::erase_if(shape.ways, [](const Way& way) {
    return std::ranges::none_of(way.cuts, &std::optional<Cut>::has_value);
  });
}

}  // namespace

Cut instance_cut(const MigRules& mig, uint8_t index, bool media) {
  const MigProfile& profile = mig.profiles()[index];
  return {Isolation::kMig,
          index,
          media,
          static_cast<uint16_t>(profile.compute_slices * kWholeCard / mig.compute_slices()),
          static_cast<uint32_t>(profile.memory.count >> 20),
          part_of(profile.memory_slices, mig.memory_slices())};
}

Cut share_cut(const Kind& kind, Isolation isolation, uint32_t mib, uint32_t memory_milli,
              uint32_t compute_milli) {
  if (isolation == Isolation::kWhole) {
    return {.compute_milli = kWholeCard, .mib = kind.mib, .charge = kOneCard};
  }
  const Amount memory =
      memory_milli > 0 ? part_of(memory_milli, kWholeCard) : part_of(mib, kind.mib);
  return {.isolation = isolation,
          .compute_milli = static_cast<uint16_t>(compute_milli),
          .mib = mib,
          .charge = std::max({memory, part_of(compute_milli, kWholeCard), Amount{1}})};
}

IsolationPolicy default_isolation() {
  using enum Isolation;
  return {{{kMig, kMps}, {kMps, kMig}, {kTimeSlice, kMig}}};
}

const Cut* Shape::cut_for(size_t kind) const {
  for (const Way& way : ways) {
    if (kind < way.cuts.size() && way.cuts[kind]) return &*way.cuts[kind];
  }
  return nullptr;
}

Amount Shape::least_charge() const {
  std::optional<Amount> least;
  for (const Way& way : ways) {
    for (const std::optional<Cut>& cut : way.cuts) {
      if (cut) least = std::min(least.value_or(cut->charge), cut->charge);
    }
  }
  return least.value_or(Amount()) * cards;
}

std::vector<Isolation> isolations_of(const Ask& ask, Class rank, const IsolationPolicy& policy) {
  if (!ask.profile.empty()) return {Isolation::kMig};
  if (ask.isolation) return {*ask.isolation};
  const std::vector<Isolation>& usual = policy[index_of(rank)];
  if (!wants_all(ask)) return usual;
  if (std::ranges::contains(usual, Isolation::kMig)) return {Isolation::kWhole, Isolation::kMig};
  return {Isolation::kWhole};
}

bool accepts_model(const Ask& ask, std::string_view model) {
  return ask.models.empty() || std::ranges::any_of(ask.models, [&](const std::string& name) {
           return equal_ignoring_case(name, model);
         });
}

Shape shape_of(const Ask& ask, Class rank, const IsolationPolicy& policy, const Fleet& fleet) {
  Shape shape{ask.cpu_milli, ask.host_mib, ask.cards};
  if (ask.cards == 0) {
    shape.ways.emplace_back();
    return shape;
  }
  for (const Isolation isolation : isolations_of(ask, rank, policy)) {
    Way& way = shape.ways.emplace_back();
    way.least_room = kWholeCard;
    way.cuts.reserve(fleet.kinds().size());
    for (const Kind& kind : fleet.kinds()) {
      const bool accepted = accepts_model(ask, fleet.models()[kind.model]);
      const auto& cut =
          way.cuts.emplace_back(accepted ? cut_of(ask, isolation, kind) : std::nullopt);
      if (!cut) continue;
      const uint64_t memory =
          kind.mig ? cut->charge.millionths / 1000 : uint64_t{cut->mib} * kWholeCard / kind.mib;
      way.least_room = std::min<uint64_t>({way.least_room, memory, cut->compute_milli});
    }
  }
  drop_empty_ways(shape);
  return shape;
}

Shape narrowed(Shape shape, const Fleet& fleet,
               const std::function<bool(uint16_t, Amount)>& keeps) {
  if (shape.cards == 0) return shape;
  for (Way& way : shape.ways) {
    for (size_t kind = 0; kind < way.cuts.size(); ++kind) {
      std::optional<Cut>& cut = way.cuts[kind];
      if (cut && !keeps(fleet.kinds()[kind].model, cut->charge * shape.cards)) cut.reset();
    }
  }
  drop_empty_ways(shape);
  return shape;
}

}  // namespace rateio::cluster
