#include "language/schema/schema.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace rateio::language::schema {
namespace {

using wire::Json;

Json canonical(const Json& value) {
  if (const auto* real = value.as<double>()) {
    const bool is_whole = std::trunc(*real) == *real && std::abs(*real) < 0x1p63;
    return is_whole ? Json{static_cast<int64_t>(*real)} : value;
  }
  if (const auto* items = value.as<Json::Array>()) {
    Json::Array copy;
    for (const Json& item : *items) copy.push_back(canonical(item));
    return {std::move(copy)};
  }
  if (const auto* members = value.as<Json::Object>()) {
    std::map<std::string_view, const Json*> sorted;
    for (const auto& [name, member] : *members) sorted[name] = &member;
    Json::Object copy;
    for (const auto& [name, member] : sorted) copy.emplace_back(name, canonical(*member));
    return {std::move(copy)};
  }
  return value;
}

std::unexpected<Error> too_many_forms(const Node& node) {
  return fail(Code::kInvalid, "the schema at {} has more than the limit of {} alternatives",
              node.place, kMostForms);
}

}  // namespace

Type type_of(const Json& value) {
  using enum Type;
  return std::array{
      kNull, kBoolean, kNumber, kNumber, kString, kArray, kObject}[value.value.index()];
}

std::optional<long double> number_in(const Json& value) {
  if (const auto* whole = value.as<int64_t>()) return static_cast<long double>(*whole);
  if (const auto* real = value.as<double>()) return *real;
  return std::nullopt;
}

std::string canonical_text(const Json& value) { return to_string(canonical(value)); }

void Count::narrow(const Count& other) {
  least = std::max(least, other.least);
  if (other.most) most = std::min(most.value_or(*other.most), *other.most);
}

bool Numbers::allows(long double number) const {
  return (low.is_exclusive ? number > low.value : number >= low.value) &&
         (high.is_exclusive ? number < high.value : number <= high.value) &&
         (step == 0 || std::fmod(number, static_cast<long double>(step)) == 0);
}

void Numbers::narrow(const Numbers& other) {
  if (other.low.value > low.value || (other.low.value == low.value && other.low.is_exclusive)) {
    low = other.low;
  }
  if (other.high.value < high.value ||
      (other.high.value == high.value && other.high.is_exclusive)) {
    high = other.high;
  }
  // Steps are small when read, and one this large is refused when written.
  constexpr uint64_t kHuge = uint64_t{1} << 31;
  step = step == 0 || other.step == 0 || std::max(step, other.step) > kHuge
             ? std::max(step, other.step)
             : std::lcm(step, other.step);
}

const Objects::Property* Objects::find(std::string_view name) const {
  const auto found = std::ranges::find(properties, name, &Property::name);
  return found == properties.end() ? nullptr : &*found;
}

NodeId Objects::value(std::string_view name) const {
  const Property* property = find(name);
  return property == nullptr ? rest : property->value;
}

Schema::Schema(Budget& budget) : budget_(budget) {
  forms_.emplace_back();
  nodes_.push_back({"#"});
  nodes_.push_back({.place = "#", .any = std::vector<NodeId>{}});
}

NodeId Schema::add(Node node) {
  budget_.note(8 + node.place.size() / 16);
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size() - 1);
}

NodeId Schema::add(Form form) {
  std::string place = nodes_[form.origin].place;
  return add(Node{std::move(place), keep(std::move(form))});
}

FormId Schema::keep(Form form) {
  budget_.note(32 + form.objects.properties.size() + form.arrays.prefix.size() +
               form.strings.patterns.size() + form.rivals.size() / 2 +
               (form.literals ? form.literals->size() : 0));
  forms_.push_back(std::move(form));
  return static_cast<FormId>(forms_.size() - 1);
}

LiteralId Schema::intern(const Json& value) {
  std::string text = canonical_text(value);
  budget_.note(8 + text.size());
  if (const auto found = literal_ids_.find(text); found != literal_ids_.end()) return found->second;
  const auto id = static_cast<LiteralId>(literals_.size());
  literal_ids_[literals_.emplace_back(&value, std::move(text)).text] = id;
  return id;
}

Form Schema::spell_out(const Json& value, NodeId origin) {
  const auto exactly = [&](const Json& part) {
    if (budget_.is_spent()) return kNothing;
    Form form;
    form.origin = origin;
    form.literals = {intern(part)};
    return add(std::move(form));
  };
  Form form;
  form.origin = origin;
  if (const auto* items = value.as<Json::Array>()) {
    form.arrays.length = {items->size(), items->size()};
    for (const Json& item : *items) form.arrays.prefix.push_back(exactly(item));
  } else if (const auto* members = value.as<Json::Object>()) {
    form.objects.lists_properties = true;
    for (const auto& [name, member] : *members) {
      form.objects.properties.push_back({name, exactly(member), true});
    }
  }
  return form;
}

NodeId Schema::meet(NodeId a, NodeId b) {
  if (a == kAnything || a == b) return b;
  if (b == kAnything) return a;
  // Flat, so that recursive schemas meet in a finite number of ways.
  std::vector<NodeId> parts;
  for (const NodeId id : {a, b}) {
    const auto found = parts_.find(id);
    for (const NodeId part : found == parts_.end() ? std::vector{id} : *found->second) {
      if (!std::ranges::contains(parts, part)) parts.push_back(part);
      budget_.note(2 + parts.size() / 32);
    }
  }
  const auto [found, is_new] = meetings_.try_emplace(parts);
  if (is_new) {
    found->second = add(Node{nodes_[a].place, kAnyForm, std::move(parts)});
    parts_[found->second] = &found->first;
  }
  return found->second;
}

void Schema::narrow(Arrays& arrays, const Arrays& other) {
  arrays.length.narrow(other.length);
  arrays.prefix.resize(std::max(arrays.prefix.size(), other.prefix.size()), arrays.rest);
  for (size_t i = 0; i < arrays.prefix.size(); ++i) {
    arrays.prefix[i] = meet(arrays.prefix[i], other.item(i));
  }
  arrays.rest = meet(arrays.rest, other.rest);
  if (other.unique) arrays.unique = other.unique;
}

void Schema::narrow(Objects& objects, const Objects& other) {
  objects.size.narrow(other.size);
  budget_.note(2 * (objects.properties.size() + other.properties.size()));
  std::map<std::string_view, const Objects::Property*> unmet;
  for (const Objects::Property& property : other.properties) unmet[property.name] = &property;
  for (Objects::Property& property : objects.properties) {
    const auto twin = unmet.extract(property.name);
    property.value = meet(property.value, twin ? twin.mapped()->value : other.rest);
    property.is_required |= twin && twin.mapped()->is_required;
  }
  for (Objects::Property property : other.properties) {
    if (!unmet.contains(property.name)) continue;
    property.value = meet(objects.rest, property.value);
    objects.properties.push_back(property);
  }
  objects.rest = meet(objects.rest, other.rest);
  objects.names = meet(objects.names, other.names);
  objects.lists_properties |= other.lists_properties;
  objects.mentions_rest |= other.mentions_rest;
}

FormId Schema::meet_forms(FormId a, FormId b) {
  if (a == kAnyForm || a == b) return b;
  if (b == kAnyForm) return a;
  const auto [found, is_new] = met_forms_.try_emplace({a, b});
  if (!is_new) return found->second;
  Form form = forms_[a];
  const Form& other = forms_[b];
  form.types &= other.types;
  if (form.literals && other.literals) {
    std::vector<LiteralId> sorted = *other.literals;
    std::ranges::sort(sorted);
    budget_.note(sorted.size() + form.literals->size());
    std::erase_if(*form.literals,
                  [&](LiteralId id) { return !std::ranges::binary_search(sorted, id); });
  } else if (other.literals) {
    form.literals = other.literals;
  }
  form.numbers.narrow(other.numbers);
  form.strings.length.narrow(other.strings.length);
  std::ranges::copy(other.strings.patterns, std::back_inserter(form.strings.patterns));
  narrow(form.arrays, other.arrays);
  narrow(form.objects, other.objects);
  std::ranges::copy(other.rivals, std::back_inserter(form.rivals));
  return found->second = keep(std::move(form));
}

Result<std::vector<FormId>> Schema::cross(const std::vector<FormId>& a,
                                          const std::vector<FormId>& b, NodeId owner) {
  std::vector<FormId> both;
  for (const FormId left : a) {
    for (const FormId right : b) {
      RATEIO_TRY(budget_.spend(1));
      if ((forms_[left].types & forms_[right].types) == 0) continue;
      both.push_back(meet_forms(left, right));
      if (both.size() > kMostForms) return too_many_forms(nodes_[owner]);
    }
  }
  return both;
}

Result<std::vector<FormId>> Schema::unite(NodeId owner, bool is_exclusive, int depth) {
  const std::vector<NodeId>& branches = is_exclusive ? *nodes_[owner].one : *nodes_[owner].any;
  std::vector<FormId> united;
  for (const NodeId& branch : branches) {
    std::vector<FormId> some = *RATEIO_TRY(forms(branch, depth + 1));
    if (is_exclusive && branches.size() > 1) {
      Form alone;
      for (const NodeId& other : branches) {
        if (&other != &branch) alone.rivals.push_back({other, owner, true});
      }
      alone.origin = owner;
      some = RATEIO_TRY(cross(some, {keep(std::move(alone))}, owner));
    }
    RATEIO_TRY(budget_.spend(some.size() * (1 + united.size() / 64)));
    for (const FormId form : some) {
      if (!std::ranges::contains(united, form)) united.push_back(form);
    }
    if (united.size() > kMostForms) return too_many_forms(nodes_[owner]);
  }
  return united;
}

Result<std::vector<FormId>> Schema::expand(NodeId id, int depth) {
  const Node& node = nodes_[id];
  std::vector<FormId> found = {node.own};
  for (const NodeId part : node.all) {
    const std::vector<FormId>* others = RATEIO_TRY(forms(part, depth + 1));
    found = RATEIO_TRY(cross(found, *others, id));
  }
  for (const bool is_exclusive : {false, true}) {
    if (!(is_exclusive ? node.one : node.any)) continue;
    const std::vector<FormId> others = RATEIO_TRY(unite(id, is_exclusive, depth));
    found = RATEIO_TRY(cross(found, others, id));
  }
  if (node.is_nullable) {
    Form null;
    null.origin = id;
    null.types = bit(Type::kNull);
    found.push_back(keep(std::move(null)));
  }
  return found;
}

Result<const std::vector<FormId>*> Schema::forms(NodeId id, int depth) {
  RATEIO_TRY(budget_.spend(1));
  const auto [found, is_new] = expansions_.try_emplace(id);
  if (found->second) return &*found->second;
  if (!is_new) {
    return fail(Code::kInvalid,
                "the schema at {} refers to itself with no array or object in between",
                nodes_[id].place);
  }
  if (depth > kDeepestReference) {
    return fail(Code::kInvalid,
                "the schema at {} is behind more than the limit of {} references and unions",
                nodes_[id].place, kDeepestReference);
  }
  found->second = RATEIO_TRY(expand(id, depth));
  return &*found->second;
}

}  // namespace rateio::language::schema
