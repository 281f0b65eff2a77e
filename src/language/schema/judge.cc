#include "language/schema/judge.h"

#include <algorithm>
#include <set>
#include <utility>

namespace rateio::language::schema {
namespace {

using wire::Json;

bool are_apart(Count a, const Count& b) {
  a.narrow(b);
  return !a.allows(a.least);
}

bool are_apart(Numbers a, const Numbers& b) {
  a.narrow(b);
  return a.low.value > a.high.value || (a.low.value == a.high.value && !a.allows(a.low.value));
}

// Whether every value of that type that matches `form` matches `rival`, as far as is plain.
bool is_covered(const Form& form, Type type, const Form& rival) {
  if (rival.literals || !rival.rivals.empty()) return false;
  switch (type) {
    case Type::kNumber: {
      Numbers both = form.numbers;
      both.narrow(rival.numbers);
      return both == form.numbers;
    }
    case Type::kString:
      return rival.strings == Strings{} || rival.strings == form.strings;
    case Type::kArray:
      return rival.arrays == Arrays{} || rival.arrays == form.arrays;
    default:
      return rival.objects == Objects{} || rival.objects == form.objects;
  }
}

}  // namespace

Result<bool> Judge::admits(NodeId node, const Json& value, bool in_doubt, int depth) {
  if (depth > kDeepestReference) {
    return fail(Code::kInvalid,
                R"(the schema at {} nests "not" and "oneOf" deeper than the limit of {})",
                schema_.node(node).place, kDeepestReference);
  }
  const std::vector<FormId>* forms = RATEIO_TRY(schema_.forms(node));
  for (const FormId form : *forms) {
    if (RATEIO_TRY(admits(schema_.form(form), value, in_doubt, depth + 1))) return true;
  }
  return false;
}

Result<bool> Judge::admits(const Form& form, const Json& value, bool in_doubt, int depth) {
  RATEIO_TRY(budget_.spend(1));
  if ((form.types & bit(type_of(value))) == 0) return false;
  if (form.literals) {
    const std::string text = canonical_text(value);
    RATEIO_TRY(budget_.spend(text.size() / 2 + form.literals->size() / 4));
    const auto is_it = [&](LiteralId id) { return schema_.literal(id).text == text; };
    if (std::ranges::none_of(*form.literals, is_it)) return false;
  }
  return admits_listed(form, value, in_doubt, depth);
}

Result<bool> Judge::admits_listed(const Form& form, const Json& value, bool in_doubt, int depth) {
  RATEIO_TRY(budget_.spend(1));
  if ((form.types & bit(type_of(value))) == 0) return false;
  bool fits = true;
  if (const std::optional<long double> number = number_in(value)) {
    fits = form.numbers.allows(*number);
  } else if (const auto* text = value.as<std::string>()) {
    fits = admits_string(form.strings, *text, in_doubt);
  } else if (const auto* items = value.as<Json::Array>()) {
    fits = RATEIO_TRY(admits_array(form.arrays, *items, in_doubt, depth));
  } else if (const auto* members = value.as<Json::Object>()) {
    fits = RATEIO_TRY(admits_object(form.objects, *members, in_doubt, depth));
  }
  if (!fits) return false;
  for (const Form::Rival& rival : form.rivals) {
    if (RATEIO_TRY(admits(rival.node, value, !in_doubt, depth))) return false;
  }
  return true;
}

bool Judge::admits_string(const Strings& strings, std::string_view text, bool in_doubt) {
  const std::u32string characters = decode(text);
  const auto matches = [&](PatternId id) {
    budget_.note(1 + text.size() / 4);
    const Pattern& pattern = schema_.pattern(id);
    return !budget_.is_spent() &&
           (pattern.automaton.matches(characters) || (in_doubt && !pattern.is_exact));
  };
  budget_.note(text.size() / 8);
  return strings.length.allows(characters.size()) && std::ranges::all_of(strings.patterns, matches);
}

Result<bool> Judge::admits_array(const Arrays& arrays, const Json::Array& items, bool in_doubt,
                                 int depth) {
  if (!arrays.length.allows(items.size())) return false;
  std::set<LiteralId> seen;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!RATEIO_TRY(admits(arrays.item(i), items[i], in_doubt, depth))) return false;
    if (arrays.unique && !seen.insert(schema_.intern(items[i])).second) return false;
  }
  return true;
}

Result<bool> Judge::admits_object(const Objects& objects, const Json::Object& members,
                                  bool in_doubt, int depth) {
  if (!objects.size.allows(members.size())) return false;
  RATEIO_TRY(budget_.spend((1 + members.size()) * objects.properties.size() / 8));
  auto missing = std::ranges::count(objects.properties, true, &Objects::Property::is_required);
  for (const auto& [name, member] : members) {
    const Objects::Property* property = objects.find(name);
    if (property != nullptr && property->is_required) --missing;
    if (!RATEIO_TRY(admits(objects.names, Json{name}, in_doubt, depth))) return false;
    if (!RATEIO_TRY(admits(objects.value(name), member, in_doubt, depth))) return false;
  }
  return missing == 0;
}

Result<bool> Judge::avoids(NodeId written, NodeId rival, int depth) {
  constexpr int kDeepestComparison = 16;
  if (depth > kDeepestComparison) return false;
  // It stands as false meanwhile, which ends a recursion.
  const auto [found, is_new] = avoided_.try_emplace({written, rival}, false);
  RATEIO_TRY(budget_.spend(is_new ? 4 : 1));
  if (!is_new) return found->second;
  const std::vector<FormId>* ours = RATEIO_TRY(schema_.forms(written));
  const std::vector<FormId>* theirs = RATEIO_TRY(schema_.forms(rival));
  for (const FormId a : *ours) {
    for (const FormId b : *theirs) {
      for (unsigned type = 0; type <= static_cast<unsigned>(Type::kObject); ++type) {
        const Form& form = schema_.form(a);
        if (!RATEIO_TRY(avoids(form, static_cast<Type>(type), schema_.form(b), depth + 1))) {
          return false;
        }
      }
    }
  }
  return found->second = true;
}

Result<bool> Judge::avoids(const Form& written, Type type, const Form& rival, int depth) {
  RATEIO_TRY(budget_.spend(1));
  if ((written.types & rival.types & bit(type)) == 0) return true;
  if (written.literals || rival.literals) {
    const Form& other = written.literals ? rival : written;
    for (const LiteralId id : written.literals ? *written.literals : *rival.literals) {
      const Json& value = *schema_.literal(id).value;
      RATEIO_TRY(budget_.spend(1));
      if (type_of(value) == type && RATEIO_TRY(admits(other, value, true))) return false;
    }
    return true;
  }
  switch (type) {
    case Type::kNumber:
      return are_apart(written.numbers, rival.numbers);
    case Type::kString:
      if (are_apart(written.strings.length, rival.strings.length)) return true;
      if (written.strings.patterns.empty() || rival.strings.patterns.empty()) return false;
      {
        const Pattern& theirs = schema_.pattern(rival.strings.patterns[0]);
        const Result<Automaton> both = common(
            schema_.pattern(written.strings.patterns[0]).automaton, theirs.automaton, budget_);
        return theirs.is_exact && both && !both->states[0].accepts && both->states[0].edges.empty();
      }
    case Type::kArray:
      return avoids(written.arrays, rival.arrays, depth);
    case Type::kObject:
      return avoids(written.objects, rival.objects, depth);
    default:
      return false;
  }
}

Result<bool> Judge::avoids(const Arrays& written, const Arrays& rival, int depth) {
  if (are_apart(written.length, rival.length)) return true;
  // An array that matches both has at least these items.
  const uint64_t sure =
      std::min<uint64_t>(std::max(written.length.least, rival.length.least),
                         std::max(written.prefix.size(), rival.prefix.size()) + 1);
  for (uint64_t i = 0; i < sure; ++i) {
    if (RATEIO_TRY(avoids(written.item(i), rival.item(i), depth))) return true;
  }
  return false;
}

Result<bool> Judge::avoids(const Objects& written, const Objects& rival, int depth) {
  if (are_apart(written.size, rival.size)) return true;
  for (const Objects* side : {&written, &rival}) {
    for (const Objects::Property& property : side->properties) {
      RATEIO_TRY(budget_.spend(1 + (written.properties.size() + rival.properties.size()) / 8));
      if (!property.is_required) continue;
      if (written.find(property.name) == nullptr && !written.writes_rest()) return true;
      if (RATEIO_TRY(avoids(written.value(property.name), rival.value(property.name), depth))) {
        return true;
      }
    }
  }
  return false;
}

Result<bool> Judge::steer(Form& form, Type type, const Form& rival) {
  if (type == Type::kString && rival.literals) {
    for (const LiteralId id : *rival.literals) {
      RATEIO_TRY(budget_.spend(schema_.literal(id).text.size()));
      const auto* text = schema_.literal(id).value->as<std::string>();
      if (text != nullptr) form.strings.banned.push_back(*text);
    }
    return true;
  }
  if (type != Type::kObject) return false;
  std::vector<Objects::Property>& properties = form.objects.properties;
  RATEIO_TRY(budget_.spend(properties.size() * rival.objects.properties.size() / 4));
  // A tag that has a default is not required, but tells them apart once it is written.
  for (const bool is_shared : {true, false}) {
    for (Objects::Property& property : properties) {
      if ((rival.objects.find(property.name) != nullptr) != is_shared) continue;
      if (RATEIO_TRY(avoids(property.value, kAnything, 0))) continue;
      if (!RATEIO_TRY(avoids(property.value, rival.objects.value(property.name), 0))) continue;
      property.is_required = true;
      return true;
    }
  }
  // Or else leave out something that the rival needs.
  for (const Objects::Property& needed : rival.objects.properties) {
    if (!needed.is_required) continue;
    const auto ours = std::ranges::find(properties, needed.name, &Objects::Property::name);
    if (ours == properties.end()) {
      properties.push_back({needed.name, kNothing});
      return true;
    }
    if (ours->is_required) continue;
    ours->value = kNothing;
    return true;
  }
  return false;
}

Result<std::optional<Form>> Judge::part_from_rivals(Form form, Type type) {
  for (const Form::Rival& rival : std::exchange(form.rivals, {})) {
    const std::vector<FormId>* theirs = RATEIO_TRY(schema_.forms(rival.node));
    for (const FormId id : *theirs) {
      const Form& other = schema_.form(id);
      if (RATEIO_TRY(avoids(form, type, other, 0))) continue;
      if (is_covered(form, type, other)) return std::nullopt;
      if (RATEIO_TRY(steer(form, type, other))) continue;
      const std::string& place = schema_.node(rival.owner).place;
      if (rival.is_branch) {
        return fail(Code::kInvalid,
                    "\"oneOf\" at {} cannot be enforced: a value may match more than one of its "
                    "schemas; use \"anyOf\"",
                    place);
      }
      return fail(Code::kInvalid,
                  "\"not\" at {} cannot be enforced: it may rule out only whole types, listed "
                  "strings and optional properties",
                  place);
    }
  }
  return form;
}

}  // namespace rateio::language::schema
