#include "plan/advise/sources/assemble.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "cluster/cards.h"
#include "config/names.h"
#include "plan/advise/sources/holding.h"
#include "plan/advise/sources/series.h"

namespace rateio::plan::advise::sources {
namespace {

// The recorder's slots that count, and how many of them make a step.
struct Grid {
  Span slots;
  uint32_t width = 1;

  uint32_t step_of(uint32_t slot) const { return slot / width - slots.first / width; }
  uint32_t steps() const { return step_of(slots.last) + 1; }
  Span clip(Span span) const {
    return {std::max(span.first, slots.first), std::min(span.last, slots.last)};
  }
};

// The lower one, if there are any.
uint32_t median_of(std::vector<uint32_t>& values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// How many slots most readings are apart, up to an hour.
uint32_t usual_gap(Recorder& recorder) {
  constexpr size_t kEnoughGaps = 200;
  std::vector<uint32_t> usual;
  for (auto& [subject, readings] : recorder.subjects) {
    for (Cells* cells : {&readings.compute, &readings.engine, &readings.memory}) {
      const std::vector<Cell>& all = cells->sorted();
      std::vector<uint32_t> gaps;
      for (size_t i = 1; i < all.size() && gaps.size() < kEnoughGaps; ++i) {
        if (all[i].slot > all[i - 1].slot) gaps.push_back(all[i].slot - all[i - 1].slot);
      }
      // One gap may be a lost reading.
      if (gaps.size() > 1) usual.push_back(median_of(gaps));
    }
  }
  const auto widest = static_cast<uint32_t>(std::chrono::hours(1) / recorder.terms.step);
  return usual.empty() ? 1 : std::min(median_of(usual), std::max(widest, 1U));
}

Result<Grid> choose_grid(Recorder& recorder) {
  const Terms& terms = recorder.terms;
  if (recorder.has_dated && recorder.has_undated) {
    return fail(Code::kInvalid,
                "some readings have dates and others have none, so they make no one history; give "
                "the two kinds apart");
  }
  if (recorder.cells == 0) {
    if (recorder.outside > 0) return fail(Code::kInvalid, "no reading is between --from and --to");
    return fail(Code::kInvalid,
                "found no reading of a card's compute or memory{}; they are DCGM_FI_DEV_GPU_UTIL "
                "and DCGM_FI_DEV_FB_USED, rateio_pod_gpu_*, or utilization.gpu and memory.used",
                terms.labels.empty() ? "" : " that fits --match");
  }
  Grid grid{.width = usual_gap(recorder)};
  for (const auto& [subject, readings] : recorder.subjects) {
    if (readings.seen.empty()) continue;
    grid.slots.cover(readings.seen.first);
    grid.slots.cover(readings.seen.last);
  }
  if (terms.last) {
    const int64_t wanted = std::max<int64_t>(1, *terms.last / terms.step);
    grid.slots.first =
        static_cast<uint32_t>(std::max<int64_t>(grid.slots.first, grid.slots.last + 1 - wanted));
  }
  if (grid.steps() <= kMostSteps) return grid;
  const auto day = [&](uint32_t slot) {
    return usage::Calendar().day_name(Moment(terms.step * slot));
  };
  return fail(Code::kInvalid,
              "the readings go from {} to {}, which is more than the limit of {} steps; give a "
              "longer --step, or --from and --to",
              day(grid.slots.first), day(grid.slots.last), kMostSteps);
}

void paint_compute(Track& track, const std::vector<Cell>& cells, const Grid& grid, Span span) {
  auto cell = std::ranges::lower_bound(cells, span.first, {}, &Cell::slot);
  while (cell != cells.end() && cell->slot <= span.last) {
    const uint32_t step = grid.step_of(cell->slot);
    uint64_t total = 0;
    uint64_t count = 0;
    uint16_t peak = 0;
    for (; cell != cells.end() && grid.step_of(cell->slot) == step; ++cell) {
      total += cell->total;
      count += cell->count;
      peak = std::max(peak, cell->peak);
    }
    Sample& sample = track.samples[step - track.first];
    sample.compute = count > 0 ? static_cast<uint16_t>((total + count / 2) / count) : peak;
    sample.compute_peak = peak;
  }
}

void paint(Track& track, Readings& readings, const Grid& grid, Span span) {
  track.first = grid.step_of(span.first);
  track.samples.resize(grid.step_of(span.last) + 1 - track.first);
  paint_compute(track, readings.engine.sorted(), grid, span);
  paint_compute(track, readings.compute.sorted(), grid, span);
  for (const Cell& cell : readings.memory.sorted()) {
    if (cell.slot < span.first || cell.slot > span.last) continue;
    Sample& sample = track.samples[grid.step_of(cell.slot) - track.first];
    sample.memory_mib = std::max(sample.has_memory() ? sample.memory_mib : 0, cell.total);
  }
}

// Where no tool gives the total. The fullest moment is the one with the least free.
Bytes size_by_parts(const Readings& readings) {
  const uint32_t usable =
      readings.least_free ? *readings.least_free + readings.most_used : readings.usable;
  return mebibytes(usable > 0 ? usable + readings.reserved : 0);
}

// Such as "GRID A100-10C" and "NVIDIA L40S-12Q".
bool is_vgpu_name(std::string_view product) {
  const std::string_view type = product.substr(product.rfind('-') + 1);
  return product.starts_with("GRID ") || (product.contains('-') && type.size() > 1 &&
                                          std::string_view("ABCQ").contains(type.back()) &&
                                          config::parse_digits(type.substr(0, type.size() - 1)));
}

auto subjects_of(Recorder& recorder, uint32_t card) {
  return std::ranges::subrange(recorder.subjects.lower_bound({card}),
                               recorder.subjects.lower_bound({card + 1}));
}

Card describe_card(Recorder& recorder, uint32_t place) {
  Card card = recorder.cards[place];
  if (card.product.empty()) card.product = card.model.empty() ? recorder.terms.card : card.model;
  // Text that was pasted from a page has no-break spaces.
  for (size_t at = 0; (at = card.product.find("\u00A0", at)) != std::string::npos;) {
    card.product.replace(at, 2, " ");
  }
  card.is_vgpu = is_vgpu_name(card.product);
  Result<cluster::CardModel> model = cluster::find_card_model(card.product);
  if (!model) model = cluster::find_card_model(card.model);
  if (card.is_vgpu) model = std::unexpected(Error());
  card.model = model ? model->name : "";
  Bytes by_parts;
  for (const auto& [subject, readings] : subjects_of(recorder, place)) {
    if (!subject.instance.empty()) continue;
    card.memory = std::max(card.memory, mebibytes(readings.total));
    by_parts = std::max(by_parts, size_by_parts(readings));
  }
  if (card.memory.count == 0) card.memory = model ? model->memory : by_parts;
  return card;
}

Allocation allocation_of(const Card& card, const Subject& subject, const Readings& readings) {
  using Kind = Allocation::Kind;
  if (!readings.limited.empty()) {
    const bool is_whole = readings.isolation == "whole";
    return {.kind = is_whole ? Kind::kWhole : Kind::kPart,
            .isolation = readings.isolation,
            .memory = mebibytes(readings.memory_limit),
            .compute_milli = is_whole ? 1000 : std::min(readings.compute_limit, 1000U)};
  }
  if (subject.profile.empty() && subject.instance.empty()) return {.memory = card.memory};
  Allocation instance{Kind::kMig, subject.profile, subject.instance};
  instance.memory = readings.total > 0 ? mebibytes(readings.total) : size_by_parts(readings);
  // "3g.40gb" has three slices, and most cards have seven.
  const auto slices = config::parse_digits(subject.profile.substr(0, 1)).value_or(0);
  uint32_t all_slices = 7;
  const Result<cluster::CardModel> model = cluster::find_card_model(card.model);
  for (const cluster::MigProfile& profile : model.value_or(cluster::CardModel()).profiles) {
    if (subject.profile.starts_with(profile.name)) instance.memory = profile.memory;
    all_slices = profile.compute_slices;
  }
  instance.compute_milli = std::min(1000U, static_cast<uint32_t>(slices) * 1000 / all_slices);
  return instance;
}

class Assembler {
 public:
  Assembler(Recorder& recorder, Grid grid) : recorder_(recorder), grid_(grid) {
    history_.step = recorder.terms.step * grid.width;
    history_.start = Moment(history_.step * (grid.slots.first / grid.width));
    history_.steps = grid.steps();
    history_.is_dated = recorder.has_dated;
    for (const auto& [subject, readings] : recorder.subjects) {
      if (!readings.seen.empty()) tools_.insert(subject.tool);
      if (subject.tool == Tool::kAgent || is_pod(subject)) naming_pods_.insert(subject.tool);
    }
  }

  Result<> add_card(uint32_t place) {
    const Card card = describe_card(recorder_, place);
    Measured measured;
    for (auto& [subject, readings] : subjects_of(recorder_, place)) {
      const Span span = grid_.clip(readings.seen.empty() ? readings.limited : readings.seen);
      if (span.empty()) continue;
      Track track{.card = static_cast<uint32_t>(history_.cards.size()),
                  .allocation = allocation_of(card, subject, readings)};
      paint(track, readings, grid_, span);
      samples_ += track.samples.size();
      if (samples_ > kMostSamples) {
        return fail(Code::kInvalid,
                    "there are more than the limit of {} samples; give a longer --step",
                    kMostSamples);
      }
      readings = {};
      sort_into(measured, subject, std::move(track));
    }
    std::vector<Track> tracks = settle(std::move(measured), history_.steps, history_.step);
    if (!tracks.empty()) history_.cards.push_back(card);
    std::ranges::move(tracks, std::back_inserter(history_.tracks));
    return {};
  }

  History finish() && {
    constexpr std::array kNames = {"nvidia-smi", "dcgm-exporter", "rateio agent"};
    for (const Tool tool : tools_) history_.sources.emplace_back(kNames[std::to_underlying(tool)]);
    history_.warnings = std::move(recorder_.warnings);
    const auto warn = [&](bool is_so, std::string text) {
      if (is_so) history_.warnings.push_back(std::move(text));
    };
    warn(recorder_.more_warnings > 0,
         fmt::format("There were {} more warnings of the input", recorder_.more_warnings));
    warn(recorder_.impossible > 0,
         fmt::format("Readings that are blank or out of range count as missing: {} of them",
                     recorder_.impossible));
    warn(grid_.width > 1,
         fmt::format("The readings are {} s apart or more, so a shorter peak may not show",
                     history_.step.count()));
    warn(tools_.contains(Tool::kDcgm) && naming_pods_.empty(),
         "No series names a pod, so each card stands for a workload; dcgm-exporter names pods with "
         "DCGM_EXPORTER_KUBERNETES=true");
    warn(std::ranges::contains(history_.tracks, Use::kSharedTotal, &Track::use),
         "dcgm-exporter gives each pod on a shared card the card's total, so those pods' own use "
         "is unknown; `rateio agent` measures it");
    warn(!history_.is_dated && recorder_.terms.period != usage::Period(),
         "The readings have no dates, so --from and --to left none out");
    return std::move(history_);
  }

 private:
  bool is_pod(const Subject& subject) const {
    return !subject.pod.empty() && !is_exporter(recorder_, subject);
  }

  void sort_into(Measured& measured, const Subject& subject, Track track) const {
    if (!is_pod(subject)) {
      track.use = naming_pods_.contains(subject.tool) ? Use::kUnheld : Use::kCard;
      measured.bare.push_back(std::move(track));
      return;
    }
    track.holder = {subject.space, subject.pod, subject.container};
    recorder_.owners.describe(*track.holder);
    auto& pods = subject.tool == Tool::kAgent ? measured.attributed : measured.labelled;
    pods.push_back(std::move(track));
  }

  Recorder& recorder_;
  Grid grid_;
  History history_;
  std::set<Tool> tools_;
  std::set<Tool> naming_pods_;
  size_t samples_ = 0;
};

}  // namespace

Result<History> assemble(Recorder& recorder) {
  RATEIO_TRY(recorder.status());
  const Grid grid = RATEIO_TRY(choose_grid(recorder));
  Assembler assembler(recorder, grid);
  std::vector<uint32_t> order(recorder.cards.size());
  std::ranges::iota(order, 0U);
  std::ranges::sort(order, {}, [&](uint32_t place) {
    const Card& card = recorder.cards[place];
    return std::tie(card.node, card.index, card.id);
  });
  for (const uint32_t place : order) RATEIO_TRY(assembler.add_card(place));
  return std::move(assembler).finish();
}

}  // namespace rateio::plan::advise::sources
