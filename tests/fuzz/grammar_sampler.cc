#include "grammar_sampler.h"

#include "base/check.h"
#include "language/schema/automaton.h"

namespace rateio::fuzz {
namespace {

void append_utf8(std::string& out, char32_t character) {
  const int more = int{character >= 0x80} + int{character >= 0x800} + int{character >= 0x10000};
  out += static_cast<char>((more > 0 ? 0xFF80U >> more : 0) | character >> 6 * more);
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | (character >> 6 * i & 0x3F));
}

}  // namespace

GrammarSampler::GrammarSampler(std::string_view grammar)
    : text_(language::schema::decode(grammar)) {
  for (; at_ < text_.size(); ++at_) {
    const size_t sign = text_.find(U" ::=", at_);
    const auto [rule, is_new] = rules_.try_emplace(text_.substr(at_, sign - at_));
    RATEIO_CHECK(sign != std::u32string::npos && is_new);
    for (at_ = sign + 4; text_.at(at_) != '\n';) read_part(rule->second);
  }
  find_ways_out();
}

char32_t GrammarSampler::read_character() {
  if (text_.at(at_++) != '\\') return text_[at_ - 1];
  const char32_t name = text_.at(at_++);
  const size_t kind = std::u32string_view(U"xuU").find(name);
  if (kind > 2) return name == 'n' ? U'\n' : name;
  std::string digits;
  while (digits.size() < size_t{2} << kind) digits += static_cast<char>(text_.at(at_++));
  return static_cast<char32_t>(std::stoul(digits, nullptr, 16));
}

void GrammarSampler::read_part(Rule& rule) {
  const char32_t first = text_[at_++];
  if (first == '|') {
    rule.choices.emplace_back();
  } else if (first == '"') {
    while (text_.at(at_) != '"') {
      const char32_t character = read_character();
      rule.choices.back().push_back({{}, {{character, character}}});
    }
    ++at_;
  } else if (first == '[') {
    auto& ranges = rule.choices.back().emplace_back().ranges;
    while (text_.at(at_) != ']') {
      const char32_t low = read_character();
      const bool is_range = text_.at(at_) == '-';
      at_ += is_range ? 1 : 0;
      ranges.emplace_back(low, is_range ? read_character() : low);
      RATEIO_CHECK(low <= ranges.back().second);
    }
    RATEIO_CHECK(!ranges.empty());
    ++at_;
  } else if (first != ' ') {
    const size_t end = text_.find_first_of(U" |\n", at_);
    rule.choices.back().push_back({text_.substr(at_ - 1, end - at_ + 1), {}});
    at_ = end;
  }
}

void GrammarSampler::find_ways_out() {
  // By the rule that each waits for: a choice's rule, its place, and how many it waits for.
  struct Waiting {
    Rule* rule;
    size_t choice;
    size_t count = 0;
  };
  std::deque<Waiting> all;
  std::map<const Rule*, std::vector<Waiting*>> waiting;
  std::vector<const Waiting*> ready;
  for (Rule& rule : rules_ | std::views::values) {
    for (size_t choice = 0; choice < rule.choices.size(); ++choice) {
      Waiting& own = all.emplace_back(&rule, choice);
      for (const Part& part : rule.choices[choice]) {
        if (part.rule.empty()) continue;
        waiting[&rules_.at(part.rule)].push_back(&own);
        ++own.count;
      }
      if (own.count == 0) ready.push_back(&own);
    }
  }
  for (size_t next = 0; next < ready.size(); ++next) {
    Rule& rule = *ready[next]->rule;
    if (rule.way_out) continue;
    rule.way_out = ready[next]->choice;
    for (Waiting* other : waiting[&rule]) {
      if (--other->count == 0) ready.push_back(other);
    }
  }
  for (const Rule& rule : rules_ | std::views::values) RATEIO_CHECK(rule.way_out.has_value());
}

std::optional<std::string> GrammarSampler::sample(std::minstd_rand& random) const {
  constexpr int kFreeSteps = 100;
  constexpr int kMostSteps = 2000;
  const Part root{U"root", {}};
  std::vector<const Part*> stack{&root};
  std::string text;
  for (int step = 0; !stack.empty(); ++step) {
    if (step == kMostSteps) return std::nullopt;
    const Part& part = *stack.back();
    stack.pop_back();
    if (part.rule.empty()) {
      const auto [low, high] = part.ranges[random() % part.ranges.size()];
      append_utf8(text, random() % 2 == 0 ? low : high);
      continue;
    }
    const Rule& rule = rules_.at(part.rule);
    const size_t choice = step < kFreeSteps ? random() % rule.choices.size() : *rule.way_out;
    for (const Part& next : rule.choices[choice] | std::views::reverse) stack.push_back(&next);
  }
  return text;
}

}  // namespace rateio::fuzz
