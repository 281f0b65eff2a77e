#include "engine/sandbox/vetting.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "config/triton_config.h"
#include "engine/padding_plan.h"
#include "engine/sandbox/terms.h"
#include "engine/text/head.h"

namespace rateio::engine::sandbox {
namespace {

constexpr size_t kLongestText = 2000;
constexpr size_t kMostTensors = 16'384;
constexpr size_t kLongestTensorName = 4096;
constexpr size_t kMostMeasurements = 64;
// One token's text, and what was held back for a stop string, with room to spare.
constexpr size_t kLongestPiece = size_t{64} << 10;
constexpr size_t kLongestEmbedding = size_t{64} << 10;
// Beyond any device, and far from overflowing a sum.
constexpr Bytes kMostWorkingMemory{uint64_t{1} << 46};

std::unexpected<Error> wrong(std::string_view what) { return fail(Code::kInternal, "{}", what); }

void tame(Error& error) {
  // The others would tell the client something about its key, its quota or the device's load.
  constexpr std::array kAllowed{Code::kInvalid,     Code::kNotFound,    Code::kTooLarge,
                                Code::kUnsupported, Code::kUnavailable, Code::kCancelled};
  error = {std::ranges::contains(kAllowed, error.code) ? error.code : Code::kInternal,
           tamed(error.message)};
}

bool is_sound(const TensorSpec& spec) {
  return !spec.name.empty() && spec.name.size() <= kLongestTensorName &&
         spec.type >= DataType::kBool && spec.type <= DataType::kBf16 &&
         spec.shape.size() <= kMaxRank && (!spec.any_shape || spec.shape.empty()) &&
         std::ranges::all_of(spec.shape, [](int64_t size) { return size >= kDynamic; });
}

Result<> vet(ServedModel& served, const config::Model& settings) {
  served.instances.reset();
  served.ragged_inputs.clear();
  for (const auto* specs : {&served.signature.inputs, &served.signature.outputs}) {
    if (specs->size() > kMostTensors || !std::ranges::all_of(*specs, is_sound)) {
      return wrong("a signature that no model has");
    }
  }
  if (served.max_batch == 0) return wrong("a batch size of 0");
  served.max_batch = std::min(served.max_batch, settings.max_batch.value_or(config::kLargestBatch));
  for (auto* reason : {&served.unbatched_because, &served.unpadded_because}) {
    if (*reason) *reason = tamed(**reason);
  }
  if (settings.is_part && settings.encoder) {
    if (!text::is_fitted(served)) return wrong("an encoder that takes no text");
    if (served.padding) served.padding = text::padding_for(served.signature);
    return {};
  }
  served.recipe.reset();
  if (!served.padding) return {};
  // The server applies these rules to requests, so it works them out for itself.
  if (!settings.padding) return wrong("padding that nobody asked for");
  Result<backend::Padding> padding = plan_padding(*settings.padding, served.signature);
  if (!padding) return wrong("padding that does not fit the model");
  served.padding = *std::move(padding);
  return {};
}

void clamp(pool::Footprint& footprint, Bytes most) {
  footprint.weights = std::min(footprint.weights, most);
  footprint.parked = std::min(footprint.parked, most);
  footprint.load_peak = std::min(footprint.load_peak, Bytes{kLoadGrowth * most.count});
  footprint.reload_time = std::clamp<Duration>(footprint.reload_time, {}, std::chrono::hours(1));
  footprint.working.resize(std::min(footprint.working.size(), kMostMeasurements));
  for (pool::Footprint::Working& working : footprint.working) {
    working = {std::max(working.rows, 1U), std::clamp<uint64_t>(working.row_size, 1, kMaxElements),
               std::min(working.bytes, kMostWorkingMemory)};
  }
}

// Requires clamp().
void hold_to(pool::Footprint& footprint, const std::optional<backend::llama::Layout>& layout,
             Bytes most) {
  const std::vector<pool::Footprint::Wing> claimed = std::exchange(footprint.wings, {});
  if (!layout) {
    footprint.cache = {};
    return;
  }
  Bytes cache = layout->host.cache;
  for (const backend::llama::Layout::Part& part : layout->parts) {
    cache = cache + part.cache;
    if (&part == &layout->parts.front()) continue;
    const auto wing = std::ranges::find(claimed, part.device, &pool::Footprint::Wing::device);
    footprint.wings.push_back(
        {part.device, wing == claimed.end() ? part.total() : std::min(wing->bytes, most)});
  }
  footprint.cache = std::min({footprint.cache, footprint.weights, cache});
}

Result<> hold_to(ServedModel& served, const std::optional<backend::llama::Layout>& layout) {
  if (served.language.has_value() != layout.has_value()) return wrong("another kind of model");
  if (!layout) return {};
  if (!served.signature.inputs.empty() || !served.signature.outputs.empty()) {
    return wrong("a language model with tensors");
  }
  using language::Traits;
  Traits& traits = *served.language;
  for (const auto field : {&Traits::context, &Traits::cells, &Traits::sequences, &Traits::chunk,
                           &Traits::attention_tokens}) {
    traits.*field = std::max(1U, std::min(traits.*field, layout->traits.*field));
  }
  traits.context = std::min(traits.context, traits.cells);
  // Quotas are charged by it.
  traits.cell_size = layout->traits.cell_size;
  return {};
}

// Returns whether the run succeeded.
bool vet_outcome(RunReport& report) {
  report.working_memory = std::min(report.working_memory, kMostWorkingMemory);
  // The other mishaps are for the server to declare.
  if (report.outputs || report.mishap != RunReport::Mishap::kOutOfMemory) {
    report.mishap = RunReport::Mishap::kNone;
  }
  if (report.outputs) return true;
  tame(report.outputs.error());
  report.opened = {};
  report.progress.clear();
  return false;
}

Result<> vet(const language::Opened& opened, const Due& due) {
  if (opened.prompts.size() != due.prompts) return wrong("the wrong number of prompts");
  const language::Traits& traits = due.traits;
  const uint32_t longest =
      traits.is_encoder ? std::min(traits.context, traits.chunk) : traits.context;
  size_t total = 0;
  for (const std::vector<language::Token>& prompt : opened.prompts) {
    total += prompt.size();
    if (prompt.empty() || prompt.size() > longest || total > language::kMostPromptTokens) {
      return wrong("a prompt that is empty or too long");
    }
    if (std::ranges::min(prompt) < 0) return wrong("a token that no model has");
  }
  return {};
}

Result<> vet(const language::Progress& progress, const Due::Feed& feed, uint32_t context) {
  using language::Finish;
  const language::Piece& piece = progress.piece;
  if (piece.index != feed.sequence.index) return wrong("a piece of another sequence");
  if (piece.finish < Finish::kNotYet || piece.finish > Finish::kLength) {
    return wrong("an unknown reason to finish");
  }
  const uint32_t length = std::min(feed.length + (progress.has_gained ? 1 : 0), context);
  if (progress.fed > feed.tokens || progress.cached > feed.length || progress.pending > length) {
    return wrong("more tokens than a sequence has");
  }
  if (progress.pending == 0 && piece.finish == Finish::kNotYet) {
    return wrong("a sequence that neither ends nor goes on");
  }
  if (progress.has_gained && feed.tokens_left == 0) return wrong("more tokens than were asked for");
  if (piece.text.size() > kLongestPiece || !is_utf8(piece.text)) {
    return wrong("text that is too long or not UTF-8");
  }
  const bool has_embedding = feed.embeds && piece.finish != Finish::kNotYet;
  if (piece.embedding.empty() == has_embedding || piece.embedding.size() > kLongestEmbedding ||
      (feed.embeds && !piece.text.empty())) {
    return wrong("another kind of output than was asked for");
  }
  return {};
}

bool is_finite(const language::Progress& progress) {
  return std::ranges::all_of(progress.piece.embedding, [](float x) { return std::isfinite(x); });
}

}  // namespace

std::string tamed(std::string_view text) {
  if (text.empty()) return "(no message)";
  return printable(text.substr(0, kLongestText)) + (text.size() > kLongestText ? "..." : "");
}

Result<> vet(LoadReport& report, const LoadOrder& order, Bytes most) {
  if (report.from < LoadedFrom::kFile || report.from > LoadedFrom::kSharedWeights) {
    return wrong("a load from nowhere");
  }
  clamp(report.footprint, most);
  hold_to(report.footprint, order.layout, most);
  if (report.served) {
    report.out_of_memory = false;
    RATEIO_TRY(hold_to(*report.served, order.layout));
    return vet(*report.served, order.settings);
  }
  tame(report.served.error());
  return {};
}

Result<> vet(RunReport& report, std::span<const TensorSpec> outputs, size_t members) {
  if (!vet_outcome(report)) return {};
  if (!report.opened.prompts.empty() || !report.progress.empty()) {
    return wrong("tokens from a model that has none");
  }
  if (report.outputs->size() != members) return wrong("the wrong number of answers for a run");
  const auto matches = [](const Tensor& tensor, const TensorSpec& spec) {
    return tensor.name == spec.name && tensor.type == spec.type;
  };
  for (const backend::Tensors& member : *report.outputs) {
    if (!std::ranges::equal(member, outputs, matches)) return wrong("outputs that its model lacks");
    for (const Tensor& tensor : member) {
      // A model can give these by itself, so it is the run that fails and not the worker.
      if (!make_tensor({}, tensor.type, tensor.shape, tensor.data)) {
        report.outputs =
            fail(Code::kInternal, "the data of output {} does not fit its shape and type",
                 quote(tensor.name));
        return {};
      }
    }
  }
  return {};
}

Result<> vet(RunReport& report, const Due& due) {
  if (!vet_outcome(report)) return {};
  if (!report.outputs->empty()) return wrong("tensors from a language model");
  RATEIO_TRY(vet(report.opened, due));
  if (report.progress.size() != due.feeds.size()) {
    return wrong("the wrong number of answers for a run");
  }
  for (size_t i = 0; i < due.feeds.size(); ++i) {
    RATEIO_TRY(vet(report.progress[i], due.feeds[i], due.traits.context));
  }
  // A model can give these by itself, so it is the run that fails and not the worker.
  if (!std::ranges::all_of(report.progress, is_finite)) {
    report.outputs =
        fail(Code::kInternal, "an embedding holds a value that is not a finite number");
    report.progress.clear();
  }
  return {};
}

}  // namespace rateio::engine::sandbox
