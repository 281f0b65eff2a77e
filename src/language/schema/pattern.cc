#include "language/schema/pattern.h"

#include <algorithm>
#include <map>
#include <utility>

#include "language/schema/regex.h"

namespace rateio::language::schema {
namespace {

using Kind = Regex::Kind;

// Beyond this, searching for a pattern costs a token more than it is worth.
constexpr size_t kHeaviestSearch = 256;

// Makes a nondeterministic automaton of a regex, and then a state for each set of its places.
class Compiler {
 public:
  explicit Compiler(Budget& budget) : budget_(budget) {}

  Result<Automaton> compile(const Regex& regex, bool may_start_anywhere) {
    uint32_t start = RATEIO_TRY(build(regex, kMatched));
    if (may_start_anywhere) {
      start = add({Kind::kChoice, nullptr, {start}});
      const uint32_t skip = add({Kind::kCharacter, &anything_, {start}});
      places_[start].next.push_back(skip);
    }
    visits_.resize(2 * places_.size());
    state_for({start}, true);
    Automaton automaton;
    // The list grows meanwhile.
    while (automaton.states.size() < subsets_.size()) {
      if (subsets_.size() > kMostStates) return too_large();
      automaton.states.push_back(RATEIO_TRY(follow(*subsets_[automaton.states.size()])));
    }
    automaton.trim();
    return automaton;
  }

 private:
  struct Place {
    Kind kind = Kind::kChoice;
    const CharSet* characters = nullptr;
    std::vector<uint32_t> next;
  };
  // Whether the string may end here, and the places that wait for a character.
  using Subset = std::pair<bool, std::vector<uint32_t>>;

  // Whatever follows a match leaves it one.
  static constexpr uint32_t kMatched = 0;

  static std::unexpected<Error> too_large() {
    return fail(Code::kInvalid, "it needs more than the limit of {} states", kMostStates);
  }

  uint32_t add(Place place) {
    places_.push_back(std::move(place));
    return static_cast<uint32_t>(places_.size() - 1);
  }

  // The place from which `regex` leads to `next`.
  Result<uint32_t> build(const Regex& regex, uint32_t next) {
    RATEIO_TRY(budget_.spend(2));
    if (places_.size() > 4 * kMostStates) return too_large();
    switch (regex.kind) {
      case Kind::kSequence:
        for (size_t i = regex.parts.size(); i-- > 0;)
          next = RATEIO_TRY(build(regex.parts[i], next));
        return next;
      case Kind::kChoice: {
        Place fork;
        for (const Regex& part : regex.parts) fork.next.push_back(RATEIO_TRY(build(part, next)));
        return fork.next.size() == 1 ? fork.next[0] : add(std::move(fork));
      }
      case Kind::kRepeat:
        return build_repeat(regex, next);
      case Kind::kAhead:
      case Kind::kNotAhead:
        return fail(Code::kInvalid, "lookahead is supported only right after a leading ^");
      default:
        return add({regex.kind, &regex.characters, {next}});
    }
  }

  Result<uint32_t> build_repeat(const Regex& regex, uint32_t end) {
    uint32_t next = end;
    if (!regex.most) {
      next = add({Kind::kChoice, nullptr, {end}});
      const uint32_t again = RATEIO_TRY(build(regex.parts[0], next));
      places_[next].next.push_back(again);
    }
    for (uint32_t i = regex.least; i < regex.most.value_or(0); ++i) {
      const uint32_t more = RATEIO_TRY(build(regex.parts[0], next));
      next = add({Kind::kChoice, nullptr, {more, end}});
    }
    for (uint32_t i = 0; i < regex.least; ++i) next = RATEIO_TRY(build(regex.parts[0], next));
    return next;
  }

  Subset spread(const std::vector<uint32_t>& from, bool is_start) {
    ++visit_;
    Subset subset;
    // With each, whether a $ was passed on the way.
    std::vector<std::pair<uint32_t, bool>> waiting;
    waiting.reserve(from.size());
    for (const uint32_t place : from) waiting.emplace_back(place, false);
    while (!waiting.empty()) {
      const auto [number, has_ended] = waiting.back();
      waiting.pop_back();
      budget_.note(1);
      if (std::exchange(visits_[2 * number + (has_ended ? 1 : 0)], visit_) == visit_) continue;
      const Place& place = places_[number];
      if (number == kMatched) {
        if (!has_ended) return {true, {kMatched}};
        subset.first = true;
      } else if (place.kind == Kind::kCharacter) {
        if (!has_ended) subset.second.push_back(number);
      } else if (place.kind != Kind::kStart || is_start) {
        for (const uint32_t next : place.next) {
          waiting.emplace_back(next, has_ended || place.kind == Kind::kEnd);
        }
      }
    }
    std::ranges::sort(subset.second);
    return subset;
  }

  uint32_t state_for(const std::vector<uint32_t>& from, bool is_start) {
    const auto [found, is_new] =
        states_.try_emplace(spread(from, is_start), static_cast<uint32_t>(subsets_.size()));
    if (is_new) subsets_.push_back(&found->first);
    return found->second;
  }

  Result<Automaton::State> follow(const Subset& subset) {
    std::vector<char32_t> cuts;
    for (const uint32_t place : subset.second) {
      RATEIO_TRY(budget_.spend(places_[place].characters->size()));
      for (const CharRange range : *places_[place].characters) {
        cuts.insert(cuts.end(), {range.first, range.last + 1});
      }
    }
    std::ranges::sort(cuts);
    cuts.erase(std::ranges::unique(cuts).begin(), cuts.end());

    Automaton::State state{subset.first, {}};
    std::map<std::vector<uint32_t>, uint32_t> known;
    for (size_t i = 0; i + 1 < cuts.size(); ++i) {
      RATEIO_TRY(budget_.spend(2 + subset.second.size() / 4));
      std::vector<uint32_t> next;
      for (const uint32_t place : subset.second) {
        if (has(*places_[place].characters, cuts[i])) next.push_back(places_[place].next[0]);
      }
      if (next.empty()) continue;
      const auto [found, is_new] = known.try_emplace(std::move(next));
      if (is_new) found->second = state_for(found->first, false);
      state.edges.push_back({{cuts[i], cuts[i + 1] - 1}, found->second});
    }
    return state;
  }

  Budget& budget_;
  const CharSet anything_ = {{0, kLastCharacter}};
  std::vector<Place> places_ = {{Kind::kCharacter, &anything_, {kMatched}}};
  // For each place, before and after a $: the last spread() that came by.
  std::vector<uint32_t> visits_;
  uint32_t visit_ = 0;
  std::map<Subset, uint32_t> states_;
  std::vector<const Subset*> subsets_;
};

// Those right after a leading ^ are conditions on the whole string.
std::vector<Regex> take_lookaheads(Regex& regex) {
  std::vector<Regex>& parts = regex.parts[0].parts;
  if (regex.parts.size() != 1 || parts.empty() || parts[0].kind != Kind::kStart) return {};
  const auto end = std::find_if(parts.begin() + 1, parts.end(), [](const Regex& part) {
    return part.kind != Kind::kAhead && part.kind != Kind::kNotAhead;
  });
  std::vector<Regex> taken(parts.begin() + 1, end);
  parts.erase(parts.begin() + 1, end);
  return taken;
}

Result<Pattern> compile_whole(Regex regex, Budget& budget) {
  const Regex whole{Kind::kSequence, {std::move(regex), Regex{Kind::kEnd}}};
  return Pattern{RATEIO_TRY(Compiler(budget).compile(whole, false)), false};
}

// Each is the common part of its format, which every validator accepts.
std::string format_regex(std::string_view name) {
  const std::string leap = R"(\d\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)";
  const std::string year = R"([1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])";
  std::string date = "((" + year + R"()-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8]))" +
                     "|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|(" + leap + ")-02-29)";
  const std::string minute = R"(([01]\d|2[0-3]):[0-5]\d)";
  std::string time = minute + R"(:[0-5]\d(\.\d{1,6})?(Z|[+-])" + minute + ")";
  const std::string label = "[A-Za-z0-9](-?[A-Za-z0-9]){0,15}";
  const std::string octet = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string path = R"(([\w.~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*)";
  std::string uri = R"([a-z]+://[a-z]([.-]?[a-z0-9])*(:[1-9]\d{0,3})?(/)" + path + ")?";
  const auto uuid = [](std::string_view version) {
    return "[0-9a-f]{8}-[0-9a-f]{4}-" + std::string(version) +
           "[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";
  };

  if (name == "date") return date;
  if (name == "time") return time;
  if (name == "date-time") return date + "T" + time;
  if (name == "duration") {
    const std::string clock = "T(#H(#M(#S)?)?|#M(#S)?|#S)";
    const std::string outline = "P(#W|(#Y(#M(#D)?)?|#M(#D)?|#D)(" + clock + ")?|" + clock + ")";
    std::string regex;
    for (const char c : outline) {
      regex += c == '#' ? R"(\d{1,6})" : std::string(1, c);
    }
    return regex;
  }
  if (name == "uuid") return uuid("[1-8]");
  // pydantic's names.
  if (name.size() == 5 && name.starts_with("uuid") && name[4] >= '1' && name[4] <= '8') {
    return uuid(name.substr(4));
  }
  if (name == "email" || name == "idn-email") {
    return R"([\w+-]+(\.[\w+-]+)*@([A-Za-z0-9]+(-[A-Za-z0-9]+)*\.)+[A-Za-z]{2,})";
  }
  if (name == "hostname" || name == "idn-hostname") return label + "(\\." + label + "){0,5}";
  if (name == "ipv4") return octet + "(\\." + octet + "){3}";
  if (name == "ipv6") {
    const std::string group = "[0-9a-f]{1,4}";
    const auto groups = [&](int most) {
      return most == 0 ? ""
                       : "(" + group + "(:" + group + "){0," + std::to_string(most - 1) + "})?";
    };
    std::string regex = group + "(:" + group + "){7}";
    for (int before = 0; before < 8; ++before) {
      regex += "|" + groups(before) + "::" + groups(7 - before);
    }
    return regex;
  }
  if (name == "uri" || name == "iri") return uri;
  if (name == "uri-reference" || name == "iri-reference") return uri + "|/(\\w" + path + ")?";
  if (name == "json-pointer") return "(/([^~/]|~[01])*)*";
  return {};
}

}  // namespace

Result<Pattern> compile_pattern(std::string_view text, Budget& budget) {
  RATEIO_TRY(budget.spend(4 * std::min(text.size(), kLongestPattern)));
  Regex regex = RATEIO_TRY(parse_regex(text));
  const std::vector<Regex> lookaheads = take_lookaheads(regex);
  // A pattern may match anywhere in the string. Where that is too costly, it gets all of it.
  Result<Automaton> search = Compiler(budget).compile(regex, true);
  Pattern pattern = search && weight(*search, budget) <= kHeaviestSearch
                        ? Pattern{*std::move(search)}
                        : RATEIO_TRY(compile_whole(std::move(regex), budget));
  for (const Regex& lookahead : lookaheads) {
    Automaton ahead = RATEIO_TRY(Compiler(budget).compile(lookahead.parts[0], false));
    if (lookahead.kind == Kind::kNotAhead) ahead = complement(std::move(ahead));
    pattern.automaton = RATEIO_TRY(common(pattern.automaton, ahead, budget));
  }
  return pattern;
}

Result<std::optional<Pattern>> compile_format(std::string_view name, Budget& budget) {
  if (name == "regex" || name == "uri-template" || name == "relative-json-pointer") {
    return fail(Code::kInvalid, "the format \"{}\" is not supported", name);
  }
  const std::string text = format_regex(name);
  if (text.empty()) return std::nullopt;
  Regex regex = RATEIO_TRY(parse_regex(text));
  return compile_whole(std::move(regex), budget);
}

}  // namespace rateio::language::schema
