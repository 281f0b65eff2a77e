#include "compare/drift.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace rateio::compare {
namespace {

// A masked token has minus infinity, which no sum survives.
constexpr double kLeastLogProb = -100;
// Below this, what a row's floats leave of 1 is rounding.
constexpr double kLeastRest = 1e-6;
// Enough for probabilities in 16 bits.
constexpr double kSumTolerance = 0.01;

void read_floats(const Tensor& tensor, size_t first, std::span<double> values) {
  visit_element(tensor.type, [&]<typename T>(T) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<double>(load_element<T>(tensor.data.view(), first + i));
    }
  });
}

// Of equals, the first.
size_t place_of_top(const auto& values) {
  return std::ranges::max_element(values) - values.begin();
}

double part(uint64_t some, uint64_t all) {
  return static_cast<double>(some) / static_cast<double>(all);
}

struct Distribution {
  std::span<const float> log_probs;
  // Empty where all are there.
  std::span<const int32_t> tokens;

  int64_t token_at(size_t place) const {
    return tokens.empty() ? static_cast<int64_t>(place) : tokens[place];
  }
  int64_t top() const { return token_at(place_of_top(log_probs)); }
  bool is_finite() const {
    return std::ranges::all_of(log_probs, [](float value) { return std::isfinite(value); });
  }
};

class Prediction {
 public:
  explicit Prediction(const Tensors& answer)
      : actual_(values_of<float>(answer[0])),
        log_probs_(values_of<float>(answer[1])),
        tokens_(answer.size() > 2 ? values_of<int32_t>(answer[2]) : std::vector<int32_t>()) {}

  size_t rows() const { return actual_.size(); }
  bool is_whole() const { return tokens_.empty(); }
  double actual(size_t row) const { return actual_[row]; }
  Distribution at(size_t row) const {
    const size_t width = log_probs_.size() / rows();
    return {std::span(log_probs_).subspan(row * width, width),
            is_whole() ? std::span(tokens_) : std::span(tokens_).subspan(row * width, width)};
  }

 private:
  std::vector<float> actual_;
  std::vector<float> log_probs_;
  std::vector<int32_t> tokens_;
};

double divergence(const Distribution& a, const Distribution& b) {
  double sum = 0;
  double rest_of_a = 1;
  double rest_of_b = 1;
  for (size_t i = 0, j = 0; i < a.log_probs.size() && j < b.log_probs.size();) {
    if (a.token_at(i) != b.token_at(j)) {
      ++(a.token_at(i) < b.token_at(j) ? i : j);
      continue;
    }
    const double of_a = a.log_probs[i++];
    const double of_b = b.log_probs[j++];
    sum += std::exp(of_a) * (of_a - of_b);
    rest_of_a -= std::exp(of_a);
    rest_of_b -= std::exp(of_b);
  }
  if (rest_of_a > kLeastRest) {
    sum += rest_of_a * std::log(rest_of_a / std::max(rest_of_b, kLeastRest));
  }
  return std::max(sum, 0.0);
}

}  // namespace

bool is_float(DataType type) {
  using enum DataType;
  return type == kFp16 || type == kBf16 || type == kFp32 || type == kFp64;
}

double OutputTally::Products::cosine() const {
  if (aa == 0 || bb == 0) return aa == bb ? 1 : 0;
  return std::clamp(static_cast<double>(ab / std::sqrt(aa * bb)), -1.0, 1.0);
}

OutputTally::OutputTally(std::string name, bool has_classes)
    : drift_{.name = std::move(name)}, has_classes_(has_classes) {
  for (const char* word : {"logit", "prob", "score", "softmax"}) {
    has_classes_ = has_classes_ || lower(drift_.name).contains(word);
  }
}

void OutputTally::add(const Tensor& a, const Tensor& b) {
  if (a.shape != b.shape) {
    if (drift_.other_shapes++ == 0) drift_.shapes = {a.shape, b.shape};
    return;
  }
  if (!is_float(a.type)) {
    add_exact(a, b);
    return;
  }
  const size_t count = a.data.size() / element_size(a.type);
  if (count == 0) return;
  const size_t width = a.shape.empty() ? 1 : a.shape.back();
  std::vector<double> of_a(width);
  std::vector<double> of_b(width);
  for (size_t first = 0; first < count; first += width) {
    read_floats(a, first, of_a);
    read_floats(b, first, of_b);
    add_vector(of_a, of_b);
  }
}

void OutputTally::add_vector(std::span<const double> a, std::span<const double> b) {
  Products products;
  long double squared_errors = 0;
  double largest = 0;
  const std::array before = drift_.not_finite;
  for (size_t i = 0; i < a.size(); ++i) {
    // That is how a model masks a class.
    if (a[i] == b[i] && a[i] == -std::numeric_limits<double>::infinity()) continue;
    drift_.not_finite[0] += std::isfinite(a[i]) ? 0 : 1;
    drift_.not_finite[1] += std::isfinite(b[i]) ? 0 : 1;
    const long double x = a[i];
    const long double y = b[i];
    products = {products.aa + x * x, products.bb + y * y, products.ab + x * y};
    squared_errors += (y - x) * (y - x);
    largest = std::max(largest, std::abs(b[i] - a[i]));
  }
  if (drift_.not_finite != before) return;
  squares_ += products.aa;
  squared_errors_ += squared_errors;
  drift_.largest_difference = std::max(drift_.largest_difference.value_or(0), largest);
  if (a.size() == 1) {
    const Products all = scalars_.value_or(Products{});
    scalars_ = {all.aa + products.aa, all.bb + products.bb, all.ab + products.ab};
    return;
  }
  ++vectors_;
  cosines_ += products.cosine();
  drift_.worst_cosine = std::min(drift_.worst_cosine.value_or(1), products.cosine());
  same_top_ += place_of_top(a) == place_of_top(b) ? 1 : 0;
  are_probabilities_ = are_probabilities_ && std::ranges::min(a) >= 0 &&
                       std::abs(std::reduce(a.begin(), a.end()) - 1) < kSumTolerance;
}

void OutputTally::add_exact(const Tensor& a, const Tensor& b) {
  const auto take = [size = element_size(a.type)](std::string_view& data) {
    if (size == 0) return take_string(data);
    return std::exchange(data, data.substr(size)).substr(0, size);
  };
  for (std::string_view of_a = a.data.view(), of_b = b.data.view(); !of_a.empty(); ++elements_) {
    equal_elements_ += take(of_a) == take(of_b) ? 1 : 0;
  }
}

OutputDrift OutputTally::drift() const {
  OutputDrift drift = drift_;
  if (elements_ > 0) drift.equal = part(equal_elements_, elements_);
  if (vectors_ == 0 && !scalars_) return drift;
  const double of_scalars = scalars_ ? scalars_->cosine() : 0;
  drift.mean_cosine = (cosines_ + of_scalars) / static_cast<double>(vectors_ + (scalars_ ? 1 : 0));
  if (scalars_) drift.worst_cosine = std::min(drift.worst_cosine.value_or(1), of_scalars);
  drift.error = squared_errors_ > 0 ? 1 : 0;
  if (squares_ > 0) drift.error = static_cast<double>(std::sqrt(squared_errors_ / squares_));
  if (vectors_ > 0 && (has_classes_ || are_probabilities_)) drift.top1 = part(same_top_, vectors_);
  return drift;
}

Tensors predict(std::span<const float> logits, std::span<const int32_t> next) {
  const size_t width = logits.size() / next.size();
  const Buffer log_probs = Buffer::allocate(logits.size_bytes());
  std::vector<float> actual;
  for (size_t row = 0; row < next.size(); ++row) {
    const std::span own = logits.subspan(row * width, width);
    const double top = own[place_of_top(own)];
    double sum = 0;
    for (const float logit : own) sum += std::exp(logit - top);
    // One NaN or positive infinity makes this NaN, and so the whole row.
    const double offset = top + std::log(sum);
    for (size_t i = 0; i < width; ++i) {
      const double value = own[i] - offset;
      store_element(log_probs.data(), row * width + i,
                    static_cast<float>(std::max(value, kLeastLogProb)));
    }
    actual.push_back(load_element<float>(log_probs.view(), row * width + next[row]));
  }
  const auto rows = static_cast<int64_t>(next.size());
  return {tensor_of<float>("actual", DataType::kFp32, {rows}, actual),
          {"log_probs", DataType::kFp32, {rows, static_cast<int64_t>(width)}, log_probs}};
}

Tensors condense(const Tensors& prediction) {
  const Prediction whole(prediction);
  std::vector<int32_t> order(prediction[1].shape[1]);
  const std::span kept = std::span(order).first(std::min(kKeptTokens, order.size()));
  std::vector<int32_t> tokens;
  std::vector<float> log_probs;
  for (size_t row = 0; row < whole.rows(); ++row) {
    const Distribution all = whole.at(row);
    std::ranges::iota(order, 0);
    if (all.is_finite()) {
      std::ranges::partial_sort(order, order.begin() + std::ssize(kept), {}, [&](int32_t token) {
        return std::pair(-all.log_probs[token], token);
      });
      std::ranges::sort(kept);
    }
    for (const int32_t token : kept) {
      tokens.push_back(token);
      log_probs.push_back(all.log_probs[token]);
    }
  }
  const Shape shape{prediction[1].shape[0], std::ssize(kept)};
  return {prediction[0], tensor_of<float>("log_probs", DataType::kFp32, shape, log_probs),
          tensor_of<int32_t>("tokens", DataType::kInt32, shape, tokens)};
}

void TokenTally::add(const Tensors& a, const Tensors& b) {
  const std::array sides{Prediction(a), Prediction(b)};
  drift_.is_kl_exact = sides[0].is_whole() && sides[1].is_whole();
  for (size_t row = 0; row < sides[0].rows(); ++row) {
    const std::array before = drift_.not_finite;
    for (size_t i = 0; i < sides.size(); ++i) {
      if (!std::isfinite(sides[i].actual(row)) || !sides[i].at(row).is_finite()) {
        ++drift_.not_finite[i];
      }
    }
    if (drift_.not_finite != before) continue;
    ++drift_.tokens;
    for (size_t i = 0; i < sides.size(); ++i) log_likelihood_[i] += sides[i].actual(row);
    same_top_ += sides[0].at(row).top() == sides[1].at(row).top() ? 1 : 0;
    const double kl = divergence(sides[0].at(row), sides[1].at(row));
    kl_ += kl;
    drift_.worst_kl = std::max(drift_.worst_kl, kl);
  }
}

TokenDrift TokenTally::drift() const {
  TokenDrift drift = drift_;
  if (drift.tokens == 0) return drift;
  const auto tokens = static_cast<double>(drift.tokens);
  drift.perplexity = {std::exp(-log_likelihood_[0] / tokens),
                      std::exp(-log_likelihood_[1] / tokens)};
  drift.top1 = part(same_top_, drift.tokens);
  drift.mean_kl = kl_ / tokens;
  return drift;
}

}  // namespace rateio::compare
