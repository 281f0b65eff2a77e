#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "language/schema/scalars.h"

namespace rateio::language::schema {
namespace {

// Whole numbers stay within int64_t, so that every parser reads them exactly.
constexpr auto kLargest = static_cast<long double>(std::numeric_limits<int64_t>::max());
// Below this, a double holds every whole number.
constexpr long double kExact = 1e15;
constexpr size_t kMostDigitsBeforePoint = 15;
constexpr size_t kMostDigitsAfterPoint = 20;

struct Decimal {
  std::string whole;
  // With no zeros at its end.
  std::string fraction;
};

// The shortest digits that are read as `number`. Rounding keeps order, so whatever is written on
// the right side of them is also read on the right side.
Decimal digits_of(long double number) {
  if (std::trunc(number) == number) return {std::to_string(static_cast<int64_t>(number)), ""};
  std::array<char, 400> buffer{};
  char* end = std::to_chars(buffer.begin(), buffer.end(), static_cast<double>(number),
                            std::chars_format::fixed)
                  .ptr;
  char* point = std::find(buffer.begin(), end, '.');
  return {{buffer.begin(), point}, {point + 1, end}};
}

// The first number within a bound. `inwards` is 1 for a lower bound, and -1 for an upper one.
long double first_within(const Numbers::Bound& bound, int inwards) {
  if (!bound.is_exclusive) return bound.value;
  if (std::abs(bound.value) >= kExact) {
    return (inwards > 0 ? std::floor(bound.value) : std::ceil(bound.value)) + inwards;
  }
  return std::nextafter(static_cast<double>(bound.value), inwards * HUGE_VAL);
}

int order(char a, char b) { return int{a > b} - int{a < b}; }

// Writes the numbers between two that are not negative, with no exponent.
class Digits {
 public:
  Digits(long double low, long double high, uint64_t step, Grammar& grammar, Budget& budget)
      : low_(digits_of(low)),
        high_(digits_of(high)),
        step_(step),
        grammar_(grammar),
        budget_(budget) {}

  std::optional<Symbol> write() { return rest({}); }

 private:
  struct State {
    bool is_past_point = false;
    // On this side of the point.
    size_t digits = 0;
    // How they compare with as many digits of each bound.
    int to_low = 0;
    int to_high = 0;
    uint64_t remainder = 0;
    // No digit may follow a leading zero.
    bool is_zero = false;

    friend auto operator<=>(const State&, const State&) = default;
  };

  static char digit_at(const std::string& digits, size_t index) {
    return index < digits.size() ? digits[index] : '0';
  }

  State after(State state, char digit) const {
    const auto side = state.is_past_point ? &Decimal::fraction : &Decimal::whole;
    if (state.to_low == 0) state.to_low = order(digit, digit_at(low_.*side, state.digits));
    if (state.to_high == 0) state.to_high = order(digit, digit_at(high_.*side, state.digits));
    state.is_zero = !state.is_past_point && state.digits == 0 && digit == '0';
    ++state.digits;
    if (!state.is_past_point && state.digits > low_.whole.size()) state.to_low = 1;
    if (step_ != 0) {
      state.remainder = (state.remainder * 10 + static_cast<uint64_t>(digit - '0')) % step_;
    }
    return state;
  }

  State at_point(const State& state) const {
    return {true, 0, state.digits < low_.whole.size() ? -1 : state.to_low,
            state.digits < high_.whole.size() ? -1 : state.to_high, state.remainder};
  }

  bool may_end(const State& past_point) const {
    return past_point.remainder == 0 && past_point.to_high <= 0 &&
           (past_point.to_low > 0 ||
            (past_point.to_low == 0 && past_point.digits >= low_.fraction.size()));
  }

  std::vector<Sequence> next_digits(const State& state) {
    std::map<Symbol, CharSet> targets;
    for (char digit = '0'; digit <= '9'; ++digit) {
      const auto character = static_cast<char32_t>(digit);
      if (const std::optional<Symbol> next = rest(after(state, digit))) {
        targets[*next].push_back({character, character});
      }
    }
    std::vector<Sequence> alternatives;
    alternatives.reserve(targets.size());
    for (auto& [next, digits] : targets) {
      alternatives.push_back({grammar_.one_of(merged(std::move(digits))), next});
    }
    return alternatives;
  }

  // What may follow, if anything leads to a number.
  std::optional<Symbol> rest(const State& state) {
    if (state.is_past_point && (state.to_low < 0 || state.to_high > 0)) return std::nullopt;
    if (const auto found = known_.find(state); found != known_.end()) return found->second;
    budget_.note(32);
    if (budget_.is_spent()) return std::nullopt;

    std::vector<Sequence> alternatives;
    const size_t most = state.is_past_point ? kMostDigitsAfterPoint : high_.whole.size();
    if (state.digits < most && !state.is_zero) alternatives = next_digits(state);
    if (state.digits > 0) {
      if (may_end(state.is_past_point ? state : at_point(state))) alternatives.emplace_back();
      if (!state.is_past_point && step_ == 0 && state.digits <= kMostDigitsBeforePoint) {
        if (const std::optional<Symbol> fraction = rest(at_point(state))) {
          alternatives.push_back({grammar_.text("."), *fraction});
        }
      }
    }
    if (alternatives.empty()) return known_[state] = std::nullopt;
    return known_[state] = grammar_.choice(std::move(alternatives));
  }

  const Decimal low_;
  const Decimal high_;
  const uint64_t step_;
  Grammar& grammar_;
  Budget& budget_;
  std::map<State, std::optional<Symbol>> known_;
};

// From 1e-99 to 1e100, so that none overflows or becomes zero.
Symbol scientific(Grammar& grammar) {
  const Symbol digit = grammar.one_of({{'0', '9'}});
  const Symbol sign = grammar.choice({{grammar.one_of({{'+', '+'}, {'-', '-'}})}, {}});
  const Symbol exponent = grammar.sequence(
      {grammar.one_of({{'E', 'E'}, {'e', 'e'}}), sign, digit, grammar.choice({{digit}, {}})});
  Symbol fraction = exponent;
  for (size_t i = 1; i < kMostDigitsAfterPoint; ++i) {
    fraction = grammar.choice({{digit, fraction}, {exponent}});
  }
  return grammar.sequence({grammar.one_of({{'1', '9'}}),
                           grammar.choice({{grammar.text("."), digit, fraction}, {exponent}})});
}

std::optional<Symbol> write_magnitudes(long double low, long double high, uint64_t step,
                                       Grammar& grammar, Budget& budget) {
  if (low > high || low > kLargest) return std::nullopt;
  const std::optional<Symbol> plain =
      Digits(low, std::min(high, kLargest), step, grammar, budget).write();
  // Every digit may lead to another remainder, and some vocabularies have all triples of digits.
  constexpr size_t kWeightOfRemainders = 64;
  if (plain && step > 2) grammar.weigh(*plain, kWeightOfRemainders);
  if (!plain || step != 0 || low > 1e-100L || high < 1e101L) return plain;
  return grammar.overlap({{*plain}, {scientific(grammar)}});
}

}  // namespace

Result<Symbol> write_number(const Numbers& numbers, Grammar& grammar, Budget& budget) {
  if (numbers.step > kLargestStep) {
    return fail(Code::kInvalid, "its \"multipleOf\" comes to more than the limit of {}",
                kLargestStep);
  }
  const long double low = first_within(numbers.low, 1);
  const long double high = first_within(numbers.high, -1);
  std::vector<Sequence> signs;
  if (const auto positive =
          write_magnitudes(std::max(low, 0.0L), high, numbers.step, grammar, budget)) {
    signs.push_back({*positive});
  }
  // Never -0.
  const long double least = std::max<long double>(-high, std::numeric_limits<double>::min());
  if (const auto negative = write_magnitudes(least, -low, numbers.step, grammar, budget)) {
    signs.push_back({grammar.text("-"), *negative});
  }
  RATEIO_TRY(budget.spend(0));
  if (signs.empty() && low <= high && (numbers.step == 0 || low > kLargest || high < -kLargest)) {
    return fail(Code::kInvalid,
                R"(its "minimum" and "maximum" leave no number within 64 bits and {} decimals)",
                kMostDigitsAfterPoint);
  }
  return grammar.choice(std::move(signs));
}

}  // namespace rateio::language::schema
