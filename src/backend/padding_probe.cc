#include "backend/padding_probe.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <random>

#include "backend/agreement.h"
#include "base/text.h"

namespace rateio::backend {
namespace {

// Tried in turn until the model takes two of one set: tokens, frames, then samples of sound. Odd
// and even lengths show what a stride does at the edge.
using Lengths = std::array<int64_t, 4>;
constexpr std::array<Lengths, 4> kLengths = {
    {{13, 1, 8, 5}, {64, 31, 32, 45}, {1024, 399, 640, 401}, {16'000, 4001, 8000, 6400}}};
// For axes that vary and are not padded.
constexpr std::array<int64_t, 3> kOtherSizes = {8, 32, 224};
// Rows take turns. One of a single sign shows padding that wins a maximum or a minimum.
constexpr std::array<double, 3> kLowestFloats = {-2.5, -1, 0.5};
constexpr int kLargestPaddedId = 99;
constexpr size_t kLargestPaddedInput = size_t{1} << 24;

bool is_integer(DataType type) {
  return type != DataType::kBytes &&
         visit_element(type, []<typename T>(T) { return std::is_integral_v<T>; });
}

void append_number(std::string& data, DataType type, double number) {
  if (type == DataType::kBytes) {
    // Numbers are text too, and suit a model that casts.
    append_string(data, std::to_string(static_cast<int>(number)));
    return;
  }
  visit_element(type, [&]<typename T>(T) {
    data.resize(data.size() + sizeof(T));
    store_element(&data[data.size() - sizeof(T)], 0, static_cast<T>(number));
  });
}

// What the made-up rows of one trial are like.
struct Recipe {
  int64_t other_size;
  // By input: its integers are as varied as ids, rather than 0 or 1.
  std::vector<bool> wide;
  // Masks hide some positions, as they do when a client has padded.
  bool holes = false;
};

class Probe {
 public:
  Probe(const Signature& signature, const Padding& padding, const RunModel& run, double tolerance)
      : specs_(signature.inputs), padding_(padding), run_(run), tolerance_(tolerance) {}

  std::optional<std::string> why_unsafe() {
    const std::optional<std::string> unlisted = input_that_varies_unpadded();
    std::optional<std::string> reason = try_lengths(unlisted ? kOtherSizes.size() : 1);
    if (!reason || !unlisted) return reason;
    return fmt::format("should pad.inputs list {}? As it is, {}", quote(*unlisted), *reason);
  }

 private:
  struct Sample {
    int64_t length;
    Tensors inputs;
    Tensors alone;
  };

  std::optional<std::string> try_lengths(size_t other_sizes) {
    for (const Lengths& lengths : kLengths) {
      for (const int64_t other : std::span(kOtherSizes).first(other_sizes)) {
        Recipe recipe{other, std::vector<bool>(specs_.size())};
        const std::vector<Sample> samples = run_alone(recipe, lengths);
        if (samples.size() < 2) continue;
        if (auto reason = compare(samples)) return reason;
        widen(recipe, samples.front().length);
        if (auto reason = compare(run_alone(recipe, lengths))) return reason;
        recipe.holes = true;
        return compare(run_alone(recipe, lengths));
      }
    }
    return "it rejects generated inputs of different lengths: " + first_failure_.value_or("");
  }

  std::optional<std::string> input_that_varies_unpadded() const {
    for (size_t i = 0; i < specs_.size(); ++i) {
      const Shape shape = with_length(specs_[i].shape, padding_.inputs[i].axes, 1);
      if (std::ranges::contains(std::span(shape).subspan(1), kDynamic)) return specs_[i].name;
    }
    return std::nullopt;
  }

  // Token ids can be varied and token types cannot, and only running tells them apart.
  void widen(Recipe& recipe, int64_t length) {
    for (size_t i = 0; i < specs_.size(); ++i) {
      if (!is_integer(specs_[i].type) || padding_.inputs[i].is_mask) continue;
      recipe.wide[i] = true;
      recipe.wide[i] = sample(recipe, length).has_value();
    }
  }

  std::vector<Sample> run_alone(const Recipe& recipe, const Lengths& lengths) {
    std::vector<Sample> samples;
    for (const int64_t length : lengths) {
      if (Result<Sample> made = sample(recipe, length)) {
        samples.push_back(*std::move(made));
      } else if (!first_failure_) {
        first_failure_ = made.error().message;
      }
    }
    return samples;
  }

  Result<Sample> sample(const Recipe& recipe, int64_t length) {
    Sample made{length};
    ++rows_made_;
    for (size_t i = 0; i < specs_.size(); ++i) {
      made.inputs.push_back(RATEIO_TRY(make_input(i, recipe, length)));
    }
    made.alone = RATEIO_TRY(run_(made.inputs));
    return made;
  }

  Result<Tensor> make_input(size_t index, const Recipe& recipe, int64_t length) {
    const TensorSpec& spec = specs_[index];
    const Padding::Rule& rule = padding_.inputs[index];
    Shape shape = with_length(spec.shape, rule.axes, length);
    shape.front() = 1;
    std::ranges::replace(shape, kDynamic, recipe.other_size);
    const size_t count = RATEIO_TRY(count_elements(shape));
    if (count > kLargestPaddedInput) {
      return fail(Code::kTooLarge, "input {} is too large", quote(spec.name));
    }
    const bool is_length = rule.axes.empty() && count == 1 && lower(spec.name).contains("len") &&
                           (spec.type == DataType::kInt32 || spec.type == DataType::kInt64);
    // A mask that is padded with 0 marks what is real with 1, and any other marks it with 0.
    const double real = rule.fill.find_first_not_of('\0') == std::string::npos ? 1 : 0;
    std::string data;
    for (size_t i = 0; i < count; ++i) {
      if (is_length) {
        append_number(data, spec.type, static_cast<double>(length));
      } else if (!rule.is_mask) {
        append_number(data, spec.type, draw(spec.type, recipe.wide[index], i == 0));
      } else if (recipe.holes && i + 1 == count && count > 1) {
        data += rule.fill;
      } else {
        append_number(data, spec.type, real);
      }
    }
    return Tensor{spec.name, spec.type, shape, Buffer::adopt(std::move(data))};
  }

  double draw(DataType type, bool wide, bool first) {
    if (wide || type == DataType::kBytes) {
      return std::uniform_int_distribution(1, kLargestPaddedId)(random_);
    }
    // It may be a mask under another name, which must not hide the whole row.
    if (is_integer(type)) return first ? 1 : static_cast<double>(random_() % 2);
    const double low = kLowestFloats[rows_made_ % kLowestFloats.size()];
    return std::uniform_real_distribution(low, low + 2)(random_);
  }

  std::optional<std::string> compare(std::span<const Sample> samples) const {
    if (samples.size() < 2) return std::nullopt;
    std::vector<const Tensors*> members;
    for (const Sample& sample : samples) members.push_back(&sample.inputs);
    const auto answers = run_batch(members, run_, &padding_);
    if (!answers) return "it fails on a padded batch: " + answers.error().message;
    for (size_t row = 0; row < samples.size(); ++row) {
      for (size_t i = 0; i < samples[row].alone.size(); ++i) {
        const Tensor& alone = samples[row].alone[i];
        const Tensor& padded = (*answers)[row][i];
        if (alone.shape != padded.shape) {
          return fmt::format(
              "output {} is {} alone but {} when padded; list it under pad.trim, "
              "with each axis that grows",
              quote(alone.name), to_string(alone.shape), to_string(padded.shape));
        }
        if (agree(alone, padded, tolerance_)) continue;
        return fmt::format(
            "padding changes output {}: the model does not ignore the values under "
            "pad.inputs on the {} side",
            quote(alone.name), padding_.left ? "left" : "right");
      }
    }
    return std::nullopt;
  }

  const std::vector<TensorSpec>& specs_;
  const Padding& padding_;
  const RunModel& run_;
  double tolerance_;
  std::optional<std::string> first_failure_;
  size_t rows_made_ = 0;
  std::mt19937 random_{1};  // NOLINT(bugprone-random-generator-seed): one model, one verdict
};

}  // namespace

std::optional<std::string> why_padding_is_unsafe(const Signature& signature, const Padding& padding,
                                                 const RunModel& run, double tolerance) {
  return Probe(signature, padding, run, tolerance).why_unsafe();
}

}  // namespace rateio::backend
