#include "language/schema/automaton.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

namespace rateio::language::schema {
namespace {

constexpr size_t kMostCountingStates = 2048;

// Numbers pairs in the order in which they are met.
class Pairs {
 public:
  using Pair = std::pair<uint32_t, uint32_t>;

  uint32_t number(Pair pair) {
    const auto [found, is_new] = numbers_.try_emplace(pair, static_cast<uint32_t>(pairs_.size()));
    if (is_new) pairs_.push_back(pair);
    return found->second;
  }
  size_t size() const { return pairs_.size(); }
  Pair operator[](size_t number) const { return pairs_[number]; }

 private:
  std::map<Pair, uint32_t> numbers_;
  std::vector<Pair> pairs_;
};

// Sends every character that has no edge to `to`.
void fill_gaps(Automaton::State& state, uint32_t to) {
  CharSet taken;
  for (const Automaton::Edge& edge : state.edges) taken.push_back(edge.on);
  for (const CharRange gap : complement(merged(std::move(taken)))) state.edges.push_back({gap, to});
  std::ranges::sort(state.edges, {}, &Automaton::Edge::on);
}

// About how many of a text's 32 common characters these are. A large alphabet counts as half.
size_t commonness(CharRange range) {
  const auto within = [&](char32_t first, char32_t last) -> size_t {
    first = std::max(first, range.first);
    last = std::min(last, range.last);
    return first <= last ? last - first + 1 : 0;
  };
  return within('a', 'z') + 4 * within(' ', ' ') + within('A', 'Z') / 4 + within('0', '9') / 4 +
         std::min<size_t>(within(0x80, kLastCharacter), 16);
}

}  // namespace

CharSet merged(CharSet ranges) {
  std::ranges::sort(ranges);
  CharSet set;
  for (const CharRange range : ranges) {
    if (!set.empty() && range.first <= set.back().last + 1) {
      set.back().last = std::max(set.back().last, range.last);
    } else {
      set.push_back(range);
    }
  }
  return set;
}

CharSet complement(const CharSet& set) {
  CharSet rest;
  char32_t next = 0;
  for (const CharRange range : set) {
    if (range.first > next) rest.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) rest.push_back({next, kLastCharacter});
  return rest;
}

CharSet common(const CharSet& a, const CharSet& b) {
  CharSet outside = complement(a);
  for (const CharRange range : complement(b)) outside.push_back(range);
  return complement(merged(std::move(outside)));
}

bool has(const CharSet& set, char32_t character) {
  const auto found = std::ranges::lower_bound(set, character, {}, &CharRange::last);
  return found != set.end() && found->first <= character;
}

std::u32string decode(std::string_view text) {
  std::u32string characters;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const int ones = std::countl_one(byte);
    const char32_t bits = byte & (0x7FU >> ones);
    if (ones == 1 && !characters.empty()) {
      characters.back() = characters.back() << 6 | bits;
    } else {
      characters += bits;
    }
  }
  return characters;
}

bool Automaton::matches(std::u32string_view text) const {
  const State* state = states.data();
  for (const char32_t character : text) {
    const auto edge = std::ranges::lower_bound(state->edges, character, {},
                                               [](const Edge& each) { return each.on.last; });
    if (edge == state->edges.end() || edge->on.first > character) return false;
    state = &states[edge->to];
  }
  return state->accepts;
}

void Automaton::trim() {
  std::vector<std::vector<uint32_t>> sources(states.size());
  std::vector<uint32_t> waiting;
  for (uint32_t i = 0; i < states.size(); ++i) {
    for (const Edge& edge : states[i].edges) sources[edge.to].push_back(i);
    if (states[i].accepts) waiting.push_back(i);
  }
  std::vector<bool> is_live(states.size());
  while (!waiting.empty()) {
    const uint32_t state = waiting.back();
    waiting.pop_back();
    if (is_live[state]) continue;
    is_live[state] = true;
    waiting.insert(waiting.end(), sources[state].begin(), sources[state].end());
  }
  for (State& state : states) {
    std::erase_if(state.edges, [&](const Edge& edge) { return !is_live[edge.to]; });
  }
}

Automaton all_strings_but(std::span<const std::string> words) {
  std::vector<std::string_view> sorted(words.begin(), words.end());
  std::ranges::sort(sorted);
  Automaton trie{{{}}};
  for (const std::string_view word : sorted) {
    uint32_t state = 0;
    for (const char32_t character : decode(word)) {
      auto& edges = trie.states[state].edges;
      const bool is_new = edges.empty() || edges.back().on.first != character;
      if (is_new) {
        edges.push_back({{character, character}, static_cast<uint32_t>(trie.states.size())});
      }
      state = edges.back().to;
      if (is_new) trie.states.emplace_back();
    }
    trie.states[state].accepts = true;
  }
  return complement(std::move(trie));
}

Automaton complement(Automaton automaton) {
  const auto astray = static_cast<uint32_t>(automaton.states.size());
  automaton.states.emplace_back();
  for (Automaton::State& state : automaton.states) {
    state.accepts = !state.accepts;
    fill_gaps(state, astray);
  }
  automaton.trim();
  return automaton;
}

Result<Automaton> common(const Automaton& a, const Automaton& b, Budget& budget) {
  Automaton both;
  Pairs pairs;
  pairs.number({0, 0});
  for (size_t i = 0; i < pairs.size(); ++i) {
    if (i == kMostStates) {
      return fail(Code::kInvalid, "it needs more than the limit of {} states", kMostStates);
    }
    const Automaton::State& left = a.states[pairs[i].first];
    const Automaton::State& right = b.states[pairs[i].second];
    RATEIO_TRY(budget.spend(4 + left.edges.size() + right.edges.size()));
    Automaton::State& state = both.states.emplace_back(left.accepts && right.accepts);
    auto x = left.edges.begin();
    auto y = right.edges.begin();
    while (x != left.edges.end() && y != right.edges.end()) {
      const CharRange on{std::max(x->on.first, y->on.first), std::min(x->on.last, y->on.last)};
      if (on.first <= on.last) state.edges.push_back({on, pairs.number({x->to, y->to})});
      ++(x->on.last < y->on.last ? x : y);
    }
  }
  both.trim();
  return both;
}

Automaton with_length(const Automaton& automaton, uint64_t least, std::optional<uint64_t> most,
                      Budget& budget) {
  Automaton counted;
  Pairs pairs;
  pairs.number({0, 0});
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto [number, length] = pairs[i];
    const Automaton::State& from = automaton.states[number];
    Automaton::State& state = counted.states.emplace_back(from.accepts && length >= least);
    if (length == most || i >= kMostCountingStates || budget.is_spent()) continue;
    budget.note(4 + from.edges.size());
    const uint32_t next = most || length < least ? length + 1 : length;
    for (const Automaton::Edge& edge : from.edges) {
      state.edges.push_back({edge.on, pairs.number({edge.to, next})});
    }
  }
  counted.trim();
  return counted;
}

// libllama follows each path that some token spells, and at each step expands the alternatives of
// every state that could come next. A path is taken to be spelled if its characters are common
// enough: each has a price in bits, and a vocabulary has so many to spend.
size_t weight(const Automaton& automaton, Budget& budget) {
  constexpr size_t kVocabularyBits = 16;
  constexpr size_t kDearest = 5;
  constexpr int kLongWord = 8;
  constexpr double kExpansionsInAlternative = 512;
  // Where most letters are allowed, it also reads most tokens nearly to their end.
  constexpr double kReadingAll = 24;

  const size_t count = automaton.states.size();
  std::vector<std::map<uint32_t, size_t>> targets(count);
  for (size_t i = 0; i < count; ++i) {
    budget.note(2 + 4 * automaton.states[i].edges.size());
    for (const Automaton::Edge& edge : automaton.states[i].edges) {
      targets[i][edge.to] += commonness(edge.on);
    }
  }
  // For each state, by the bits that are left.
  using Costs = std::vector<std::array<double, kVocabularyBits + 1>>;
  Costs costs(count);
  double most = 0;
  for (int length = 1; length <= kLongWord; ++length) {
    Costs longer(count);
    for (size_t i = 0; i < count; ++i) {
      for (const auto& [to, share] : targets[i]) {
        const size_t price = kDearest - std::min<size_t>(std::bit_width(share), kDearest);
        if (price <= 1) most = std::max(most, kReadingAll * kExpansionsInAlternative);
        const auto expansions = static_cast<double>(targets[to].size() + 1);
        for (size_t bits = 0; bits <= kVocabularyBits; ++bits) {
          longer[i][bits] += expansions + (bits >= price ? costs[to][bits - price] : 0);
        }
      }
      most = std::max(most, longer[i].back());
    }
    costs = std::move(longer);
  }
  return static_cast<size_t>(std::min(most / kExpansionsInAlternative, 1e6));
}

}  // namespace rateio::language::schema
