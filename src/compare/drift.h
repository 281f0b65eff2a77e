// How far B's answers are from A's. Sums only, so memory does not grow with the requests.
#pragma once

#include "compare/workload.h"

namespace rateio::compare {

bool is_float(DataType type);

// A measure is absent where it does not apply, or where nothing could be compared.
struct OutputDrift {
  std::string name;
  std::optional<double> mean_cosine;
  std::optional<double> worst_cosine;
  // |B - A| / |A|, over all of its numbers. Unlike a cosine, it sees a change of scale.
  std::optional<double> error;
  std::optional<double> largest_difference;
  std::optional<double> top1;
  // The part of its elements, where those are no floats.
  std::optional<double> equal;
  // NaN and infinities, in A and in B.
  std::array<uint64_t, 2> not_finite{};
  // Requests that the two answered in different shapes, and the first such pair.
  uint64_t other_shapes = 0;
  std::array<Shape, 2> shapes;
};

// One output, over all requests. A vector is a run along its last axis; where that has one number,
// those of all requests make one vector.
class OutputTally {
 public:
  // Top-1 is measured if it `has_classes`, if its name says so, or if A gives probabilities.
  OutputTally(std::string name, bool has_classes);

  // Requires one type, or two kinds of float.
  void add(const Tensor& a, const Tensor& b);
  OutputDrift drift() const;

 private:
  // Wide enough for the square of any double.
  struct Products {
    long double aa = 0;
    long double bb = 0;
    long double ab = 0;

    double cosine() const;
  };

  void add_vector(std::span<const double> a, std::span<const double> b);
  void add_exact(const Tensor& a, const Tensor& b);

  OutputDrift drift_;
  bool has_classes_;
  bool are_probabilities_ = true;
  uint64_t vectors_ = 0;
  uint64_t same_top_ = 0;
  double cosines_ = 0;
  std::optional<Products> scalars_;
  long double squares_ = 0;
  long double squared_errors_ = 0;
  uint64_t elements_ = 0;
  uint64_t equal_elements_ = 0;
};

// A language model's answer has a row for each token: the log-probability of the "actual" next
// token, and the "log_probs" of all. `logits` has the same rows, and `next` is within them.
Tensors predict(std::span<const float> logits, std::span<const int32_t> next);

inline constexpr size_t kKeptTokens = 256;

// Keeps only the likeliest in each row, and adds their "tokens", in rising order.
Tensors condense(const Tensors& prediction);

struct TokenDrift {
  uint64_t tokens = 0;
  // Of the rest, only these are set if no token could be compared.
  std::array<uint64_t, 2> not_finite{};
  std::array<double, 2> perplexity{};
  double top1 = 0;
  // KL(A || B), in nats.
  double mean_kl = 0;
  double worst_kl = 0;
  // Otherwise it is a lower bound: the tokens that a side did not keep count as one.
  bool is_kl_exact = true;
};

class TokenTally {
 public:
  // Requires predictions for the same tokens. Either may be condensed.
  void add(const Tensors& a, const Tensors& b);
  TokenDrift drift() const;

 private:
  TokenDrift drift_;
  std::array<double, 2> log_likelihood_{};
  uint64_t same_top_ = 0;
  double kl_ = 0;
};

}  // namespace rateio::compare
