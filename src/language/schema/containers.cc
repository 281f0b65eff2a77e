// The part of Converter that steps through arrays and objects.
#include <algorithm>
#include <set>

#include "language/schema/converter.h"

namespace rateio::language::schema {
namespace {

// Counting stops where it makes no more difference, and there the rules loop.
uint32_t one_more(uint32_t count, const Count& bounds, size_t prefix = 0) {
  return bounds.most || count < std::max<uint64_t>(bounds.least, prefix) ? count + 1 : count;
}

bool needs_more(const Objects& objects, size_t position) {
  return std::ranges::any_of(std::span(objects.properties).subspan(position),
                             &Objects::Property::is_required);
}

}  // namespace

Symbol Converter::rest(Cursors cursors, bool is_first) {
  budget_.note(4 + cursors.size());
  std::ranges::sort(cursors);
  cursors.erase(std::ranges::unique(cursors).begin(), cursors.end());
  const auto [found, is_new] = rests_.try_emplace({std::move(cursors), is_first});
  if (is_new) {
    found->second = grammar_.reserve();
    undefined_.push_back(&*found);
  }
  return found->second;
}

Result<> Converter::define(const Rest& rest, Symbol symbol) {
  const Atom& first = atoms_[rest.cursors[0].atom];
  const bool is_array = first.type == Type::kArray;
  bool may_close = false;
  Cursors open;
  for (const Cursor& cursor : rest.cursors) {
    const Form& form = *atoms_[cursor.atom].form;
    RATEIO_TRY(budget_.spend(8 + form.objects.properties.size() / 32));
    const Count& count = is_array ? form.arrays.length : form.objects.size;
    may_close |=
        count.allows(cursor.count) && (is_array || !needs_more(form.objects, cursor.position));
    if (cursor.count != count.most) open.push_back(cursor);
  }

  std::vector<Sequence> alternatives;
  if (is_array) {
    Moves moves;
    for (const Cursor& cursor : open) {
      for (const Move& move : RATEIO_TRY(item_moves(cursor))) moves.push_back(move);
    }
    if (!moves.empty()) alternatives.push_back(RATEIO_TRY(follow(moves)));
  } else {
    alternatives = RATEIO_TRY(next_member(open));
  }
  grammar_.work_on(schema_.node(first.form->origin).place);
  if (!rest.is_first && !alternatives.empty()) {
    if (alternatives.size() > 1) alternatives = {{grammar_.choice(std::move(alternatives))}};
    alternatives[0].insert(alternatives[0].begin(), comma_);
  }
  if (may_close) {
    const Symbol bracket = grammar_.text(is_array ? "]" : "}");
    alternatives.push_back({rest.is_first ? bracket : grammar_.sequence({gap_, bracket})});
  }
  if (alternatives.empty()) alternatives.push_back({nothing(first.form->origin)});
  grammar_.define(symbol, std::move(alternatives));
  return {};
}

Result<Converter::Moves> Converter::item_moves(const Cursor& cursor) {
  const Arrays& arrays = atoms_[cursor.atom].form->arrays;
  Cursor next{cursor.atom, 0, one_more(cursor.count, arrays.length, arrays.prefix.size())};
  if (!arrays.unique) return Moves{{arrays.item(cursor.count), next}};

  // Items that keep the order of their list cannot repeat.
  const Atoms& atoms = *RATEIO_TRY(atoms_of(arrays.rest));
  RATEIO_TRY(budget_.spend(atoms.size()));
  const auto is_literal = [&](AtomId id) { return !atoms_[id].literal.empty(); };
  if (!arrays.prefix.empty() || !std::ranges::all_of(atoms, is_literal)) {
    return fail(Code::kInvalid,
                "\"uniqueItems\" at {} cannot be enforced: the items are not from an \"enum\" of "
                "strings or numbers",
                schema_.node(*arrays.unique).place);
  }
  Moves moves;
  for (next.position = cursor.position + 1; next.position <= atoms.size(); ++next.position) {
    moves.push_back({arrays.rest, next, atoms[next.position - 1]});
  }
  return moves;
}

// Properties come in the order of their schema, so none can come twice.
Result<std::vector<Sequence>> Converter::next_member(const Cursors& cursors) {
  std::map<std::string_view, Moves> listed;
  for (const Cursor& cursor : cursors) {
    const Objects& objects = atoms_[cursor.atom].form->objects;
    for (uint32_t i = cursor.position; i < objects.properties.size(); ++i) {
      const Objects::Property& property = objects.properties[i];
      RATEIO_TRY(budget_.spend(8 + property.name.size() / 8));
      listed[property.name].push_back(
          {property.value, {cursor.atom, i + 1, one_more(cursor.count, objects.size)}});
      if (property.is_required) break;
    }
  }
  std::vector<Sequence> alternatives = RATEIO_TRY(unlisted_member(cursors, listed));
  if (listed.empty()) return alternatives;

  std::vector<Grammar::Word> words;
  for (const auto& [name, moves] : listed) {
    std::string& quoted = quoted_[name];
    if (quoted.empty()) quoted = to_string(wire::Json{std::string(name)});
    Sequence then = RATEIO_TRY(follow(moves));
    then.insert(then.begin(), colon_);
    words.push_back({quoted, std::move(then)});
  }
  grammar_.work_on(schema_.node(atoms_[cursors[0].atom].form->origin).place);
  alternatives.push_back({grammar_.words(std::move(words))});
  return alternatives;
}

// Names that an object does not list come last. Where another object lists one, it goes to
// `listed`.
Result<std::vector<Sequence>> Converter::unlisted_member(
    const Cursors& cursors, std::map<std::string_view, Moves>& listed) {
  Moves moves;
  NodeId names = kAnything;
  for (const Cursor& cursor : cursors) {
    const Objects& objects = atoms_[cursor.atom].form->objects;
    if (!objects.writes_rest() || needs_more(objects, cursor.position)) continue;
    const auto end = static_cast<uint32_t>(objects.properties.size());
    moves.push_back({objects.rest, {cursor.atom, end, one_more(cursor.count, objects.size)}});
    names = schema_.meet(names, objects.names);
  }
  if (moves.empty()) return {};

  std::set<std::string_view> taken;
  for (const Cursor& cursor : cursors) {
    for (const Objects::Property& property : atoms_[cursor.atom].form->objects.properties) {
      RATEIO_TRY(budget_.spend(4 + property.name.size() / 8));
      taken.insert(property.name);
    }
  }
  for (const Move& move : cursors.size() > 1 ? moves : Moves{}) {
    const Objects& objects = atoms_[move.to.atom].form->objects;
    for (const std::string_view name : taken) {
      RATEIO_TRY(budget_.spend(4 + (name.size() + objects.properties.size()) / 8));
      if (objects.find(name) == nullptr &&
          RATEIO_TRY(judge_.admits(objects.names, wire::Json{std::string(name)}, false))) {
        listed[name].push_back(move);
      }
    }
  }
  const Symbol name = RATEIO_TRY(unlisted_name(names, {taken.begin(), taken.end()}));
  Sequence member = RATEIO_TRY(follow(moves));
  member.insert(member.begin(), {name, colon_});
  return std::vector<Sequence>{std::move(member)};
}

Result<Symbol> Converter::unlisted_name(NodeId names, const std::vector<std::string>& listed) {
  std::vector<Sequence> rules;
  std::set<std::string_view> literals;
  const std::vector<FormId>* forms = RATEIO_TRY(schema_.forms(names));
  for (const FormId id : *forms) {
    const Form& form = schema_.form(id);
    if ((form.types & bit(Type::kString)) == 0) continue;
    if (!form.literals) {
      std::optional<Form> free = RATEIO_TRY(judge_.part_from_rivals(form, Type::kString));
      if (!free) continue;
      for (const std::string& name : listed) {
        RATEIO_TRY(budget_.spend(2 + name.size() / 8));
        free->strings.banned.push_back(name);
      }
      rules.push_back({RATEIO_TRY(string_rule(free->strings, form.origin))});
      continue;
    }
    for (const LiteralId each : *form.literals) {
      const Schema::Literal& literal = schema_.literal(each);
      const auto* name = literal.value->as<std::string>();
      if (RATEIO_TRY(judge_.admits_listed(form, *literal.value, false, 0)) && name != nullptr &&
          !std::ranges::binary_search(listed, *name)) {
        literals.insert(literal.text);
      }
    }
  }
  std::vector<Grammar::Word> words;
  words.reserve(literals.size());
  for (const std::string_view text : literals) words.push_back({text, {}});
  if (!words.empty()) rules.push_back({grammar_.words(std::move(words))});
  return grammar_.overlap(std::move(rules));
}

Result<Sequence> Converter::follow(const Moves& moves) {
  RATEIO_TRY(budget_.spend(4 + moves.size()));
  if (const auto found = followed_.find(moves); found != followed_.end()) return found->second;
  std::map<AtomId, Cursors> leads;
  for (const Move& move : moves) {
    const Atoms atoms = move.only ? Atoms{*move.only} : *RATEIO_TRY(atoms_of(move.node));
    RATEIO_TRY(budget_.spend(8 * atoms.size()));
    for (const AtomId atom : atoms) leads[atom].push_back(move.to);
  }
  if (leads.empty()) return followed_[moves] = {nothing(moves[0].node)};

  grammar_.work_on(schema_.node(moves[0].node).place);
  const auto leads_elsewhere = [&](const auto& lead) {
    return lead.second != leads.begin()->second;
  };
  // Values of different types part at their first character.
  const bool is_by_type = std::ranges::any_of(leads, leads_elsewhere);
  std::map<Type, std::map<Cursors, Atoms>> types;
  for (const auto& [atom, cursors] : leads) {
    types[is_by_type ? atoms_[atom].type : Type::kNull][cursors].push_back(atom);
  }
  std::vector<Sequence> alternatives;
  alternatives.reserve(types.size());
  for (const auto& [type, groups] : types) alternatives.push_back(fork(groups));
  if (alternatives.size() == 1) return followed_[moves] = alternatives[0];
  return followed_[moves] = {grammar_.choice(std::move(alternatives))};
}

Sequence Converter::fork(const std::map<Cursors, Atoms>& groups) {
  std::vector<Sequence> alternatives;
  std::vector<Grammar::Word> tags;
  for (const auto& [cursors, atoms] : groups) {
    const Symbol then = rest(cursors, false);
    if (groups.size() == 1) return {value(atoms), then};
    Atoms others;
    for (const AtomId id : atoms) {
      if (atoms_[id].literal.empty()) {
        others.push_back(id);
      } else {
        tags.push_back({atoms_[id].literal, {then}});
      }
    }
    if (!others.empty()) alternatives.push_back({value(others), then});
  }
  if (!tags.empty()) alternatives.push_back({grammar_.words(std::move(tags))});
  return {grammar_.overlap(std::move(alternatives))};
}

}  // namespace rateio::language::schema
