#include "compare/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "base/text.h"

namespace rateio::compare {
namespace {

class Judge {
 public:
  Judge(const Comparison& comparison, const Limits& limits)
      : comparison_(comparison),
        limits_(limits),
        a_(comparison.sides.front().profile),
        b_(comparison.sides.back().profile) {}

  Verdict judge() {
    for (const OutputDrift& output : comparison_.outputs) check(output);
    if (comparison_.tokens) check(*comparison_.tokens);
    check_figures();
    for (const auto& [flag, limit] : limits_) {
      if (!limit || applied_.contains(flag)) continue;
      const bool lacks_classes = flag == "--min-top1" && !comparison_.outputs.empty();
      verdict_.failures.push_back(
          {flag, fmt::format("{} was given, but nothing of its kind was measured{}", flag,
                             lacks_classes ? "; name an output with --classes" : "")});
    }
    note_inputs();
    note_sides();
    return std::move(verdict_);
  }

 private:
  void hold(std::string_view flag, std::string_view what, std::optional<double> value) {
    if (!value) return;
    applied_.insert(flag);
    const Threshold& threshold = *std::ranges::find(kThresholds, flag, &Threshold::flag);
    const std::optional<double> limit = limits_.contains(flag) ? limits_.at(flag) : threshold.usual;
    const bool is_floor = flag.starts_with("--min");
    if (!limit || (is_floor ? *value >= *limit : *value <= *limit)) return;
    // With enough digits to tell it from the limit.
    int digits = 4;
    while (digits < 17 && threshold.write(*value, digits) == threshold.write(*limit, digits)) {
      ++digits;
    }
    verdict_.failures.push_back(
        {flag, fmt::format("{} is {}, {} {} {}", what, threshold.write(*value, digits),
                           is_floor ? "under" : "over", flag, threshold.write(*limit))});
  }

  void check_finite(std::string_view what, const std::array<uint64_t, 2>& counts) {
    for (size_t side = 0; side < comparison_.sides.size(); ++side) {
      if (counts[side] == 0) continue;
      verdict_.failures.push_back({"finite", fmt::format("{} gave NaN or infinity for {} {}",
                                                         "AB"[side], counts[side], what)});
    }
  }

  void check(const OutputDrift& output) {
    const std::string of = " of output " + quote(output.name);
    check_finite("numbers" + of, output.not_finite);
    if (output.other_shapes > 0) {
      verdict_.failures.push_back(
          {"shape", fmt::format("the shape{} differs in {} of {} requests, first as {} and {}", of,
                                output.other_shapes, comparison_.workload.requests.size(),
                                to_string(output.shapes[0]), to_string(output.shapes[1]))});
    }
    if (!output.mean_cosine && !output.equal) {
      verdict_.notes.push_back(fmt::format("No element{} could be compared.", of));
    }
    hold("--min-cosine", "the mean cosine" + of, output.mean_cosine);
    hold("--min-worst-cosine", "the worst cosine" + of, output.worst_cosine);
    hold("--max-error", "the error" + of, output.error);
    hold("--max-difference", "the largest difference" + of, output.largest_difference);
    hold("--min-top1", "the top-1 agreement" + of, output.top1);
    hold("--min-equal", "the equal part" + of, output.equal);
  }

  void check(const TokenDrift& tokens) {
    check_finite("tokens", tokens.not_finite);
    if (a_.sample_tokens != b_.sample_tokens) {
      verdict_.failures.push_back(
          {"tokenizer",
           "A and B turn the same text into different tokens, though they have the "
           "same vocabulary"});
    }
    if (tokens.tokens == 0) return;
    hold("--max-perplexity-rise", "the rise in perplexity",
         tokens.perplexity[1] / tokens.perplexity[0] - 1);
    hold("--min-top1", "the top-1 agreement", tokens.top1);
    hold("--max-kl", "the mean KL divergence", tokens.mean_kl);
    if (!tokens.is_kl_exact) {
      verdict_.notes.push_back(fmt::format(
          "The KL divergence is a lower bound, since a recording keeps the likeliest {} tokens.",
          kKeptTokens));
    }
  }

  void check_figures() {
    const auto slowdown = [&](std::string_view what, const auto& a, const auto& b) {
      if (a && b && a->p50_ms > 0) hold("--max-slowdown", what, b->p50_ms / a->p50_ms - 1);
    };
    slowdown(comparison_.tokens ? "the slowdown of a prompt" : "the slowdown", a_.request,
             b_.request);
    slowdown("the slowdown of a token", a_.next_token, b_.next_token);
    if (memory_of(a_) == Bytes{}) return;
    hold("--max-memory-growth", "the growth in memory",
         static_cast<double>(memory_of(b_).count) / static_cast<double>(memory_of(a_).count) - 1);
  }

  void note_inputs() {
    const Workload& workload = comparison_.workload;
    if (!workload.is_generated) return;
    constexpr std::array kFlags{"--inputs", "--prompts", "--text"};
    verdict_.notes.push_back(
        fmt::format("Generated inputs prove less than real ones. Give your own with {}.",
                    kFlags[static_cast<size_t>(workload.kind)]));
    if (workload.kind != Kind::kTensors) return;
    std::string names;
    for (const std::string& name : constant_inputs(workload)) {
      names += (names.empty() ? "" : ", ") + quote(name);
    }
    if (names.empty()) return;
    verdict_.notes.push_back(fmt::format(
        "These inputs had one value throughout: {}. --value NAME=LOW..HIGH varies numbers.",
        names));
  }

  void note_sides() {
    for (size_t side = 0; side < comparison_.sides.size(); ++side) {
      const std::string& caveat = comparison_.sides[side].profile.caveat;
      if (!caveat.empty()) verdict_.notes.push_back(fmt::format("{} {}.", "AB"[side], caveat));
    }
    if (!a_.request || !b_.request) return;
    if (a_.device != b_.device || a_.threads != b_.threads) {
      verdict_.notes.emplace_back("A and B were timed on different devices, or numbers of cores.");
    } else if (std::ranges::any_of(comparison_.sides, &Comparison::Side::is_recorded)) {
      verdict_.notes.emplace_back(
          "A and B did not take turns, so their times compare only if the machine and its load "
          "were the same.");
    }
  }

  const Comparison& comparison_;
  const Limits& limits_;
  const Profile& a_;
  const Profile& b_;
  std::set<std::string_view> applied_;
  Verdict verdict_;
};

}  // namespace

std::string Threshold::write(double value, int digits) const {
  return fmt::format("{:.{}g}{}", is_percent ? 100 * value : value, digits, is_percent ? "%" : "");
}

Verdict judge(const Comparison& comparison, const Limits& limits) {
  return Judge(comparison, limits).judge();
}

}  // namespace rateio::compare
