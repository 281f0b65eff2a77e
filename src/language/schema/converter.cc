#include "language/schema/converter.h"

#include <algorithm>
#include <set>

#include "language/schema/scalars.h"

namespace rateio::language::schema {
namespace {

using wire::Json;

constexpr int kWidestIndent = 32;

std::unexpected<Error> unenforced(std::string_view place, std::string_view reason) {
  return fail(Code::kInvalid, "the schema at {} cannot be enforced: {}", place, reason);
}

// Every member that is counted takes a rule.
Result<> limit(Count& count, std::string_view keyword, std::string_view place) {
  if (count.least > kMostCounted) {
    return fail(Code::kInvalid, "\"{}\" at {} is {}, above the limit of {}", keyword, place,
                count.least, kMostCounted);
  }
  if (count.most) count.most = std::min(*count.most, kMostCounted);
  return {};
}

}  // namespace

Converter::Converter(Schema& schema, Grammar& grammar, Budget& budget)
    : schema_(schema), grammar_(grammar), budget_(budget), judge_(schema, budget) {
  const Symbol space = grammar.text(" ");
  const Symbol blank = grammar.one_of({{'\t', '\t'}, {' ', ' '}});
  Symbol indent = grammar.choice({{blank}, {}});
  for (int i = 1; i < kWidestIndent; ++i) indent = grammar.choice({{blank, indent}, {}});
  gap_ = grammar.choice({{space}, {grammar.text("\n"), indent}, {}});
  colon_ = grammar.sequence({grammar.text(":"), grammar.choice({{space}, {}})});
  comma_ = grammar.sequence({grammar.text(","), gap_});
}

Result<Symbol> Converter::convert(NodeId node) {
  const Atoms* atoms = RATEIO_TRY(atoms_of(node));
  grammar_.work_on(schema_.node(node).place);
  const Symbol symbol = atoms->empty() ? nothing(node) : value(*atoms);
  for (; !undefined_.empty(); undefined_.pop_front()) {
    RATEIO_TRY(define(undefined_.front()->first, undefined_.front()->second));
  }
  return symbol;
}

Symbol Converter::nothing(NodeId node) {
  grammar_.work_on(schema_.node(node).place);
  return grammar_.choice({});
}

Converter::AtomId Converter::add(Atom atom) {
  atoms_.push_back(atom);
  return static_cast<AtomId>(atoms_.size() - 1);
}

Result<const Converter::Atoms*> Converter::atoms_of(NodeId node) {
  if (const auto found = node_atoms_.find(node); found != node_atoms_.end()) return &found->second;
  Atoms atoms;
  std::set<AtomId> seen;
  const std::vector<FormId>* forms = RATEIO_TRY(schema_.forms(node));
  for (const FormId form : *forms) {
    const Atoms* more = RATEIO_TRY(atoms_of_form(form));
    RATEIO_TRY(budget_.spend(2 * more->size()));
    for (const AtomId atom : *more) {
      if (seen.insert(atom).second) atoms.push_back(atom);
    }
  }
  return &(node_atoms_[node] = std::move(atoms));
}

Result<const Converter::Atoms*> Converter::atoms_of_form(FormId id) {
  if (const auto found = form_atoms_.find(id); found != form_atoms_.end()) return &found->second;
  const Form& form = schema_.form(id);
  Atoms atoms;
  if (form.literals) {
    for (const LiteralId literal : *form.literals) {
      RATEIO_TRY(add_literal(*schema_.literal(literal).value, form, atoms));
    }
    return &(form_atoms_[id] = std::move(atoms));
  }
  static const std::array kConstants = {Json{}, Json{true}, Json{false}};
  for (const Json& constant : kConstants) RATEIO_TRY(add_literal(constant, form, atoms));
  for (const Type type : {Type::kNumber, Type::kString, Type::kArray, Type::kObject}) {
    if ((form.types & bit(type)) == 0) continue;
    std::optional<Form> narrowed = RATEIO_TRY(judge_.part_from_rivals(form, type));
    if (narrowed) atoms.push_back(RATEIO_TRY(add_typed(*std::move(narrowed), type)));
  }
  return &(form_atoms_[id] = std::move(atoms));
}

Result<> Converter::add_literal(const Json& value, const Form& form, Atoms& atoms) {
  if (!RATEIO_TRY(judge_.admits_listed(form, value, false, 0))) return {};
  const LiteralId id = schema_.intern(value);
  const auto [found, is_new] = literal_atoms_.try_emplace(id);
  if (is_new) {
    Atom atom{type_of(value)};
    if (atom.type == Type::kArray || atom.type == Type::kObject) {
      atom.form = &containers_.emplace_back(schema_.spell_out(value, form.origin));
    } else {
      atom.literal = schema_.literal(id).text;
    }
    found->second = add(atom);
  }
  atoms.push_back(found->second);
  return {};
}

Result<Symbol> Converter::string_rule(const Strings& strings, NodeId origin) {
  if (const auto found = strings_.find(strings); found != strings_.end()) return found->second;
  const std::string& place = schema_.node(origin).place;
  grammar_.work_on(place);
  const Result<Symbol> rule = write_string(strings, schema_, grammar_, budget_);
  if (!rule) return unenforced(place, rule.error().message);
  return strings_[strings] = *rule;
}

Result<Converter::AtomId> Converter::add_typed(Form form, Type type) {
  RATEIO_TRY(budget_.spend(16 + form.objects.properties.size() + form.arrays.prefix.size()));
  if (type == Type::kArray || type == Type::kObject) {
    RATEIO_TRY(type == Type::kArray ? settle_array(form) : settle_object(form));
    return add({.type = type, .form = &containers_.emplace_back(std::move(form))});
  }
  if (type == Type::kNumber && !numbers_.contains(form.numbers)) {
    const std::string& place = schema_.node(form.origin).place;
    grammar_.work_on(place);
    const Result<Symbol> written = write_number(form.numbers, grammar_, budget_);
    if (!written) return unenforced(place, written.error().message);
    numbers_[form.numbers] = *written;
  }
  const Symbol rule = type == Type::kNumber ? numbers_[form.numbers]
                                            : RATEIO_TRY(string_rule(form.strings, form.origin));
  const auto [found, is_new] = rule_atoms_.try_emplace(rule);
  if (is_new) found->second = add({.type = type, .rule = rule});
  return found->second;
}

Result<> Converter::settle_array(Form& form) {
  Arrays& arrays = form.arrays;
  if (arrays.length.most && *arrays.length.most < 2) arrays.unique.reset();
  return limit(arrays.length, "minItems", schema_.node(form.origin).place);
}

Result<> Converter::settle_object(Form& form) {
  Objects& objects = form.objects;
  const std::string& place = schema_.node(form.origin).place;
  uint64_t required = 0;
  for (Objects::Property& property : objects.properties) {
    required += property.is_required ? 1 : 0;
    if (objects.names == kAnything) continue;
    if (!RATEIO_TRY(judge_.admits(objects.names, Json{std::string(property.name)}, false))) {
      property.value = kNothing;
    }
  }
  Count& size = objects.size;
  if (size.least <= required) size.least = 0;
  if (!objects.writes_rest() && size.most >= objects.properties.size()) size.most.reset();
  // A name that the model chooses may be one that it has used, so only one of them counts.
  if (size.least > required + 1 && objects.writes_rest()) {
    return fail(Code::kInvalid,
                "\"minProperties\" at {} cannot be enforced: it needs several names that are not "
                "in \"properties\"",
                place);
  }
  return limit(size, "minProperties", place);
}

Symbol Converter::value(const Atoms& atoms) {
  budget_.note(1 + atoms.size());
  if (const auto found = values_.find(atoms); found != values_.end()) return found->second;
  struct Ways {
    std::vector<Grammar::Word> literals;
    std::vector<Sequence> rules;
    Cursors containers;
  };
  std::map<Type, Ways> types;
  for (const AtomId id : atoms) {
    const Atom& atom = atoms_[id];
    Ways& ways = types[atom.type];
    if (atom.form != nullptr) {
      ways.containers.push_back({id});
    } else if (atom.rule) {
      ways.rules.push_back({*atom.rule});
    } else {
      ways.literals.push_back({atom.literal, {}});
    }
  }
  std::vector<Sequence> alternatives;
  for (auto& [type, ways] : types) {
    if (!ways.containers.empty()) {
      alternatives.push_back({grammar_.text(type == Type::kArray ? "[" : "{"), gap_,
                              rest(std::move(ways.containers), true)});
      continue;
    }
    if (!ways.literals.empty()) ways.rules.push_back({grammar_.words(std::move(ways.literals))});
    alternatives.push_back({grammar_.overlap(std::move(ways.rules))});
  }
  return values_[atoms] = grammar_.choice(std::move(alternatives));
}

}  // namespace rateio::language::schema
