#include "language/schema/automaton.h"

#include <algorithm>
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

bool has_letter(CharRange range) {
  return range.last >= 0x80 || (range.first <= 'z' && range.last >= 'a') ||
         (range.first <= 'Z' && range.last >= 'A');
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

// libllama follows each path that some token spells, and at each step expands all the alternatives
// of every state that could come next. Tokens are many and long only where they are letters.
size_t weight(const Automaton& automaton, Budget& budget) {
  constexpr int kLongWord = 6;
  constexpr int kOtherToken = 3;
  constexpr double kExpansionsInAlternative = 512;

  const size_t count = automaton.states.size();
  // For each state that comes next, whether a letter leads there.
  std::vector<std::map<uint32_t, bool>> targets(count);
  for (size_t i = 0; i < count; ++i) {
    budget.note(2 + automaton.states[i].edges.size());
    for (const Automaton::Edge& edge : automaton.states[i].edges) {
      targets[i][edge.to] |= has_letter(edge.on);
    }
  }
  std::vector<double> costs(count);
  for (int left = 1; left <= kLongWord; ++left) {
    std::vector<double> longer(count);
    for (size_t i = 0; i < count; ++i) {
      for (const auto& [to, is_letter] : targets[i]) {
        longer[i] += static_cast<double>(targets[to].size() + 1);
        if (is_letter || left <= kOtherToken) longer[i] += costs[to];
      }
      longer[i] = std::max(longer[i], costs[i]);
    }
    costs = std::move(longer);
  }
  return static_cast<size_t>(std::min(std::ranges::max(costs) / kExpansionsInAlternative, 1e6));
}

}  // namespace rateio::language::schema
