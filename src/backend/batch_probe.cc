#include "backend/batch_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "backend/agreement.h"
#include "base/text.h"

namespace rateio::backend {
namespace {

// Nothing says which inputs a model accepts, so these are tried in turn: sizes that suit text and
// strided convolutions, and integers as varied as ids or as narrow as masks.
constexpr std::array<int64_t, 5> kDynamicSizes = {8, 32, 128, 224, 1};
constexpr int kLargestId = 99;
constexpr size_t kLargestInput = size_t{1} << 24;
constexpr int kMostOptionalInputs = 4;

// Rows differ in range, which is what shows a scale or a mean that is taken over the whole batch.
struct Range {
  double low;
  double high;
  // In a padded row, the part that is not padding.
  double filled;
};
constexpr std::array<Range, 4> kRanges = {
    {{0, 1, 0.5}, {0.5, 8, 1}, {-4, 0.5, 0.25}, {0, 0.1, 0.75}}};

class RowMaker {
 public:
  RowMaker(int64_t dynamic_size, int largest_integer, bool padded)
      : dynamic_size_(dynamic_size), largest_integer_(largest_integer), padded_(padded) {}

  Result<Tensors> make(const Signature& signature, Range range) {
    Tensors row;
    for (const TensorSpec& spec : signature.inputs) {
      Shape shape = spec.shape;
      std::ranges::replace(shape, kDynamic, dynamic_size_);
      shape.front() = 1;
      const size_t count = RATEIO_TRY(count_elements(shape));
      if (count > kLargestInput)
        return fail(Code::kTooLarge, "input {} is too large", quote(spec.name));
      row.push_back({spec.name, spec.type, shape, fill(spec.type, count, range)});
    }
    return row;
  }

 private:
  Buffer fill(DataType type, size_t count, Range range) {
    if (type == DataType::kBytes) {
      std::string bytes;
      for (size_t i = 0; i < count; ++i) {
        // Numbers are text too, and suit a model that casts. Word counts vary, for one that splits.
        std::string text = std::to_string(integer(range));
        if (largest_integer_ > 1 && range.high > 1) text += " and other Words";
        append_string(bytes, text);
      }
      return Buffer::adopt(std::move(bytes));
    }
    Buffer buffer = Buffer::allocate(count * element_size(type));
    const double filled = static_cast<double>(count) * (padded_ ? range.filled : 1);
    visit_element(type, [&]<typename T>(T zero) {
      for (size_t i = 0; i < count; ++i)
        store_element(buffer.data(), i, static_cast<double>(i) < filled ? element<T>(range) : zero);
    });
    return buffer;
  }

  template <typename T>
  T element(Range range) {
    if constexpr (std::is_same_v<T, bool>) {
      return random_() % 2 == 0;
    } else if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(integer(range));
    } else {
      return static_cast<T>(std::uniform_real_distribution(range.low, range.high)(random_));
    }
  }

  int integer(Range range) {
    if (largest_integer_ == 1) return static_cast<int>(random_() % 2);
    // Never 0, which a model may divide by.
    const int high = std::min(largest_integer_, 2 + static_cast<int>(12 * range.high));
    return std::uniform_int_distribution(1, high)(random_);
  }

  int64_t dynamic_size_;
  int largest_integer_;
  // Rows end in different numbers of zeros, as tokenised text does.
  bool padded_;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): one model, one verdict
};

struct Sample {
  Tensors inputs;
  Tensors alone;
};

// Fails unless the model accepts two rows or more.
Result<std::vector<Sample>> run_alone(const Signature& signature, const RunModel& run,
                                      RowMaker maker) {
  std::vector<Sample> samples;
  for (const Range range : kRanges) {
    Tensors inputs = RATEIO_TRY(maker.make(signature, range));
    Result<Tensors> outputs = run(inputs);
    if (outputs) {
      samples.push_back({std::move(inputs), std::move(*outputs)});
    } else if (samples.empty() || (samples.size() == 1 && range.high == kRanges.back().high)) {
      return std::unexpected(outputs.error());
    }
  }
  return samples;
}

std::optional<std::string> compare(std::span<const Sample> samples, const RunModel& run,
                                   double tolerance) {
  std::vector<const Tensors*> members;
  for (const Sample& sample : samples) members.push_back(&sample.inputs);
  const auto answers = run_batch(members, run);
  if (!answers) return "it fails on a batch: " + answers.error().message;
  for (size_t row = 0; row < samples.size(); ++row) {
    for (size_t i = 0; i < samples[row].alone.size(); ++i) {
      if (agree(samples[row].alone[i], (*answers)[row][i], tolerance)) continue;
      return fmt::format(
          "a row's output {} depends on its batch-mates: it differs from the same row's alone",
          quote(samples[row].alone[i].name));
    }
  }
  return std::nullopt;
}

std::optional<std::string> probe_rows(const Signature& signature, const RunModel& run,
                                      double tolerance) {
  std::optional<std::string> first_failure;
  for (const int64_t size : kDynamicSizes) {
    bool accepted = false;
    for (const RowMaker& maker :
         {RowMaker(size, kLargestId, false), RowMaker(size, kLargestId, true),
          RowMaker(size, 1, true), RowMaker(size, 1, false)}) {
      const auto samples = run_alone(signature, run, maker);
      if (!samples) {
        if (!first_failure) first_failure = samples.error().message;
        continue;
      }
      if (auto reason = compare(*samples, run, tolerance)) return reason;
      if (std::exchange(accepted, true)) continue;
      // A second batch size, so that a dimension which equals the first by chance is found out.
      if (auto reason = compare(std::span(*samples).last(2), run, tolerance)) return reason;
    }
    if (accepted) return std::nullopt;
  }
  return "it rejects generated inputs, so its rows cannot be shown to be independent: " +
         *first_failure;
}

}  // namespace

std::optional<std::string> why_no_batch_axis(const Signature& signature) {
  if (signature.inputs.empty()) return "it has no inputs";
  for (const auto* specs : {&signature.inputs, &signature.outputs}) {
    for (const TensorSpec& spec : *specs) {
      // Running will show whether an output of undeclared shape has a row for each row.
      if (spec.any_shape && specs == &signature.outputs) continue;
      if (spec.shape.empty() || spec.shape.front() != kDynamic) {
        return fmt::format("{} {} has no batch axis (its shape is {})",
                           specs == &signature.inputs ? "input" : "output", quote(spec.name),
                           spec.any_shape ? "not declared" : to_string(spec.shape));
      }
    }
  }
  return std::nullopt;
}

std::optional<std::string> why_rows_are_not_independent(const Signature& signature,
                                                        const RunModel& run, double tolerance) {
  const auto optional = std::ranges::count(signature.inputs, true, &TensorSpec::is_optional);
  if (optional > kMostOptionalInputs) {
    return fmt::format("it has more than {} optional inputs, too many to check each choice of them",
                       kMostOptionalInputs);
  }
  for (uint32_t left_out = 0; left_out < 1U << optional; ++left_out) {
    Signature chosen = signature;
    uint32_t bit = 0;
    std::erase_if(chosen.inputs, [&](const TensorSpec& spec) {
      return spec.is_optional && (left_out >> bit++ & 1U) != 0;
    });
    // A request with no inputs has no rows, and runs alone.
    if (chosen.inputs.empty()) continue;
    if (auto reason = probe_rows(chosen, run, tolerance)) return reason;
  }
  return std::nullopt;
}

}  // namespace rateio::backend
