#include "engine/weights.h"

#include <algorithm>
#include <bit>

#include "backend/memory.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "engine/cache/files.h"
#include "engine/load_estimate.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;
namespace onnx = backend::onnx;
using backend::Meter;

// Below this, copying the weights out costs more than it saves.
constexpr Bytes kLeastWorthMoving = mebibytes(1);

bool same_tensors(std::span<const TensorSpec> a, std::span<const TensorSpec> b) {
  return std::ranges::equal(a, b, [](const TensorSpec& x, const TensorSpec& y) {
    return x.name == y.name && x.type == y.type && x.shape == y.shape && x.any_shape == y.any_shape;
  });
}

ModelFiles files_of_graph(const fs::path& folder) {
  ModelFiles files{folder / onnx::kGraphFile};
  if (identify(folder / onnx::kWeightsFile)) files.weights.push_back(folder / onnx::kWeightsFile);
  return files;
}

Result<ModelSize> size_of(const ModelFiles& files) {
  const Bytes graph = RATEIO_TRY(identify(files.model)).size;
  return ModelSize{RATEIO_TRY(onnx::read_outline(files.model)), graph,
                   std::max(graph, RATEIO_TRY(identify(files)).size)};
}

Result<onnx::Image> read_image(const ModelFiles& files, Bytes most) {
  if (RATEIO_TRY(identify(files)).size > most) return fail(Code::kTooLarge, "it has grown");
  onnx::Image image{RATEIO_TRY(read_file(files.model, most))};
  for (const fs::path& file : files.weights) {
    image.weights[file.lexically_relative(files.model.parent_path())] =
        RATEIO_TRY(read_file(file, most));
  }
  return image;
}

}  // namespace

// One load. Each way that fails gives place to the next, unless it was stopped or out of memory.
class Weights::Loading {
 public:
  Weights& weights;
  const device::Device& device;
  const onnx::Target& target;
  const GraphCache& cache;
  const std::stop_token& stop;
  Bytes source_size;
  std::optional<Error> fatal;

  Result<> run(const Parked* parked) {
    const ModelIdentity identity = RATEIO_TRY(identify(weights.files_));
    weights.identity_ = identity.key;
    source_size = identity.size;
    if (parked != nullptr && parked->identity == identity.key && from_host(*parked)) return {};
    if (fatal) return std::unexpected(*fatal);

    const std::string digest = cache.is_on()
                                   ? RATEIO_TRY(find_digest(cache, weights.files_, identity, stop))
                                   : identity.key;
    weights.key_ = graph_key(digest, device, target.tuning);
    weights.record_ = read_record(cache, weights.key_).value_or(Record{});
    cache.touch(GraphCache::Note::kRecord, weights.key_);
    if (from_cache()) return {};
    if (fatal) return std::unexpected(*fatal);
    return from_file(RATEIO_TRY(size_of(weights.files_)));
  }

 private:
  // What the device's allocator and the clock saw of one session's making.
  struct Opened {
    Bytes held;
    Bytes peak;
    Duration took{};
  };

  bool from_host(const Parked& parked) {
    if (!open({.optimised = parked.optimised, .image = &parked.image})) return false;
    weights.key_ = parked.key;
    weights.record_ = parked.record;
    weights.origin_ = LoadedFrom::kHost;
    return true;
  }

  bool from_cache() {
    const std::optional<fs::path> folder = cache.find_graph(weights.key_, stop);
    if (!folder) return false;
    const ModelFiles files = files_of_graph(*folder);
    for (const fs::path& file : files.weights) read_ahead(file);
    const Result<Opened> opened = open({files.model, true});
    if (!opened || (!weights.record_.footprint.is_measured && !measure(files, *opened))) {
      weights.session_.reset();
      if (!fatal) cache.remove_graph(weights.key_);
      return false;
    }
    weights.origin_ = LoadedFrom::kCache;
    return true;
  }

  Result<> from_file(const ModelSize& size) {
    std::optional<Error> unsaved;
    const bool can_be_saved = !weights.record_.uncacheable && !onnx::is_compiled(target);
    if (auto draft = can_be_saved ? cache.draft(size.total) : std::nullopt) {
      const Result<> made = through_draft(*draft, size);
      if (made) {
        // Otherwise the graph may be of other content than its key says.
        RATEIO_TRY(check_unchanged());
        cache.publish(*std::move(draft), weights.key_, stop);
        if (!cache.has_graph(weights.key_)) expect_load_from_file(size, true);
        return {};
      }
      if (fatal) return std::unexpected(*fatal);
      weights.session_.reset();
      // A disk or a quota that filled meanwhile is no fault of the model's.
      if (cache.takes_more(*draft)) unsaved = made.error();
    }
    RATEIO_TRY(measure(weights.files_, RATEIO_TRY(open_uncached(size))));
    RATEIO_TRY(check_unchanged());
    expect_load_from_file(size, false);
    if (unsaved) {
      weights.record_.uncacheable = true;
      log::warning("{} will be optimised at every load, since its optimised graph is unusable: {}",
                   printable(weights.files_.model.string()), unsaved->message);
    }
    return {};
  }

  // The first session only writes the graph. The second is made as a reload's will be, so it shows
  // that the graph is sound, and what a reload takes.
  Result<> through_draft(const GraphCache::Draft& draft, const ModelSize& size) {
    const fs::path& folder = draft.folder();
    const bool moves = weights.files_.weights.empty() && size.outline.movable >= kLeastWorthMoving;
    const Signature signature = RATEIO_TRY(metered([&](const Meter&) -> Result<Signature> {
      const fs::path source =
          moves ? RATEIO_TRY(onnx::move_weights_out(weights.files_.model, folder, stop))
                : weights.files_.model;
      return onnx::Session::optimise(source, folder, target, stop);
    }));
    const ModelFiles files = files_of_graph(folder);
    const Opened opened = RATEIO_TRY(open({files.model, true}));
    const Signature& saved = weights.session_->signature();
    if (!same_tensors(saved.inputs, signature.inputs) ||
        !same_tensors(saved.outputs, signature.outputs)) {
      return fail(Code::kInternal, "its inputs or outputs are not the model's");
    }
    return measure(files, opened);
  }

  // The runtime would keep external weights mapped, and a copy over the user's file would then end
  // the process.
  Result<Opened> open_uncached(const ModelSize& size) {
    const fs::path& model = weights.files_.model;
    onnx::Image image;
    for (const std::string& name : size.outline.weight_files) {
      if (device.cuda_index) break;
      image.weights[name] = RATEIO_TRY(read_file(model.parent_path() / name, size.total));
    }
    return open({.file = model, .image = &image});
  }

  Result<Opened> open(const onnx::Source& source) {
    return metered([&](const Meter& meter) -> Result<Opened> {
      // A loader makes way for runs, so on cores only its own time says what a load costs.
      const auto clock = [&] { return device.cuda_index ? now() : Time(thread_cpu_time()); };
      const Time started = clock();
      weights.session_ = RATEIO_TRY(onnx::Session::load(source, target, stop));
      const backend::Memory& memory =
          device.cuda_index ? backend::card_memory(*device.cuda_index) : backend::host_memory();
      return Opened{meter.in_use(memory), meter.peak(memory), clock() - started};
    });
  }

  template <typename Work>
  std::invoke_result_t<Work, const Meter&> metered(Work work) {
    const Meter meter(Meter::Of::kLoad);
    auto result = work(meter);
    if (result) return result;
    if (stop.stop_requested()) {
      fatal = Error{Code::kCancelled, "its load was cancelled"};
    } else if (meter.ran_out()) {
      fatal = fail(Code::kUnavailable, "device {} ran out of memory while loading it",
                   quote(device.name))
                  .error();
    }
    return std::unexpected(fatal.value_or(result.error()));
  }

  // `files` are those that the session was made from.
  Result<> measure(const ModelFiles& files, const Opened& opened) {
    const ModelSize size = RATEIO_TRY(size_of(files));
    pool::Footprint& footprint = weights.record_.footprint;
    if (device.cuda_index) {
      footprint.weights = std::max(opened.held, Bytes{1});
      footprint.load_peak = std::max(opened.peak, footprint.weights);
      footprint.parked = size.total;
    } else {
      Bytes tensors = opened.held;
      // What the runtime parses from a model's own file it keeps on the heap, out of sight.
      bool all_seen = files.model != weights.files_.model;
      for (const fs::path& file : files.weights) {
        const std::optional<Bytes> mapped = mapped_size(file);
        tensors = tensors + mapped.value_or(Bytes{});
        all_seen = all_seen && mapped;
      }
      if (!all_seen) tensors = std::max(tensors, source_size);
      const Bytes overhead = session_overhead(size);
      footprint.weights = tensors + overhead;
      // While a tensor is packed it is there twice.
      const Bytes packing = std::min(largest_copied(size), opened.peak);
      footprint.load_peak =
          footprint.weights + overhead + packing + std::min(packing, Meter::kMostSpareInLoad);
    }
    footprint.reload_time = opened.took;
    footprint.is_measured = true;
    weights.changed_ = true;
    return {};
  }

  void expect_load_from_file(const ModelSize& size, bool drafts) {
    weights.least_load_peak_ =
        estimate_footprint(size, device.cuda_index.has_value(), drafts).load_peak;
  }

  Result<> check_unchanged() const {
    if (RATEIO_TRY(identify(weights.files_)).key == weights.identity_) return {};
    return fail(Code::kInvalid, "{} changed while it was read",
                printable(weights.files_.model.string()));
  }
};

Result<std::shared_ptr<Weights>> Weights::load(const ModelFiles& files,
                                               const device::Device& device,
                                               const onnx::Target& target, const GraphCache& cache,
                                               const Parked* parked, const std::stop_token& stop) {
  auto weights = std::make_shared<Weights>();
  weights->files_ = files;
  weights->has_own_stream_ = target.cuda_stream != nullptr;
  RATEIO_TRY(Loading{*weights, device, target, cache, stop}.run(parked));
  return weights;
}

pool::Footprint Weights::footprint() const {
  const std::scoped_lock lock(mutex_);
  pool::Footprint footprint = record_.footprint;
  footprint.load_peak = std::max(footprint.load_peak, least_load_peak_);
  return footprint;
}

void Weights::note_working(pool::Footprint::Working sample) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const auto order_of = [](const pool::Footprint::Working& working) {
    return std::pair(std::bit_width(working.rows), std::bit_width(working.row_size) / 2);
  };
  std::vector<pool::Footprint::Working>& samples = record_.footprint.working;
  const auto like = std::ranges::find(samples, order_of(sample), order_of);
  if (like == samples.end() && samples.size() < kMostWorkingSamples) {
    samples.push_back(sample);
    changed_ = true;
  } else if (like != samples.end() && sample.bytes > like->bytes) {
    *like = sample;
    changed_ = true;
  }
}

void Weights::remember(const GraphCache& cache) {
  std::unique_lock lock(mutex_);
  if (!std::exchange(changed_, false)) return;
  const Record record = record_;
  lock.unlock();
  write_record(cache, key_, record);
}

std::shared_ptr<const Parked> Weights::park(const GraphCache& cache) const {
  const std::optional<fs::path> folder = cache.find_graph(key_, {});
  Parked parked{.optimised = folder.has_value(), .key = key_, .identity = identity_};
  {
    const std::scoped_lock lock(mutex_);
    parked.record = record_;
  }
  // No more than the pool has set aside.
  const Bytes reserved = parked.record.footprint.parked;
  Result<onnx::Image> image = read_image(folder ? files_of_graph(*folder) : files_,
                                         reserved == Bytes{} ? Bytes{UINT64_MAX} : reserved);
  if (!image) return nullptr;
  parked.image = *std::move(image);
  return std::make_shared<Parked>(std::move(parked));
}

}  // namespace rateio::engine
