// Reads the keywords of a document into a Schema's nodes.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "language/schema/schema.h"
#include "wire/json_pointer.h"

namespace rateio::language::schema {
namespace {

using wire::Json;

constexpr size_t kLongestProperty = 1024;

constexpr auto kUnenforced = std::to_array<std::string_view>(
    {"if", "contains", "patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
     "unevaluatedItems", "unevaluatedProperties", "$dynamicRef", "$recursiveRef"});

// In the order of Type.
constexpr auto kTypeNames =
    std::to_array<std::string_view>({"null", "boolean", "number", "string", "array", "object"});

std::string below(const std::string& place, std::string_view name) {
  constexpr size_t kLongestName = 64;
  return wire::pointer_to(place, printable(name.substr(0, kLongestName)));
}

}  // namespace

class Reader {
 public:
  Reader(Schema& schema, const Json& document, std::string_view name)
      : schema_(schema), document_(document), top_(std::string(name) + '#') {}

  Result<NodeId> read_document() {
    const NodeId root = RATEIO_TRY(resolve("#", top_));
    // Targets wait their turn, so that a chain of references does not deepen the stack.
    while (!unread_.empty()) {
      const Target target = unread_.back();
      unread_.pop_back();
      is_rebased_ = target.is_rebased;
      const NodeId read_as = RATEIO_TRY(read(*target.json, schema_.nodes_[target.node].place));
      schema_.nodes_[target.node].all = {read_as};
    }
    return root;
  }

 private:
  struct Target {
    const Json* json = nullptr;
    NodeId node = 0;
    bool is_rebased = false;
  };

  // One schema object, while it is read.
  struct Draft {
    const Json& json;
    Node node;
    Form form{};
    // Its keywords that count, with its subschemas as numbers.
    std::string says;
    bool has_own_form = false;
  };

  static std::unexpected<Error> malformed(const Draft& draft, std::string_view keyword,
                                          std::string_view wanted) {
    return fail(Code::kInvalid, "\"{}\" at {} must be {}", keyword, draft.node.place, wanted);
  }

  static std::unexpected<Error> unenforced(const Draft& draft, std::string_view keyword,
                                           std::string_view reason) {
    return fail(Code::kInvalid, "\"{}\" at {} cannot be enforced: {}", keyword, draft.node.place,
                reason);
  }

  bool has_own_base(const Json& json) const {
    const Json* id = json.find("$id");
    const auto* text = id == nullptr ? nullptr : id->as<std::string>();
    return &json != &document_ && text != nullptr && !text->starts_with('#');
  }

  Result<NodeId> resolve(std::string_view reference, const std::string& from) {
    if (const auto known = references_.find(reference); known != references_.end()) {
      return known->second;
    }
    if (reference != "#" && !reference.starts_with("#/")) {
      return fail(Code::kInvalid, R"("$ref" at {} is {}, but must be "#" or start with "#/")", from,
                  quote(reference));
    }
    Target target{&document_};
    std::string place = top_;
    for (std::string_view rest = reference.substr(1); !rest.empty();) {
      const size_t end = std::min(rest.find('/', 1), rest.size());
      const std::string name = wire::unescape_pointer(rest.substr(1, end - 1));
      rest.remove_prefix(end);
      const auto* members = target.json->as<Json::Object>();
      RATEIO_TRY(schema_.budget_.spend(4 + (members == nullptr ? 0 : members->size() / 8)));
      target.is_rebased |= has_own_base(*target.json);
      target.json = child_of(*target.json, name);
      if (target.json == nullptr) {
        return fail(Code::kInvalid, "\"$ref\" at {} is {}, which does not exist", from,
                    quote(reference));
      }
      place = below(place, name);
    }
    target.node = schema_.add(Node{std::move(place)});
    unread_.push_back(target);
    return references_[reference] = target.node;
  }

  Result<NodeId> read(const Json& json, const std::string& place) {
    RATEIO_TRY(schema_.budget_.spend(16 + place.size() / 16));
    if (const auto* allows = json.as<bool>()) {
      return *allows ? kAnything : schema_.add(Node{place, kAnyForm, {kNothing}});
    }
    const auto* members = json.as<Json::Object>();
    if (members == nullptr) {
      return fail(Code::kInvalid, "the schema at {} must be an object or a boolean, not {}", place,
                  type_name(json));
    }
    RATEIO_TRY(schema_.budget_.spend(4 * members->size()));
    const bool was_rebased = is_rebased_;
    is_rebased_ |= has_own_base(json);
    Draft draft{json, {place}};
    RATEIO_TRY(read_keywords(draft));
    is_rebased_ = was_rebased;
    RATEIO_TRY(schema_.budget_.spend(draft.says.size() / 16));
    if (draft.says.empty()) return kAnything;

    const auto [found, is_new] = schema_.node_ids_.try_emplace(std::move(draft.says));
    if (!is_new) return found->second;
    const NodeId id = found->second = schema_.add(std::move(draft.node));
    if (draft.has_own_form) {
      draft.form.origin = id;
      if (draft.form.arrays.unique) draft.form.arrays.unique = id;
      for (Form::Rival& rival : draft.form.rivals) rival.owner = id;
      schema_.nodes_[id].own = schema_.keep(std::move(draft.form));
    }
    return id;
  }

  Result<> read_keywords(Draft& draft) {
    for (const std::string_view keyword : kUnenforced) {
      if (draft.json.find(keyword) != nullptr) {
        return unenforced(draft, keyword, "the keyword is not supported");
      }
    }
    RATEIO_TRY(read_types(draft));
    RATEIO_TRY(read_literals(draft));
    RATEIO_TRY(read_numbers(draft));
    RATEIO_TRY(read_strings(draft));
    RATEIO_TRY(read_arrays(draft));
    RATEIO_TRY(read_objects(draft));
    read_discriminator(draft);
    for (const Objects::Property& property : draft.form.objects.properties) {
      if (property.name.size() <= kLongestProperty) continue;
      return fail(Code::kInvalid, "the property {} at {} is longer than the limit of {} bytes",
                  quote(property.name), draft.node.place, kLongestProperty);
    }
    if (const std::optional<NodeId> rival = RATEIO_TRY(subschema(draft, "not"))) {
      draft.form.rivals.push_back({*rival});
    }
    draft.has_own_form = !draft.says.empty();
    return read_combinations(draft);
  }

  // The value of a keyword that holds no subschema.
  static const Json* plain(Draft& draft, std::string_view keyword) {
    const Json* value = draft.json.find(keyword);
    if (value != nullptr) append_json(draft.says.append(" ").append(keyword) += '=', *value);
    return value;
  }

  static Result<bool> flag(Draft& draft, std::string_view keyword) {
    const Json* value = plain(draft, keyword);
    if (value == nullptr) return false;
    if (value->as<bool>() == nullptr) return malformed(draft, keyword, "true or false");
    return *value->as<bool>();
  }

  static Result<std::optional<uint64_t>> whole(Draft& draft, std::string_view keyword) {
    const Json* value = plain(draft, keyword);
    if (value == nullptr) return std::nullopt;
    const long double number = number_in(*value).value_or(-1);
    if (number < 0 || std::trunc(number) != number) {
      return malformed(draft, keyword, "a whole number that is not negative");
    }
    return static_cast<uint64_t>(std::min(number, 1e18L));
  }

  static Result<Count> count(Draft& draft, std::string_view least, std::string_view most) {
    const std::optional<uint64_t> low = RATEIO_TRY(whole(draft, least));
    return Count{low.value_or(0), RATEIO_TRY(whole(draft, most))};
  }

  Result<NodeId> part(Draft& draft, const Json& json, const std::string& place) {
    const NodeId id = RATEIO_TRY(read(json, place));
    // Each `false` has a node of its own, for the sake of its place.
    draft.says += ':' + std::to_string(json == Json{false} ? kNothing : id);
    return id;
  }

  Result<std::optional<NodeId>> subschema(Draft& draft, std::string_view keyword) {
    const Json* value = draft.json.find(keyword);
    if (value == nullptr) return std::nullopt;
    draft.says.append(" ").append(keyword);
    return part(draft, *value, below(draft.node.place, keyword));
  }

  Result<std::optional<std::vector<NodeId>>> subschemas(Draft& draft, std::string_view keyword) {
    const Json* value = draft.json.find(keyword);
    if (value == nullptr) return std::nullopt;
    const auto* items = value->as<Json::Array>();
    if (items == nullptr) return malformed(draft, keyword, "an array of schemas");
    draft.says.append(" ").append(keyword);
    const std::string place = below(draft.node.place, keyword);
    std::vector<NodeId> ids;
    for (const Json& item : *items) {
      ids.push_back(RATEIO_TRY(part(draft, item, below(place, std::to_string(ids.size())))));
    }
    return ids;
  }

  static Result<> read_types(Draft& draft) {
    const Json* value = plain(draft, "type");
    if (value == nullptr) return {};
    const auto* list = value->as<Json::Array>();
    unsigned types = 0;
    bool has_integer = false;
    for (const Json& item : list == nullptr ? std::span(value, 1) : std::span(*list)) {
      const auto* name = item.as<std::string>();
      const auto* found = name == nullptr ? kTypeNames.end() : std::ranges::find(kTypeNames, *name);
      if (found != kTypeNames.end()) {
        types |= bit(static_cast<Type>(found - kTypeNames.begin()));
      } else if (name != nullptr && *name == "integer") {
        has_integer = true;
      } else {
        return fail(Code::kInvalid,
                    "\"type\" at {} has {}, which is none of object, array, string, integer, "
                    "number, boolean and null",
                    draft.node.place, quote(name == nullptr ? to_string(item) : *name));
      }
    }
    if (has_integer && (types & bit(Type::kNumber)) == 0) draft.form.numbers.step = 1;
    draft.form.types = types | (has_integer ? bit(Type::kNumber) : 0);
    return {};
  }

  Result<> read_literals(Draft& draft) {
    std::optional<std::vector<LiteralId>>& literals = draft.form.literals;
    if (const Json* value = plain(draft, "enum")) {
      const auto* items = value->as<Json::Array>();
      if (items == nullptr) return malformed(draft, "enum", "an array");
      literals.emplace();
      for (const Json& item : *items) {
        literals->push_back(schema_.intern(item));
        RATEIO_TRY(schema_.budget_.spend(0));
      }
    }
    if (const Json* value = plain(draft, "const")) {
      const LiteralId id = schema_.intern(*value);
      const bool is_allowed = !literals || std::ranges::contains(*literals, id);
      literals.emplace(is_allowed ? 1 : 0, id);
    }
    return {};
  }

  static Result<> read_bound(Draft& draft, std::string_view inclusive, std::string_view exclusive,
                             Numbers::Bound Numbers::* side) {
    // Draft 4 has a flag where later drafts have a second bound.
    bool is_flagged = false;
    for (const std::string_view keyword : {exclusive, inclusive}) {
      const Json* value = plain(draft, keyword);
      if (value == nullptr) continue;
      if (keyword == exclusive && value->as<bool>() != nullptr) {
        is_flagged = *value->as<bool>();
        continue;
      }
      const std::optional<long double> number = number_in(*value);
      if (!number) return malformed(draft, keyword, "a number");
      Numbers numbers;
      numbers.*side = {*number, is_flagged || keyword == exclusive};
      draft.form.numbers.narrow(numbers);
    }
    return {};
  }

  static Result<> read_numbers(Draft& draft) {
    RATEIO_TRY(read_bound(draft, "minimum", "exclusiveMinimum", &Numbers::low));
    RATEIO_TRY(read_bound(draft, "maximum", "exclusiveMaximum", &Numbers::high));
    const Json* value = plain(draft, "multipleOf");
    if (value == nullptr) return {};
    const long double step = number_in(*value).value_or(0);
    if (step <= 0) return malformed(draft, "multipleOf", "a number above 0");
    if (std::trunc(step) != step || step > kLargestStep) {
      return unenforced(draft, "multipleOf",
                        "it is no whole number up to " + std::to_string(kLargestStep));
    }
    draft.form.numbers.step = static_cast<uint64_t>(step);
    return {};
  }

  Result<> read_strings(Draft& draft) {
    draft.form.strings.length = RATEIO_TRY(count(draft, "minLength", "maxLength"));
    for (const std::string_view keyword : {"pattern", "format"}) {
      const Json* value = plain(draft, keyword);
      if (value == nullptr) continue;
      const auto* text = value->as<std::string>();
      if (text == nullptr) return malformed(draft, keyword, "a string");
      const auto [found, is_new] = schema_.pattern_ids_.try_emplace({keyword, *text});
      if (is_new) {
        Result<std::optional<Pattern>> pattern =
            keyword == "format"
                ? compile_format(*text, schema_.budget_)
                : Result<std::optional<Pattern>>(compile_pattern(*text, schema_.budget_));
        if (!pattern) return unenforced(draft, keyword, pattern.error().message);
        if (*pattern) {
          found->second = static_cast<PatternId>(schema_.patterns_.size());
          schema_.patterns_.push_back(**std::move(pattern));
        }
      }
      if (found->second) draft.form.strings.patterns.push_back(*found->second);
    }
    return {};
  }

  Result<> read_arrays(Draft& draft) {
    Arrays& arrays = draft.form.arrays;
    arrays.length = RATEIO_TRY(count(draft, "minItems", "maxItems"));
    if (RATEIO_TRY(flag(draft, "uniqueItems"))) arrays.unique = kAnything;
    // Before 2020, a tuple was a list under "items".
    const Json* items = draft.json.find("items");
    const bool is_old = items != nullptr && items->as<Json::Array>() != nullptr &&
                        draft.json.find("prefixItems") == nullptr;
    arrays.prefix = RATEIO_TRY(subschemas(draft, is_old ? "items" : "prefixItems"))
                        .value_or(std::vector<NodeId>{});
    arrays.rest =
        RATEIO_TRY(subschema(draft, is_old ? "additionalItems" : "items")).value_or(kAnything);
    return {};
  }

  Result<> read_objects(Draft& draft) {
    Objects& objects = draft.form.objects;
    objects.size = RATEIO_TRY(count(draft, "minProperties", "maxProperties"));
    objects.names = RATEIO_TRY(subschema(draft, "propertyNames")).value_or(kAnything);
    const std::optional<NodeId> rest = RATEIO_TRY(subschema(draft, "additionalProperties"));
    objects.rest = rest.value_or(kAnything);
    objects.mentions_rest = rest && *draft.json.find("additionalProperties") != Json{false};
    objects.lists_properties = rest && !objects.mentions_rest;

    std::map<std::string_view, size_t> places;
    if (const Json* value = draft.json.find("properties")) {
      const auto* members = value->as<Json::Object>();
      if (members == nullptr) return malformed(draft, "properties", "an object");
      objects.lists_properties = true;
      draft.says += " properties";
      const std::string place = below(draft.node.place, "properties");
      for (const auto& [name, member] : *members) {
        append_json(draft.says, Json{name});
        places[name] = objects.properties.size();
        objects.properties.push_back({name, RATEIO_TRY(part(draft, member, below(place, name)))});
      }
    }
    const Json* required = plain(draft, "required");
    if (required == nullptr) return {};
    const auto* names = required->as<Json::Array>();
    if (names == nullptr) return malformed(draft, "required", "an array of names");
    RATEIO_TRY(schema_.budget_.spend(8 * names->size()));
    for (const Json& item : *names) {
      const auto* name = item.as<std::string>();
      if (name == nullptr) return malformed(draft, "required", "an array of names");
      const auto [found, is_new] = places.try_emplace(*name, objects.properties.size());
      if (is_new) objects.properties.push_back({*name, objects.rest});
      objects.properties[found->second].is_required = true;
    }
    return {};
  }

  // OpenAPI's. pydantic needs the tag even where it has a default, and so is not required.
  static void read_discriminator(Draft& draft) {
    const Json* value = plain(draft, "discriminator");
    const Json* member = value == nullptr ? nullptr : value->find("propertyName");
    const auto* name = member == nullptr ? nullptr : member->as<std::string>();
    Objects& objects = draft.form.objects;
    if (name != nullptr && objects.find(*name) == nullptr) {
      objects.properties.insert(objects.properties.begin(), {*name, objects.rest, true});
    }
  }

  Result<> read_combinations(Draft& draft) {
    Node& node = draft.node;
    node.all = RATEIO_TRY(subschemas(draft, "allOf")).value_or(std::vector<NodeId>{});
    node.any = RATEIO_TRY(subschemas(draft, "anyOf"));
    node.one = RATEIO_TRY(subschemas(draft, "oneOf"));
    node.is_nullable = RATEIO_TRY(flag(draft, "nullable"));
    const Json* value = draft.json.find("$ref");
    if (value == nullptr) return {};
    const auto* reference = value->as<std::string>();
    if (reference == nullptr) return malformed(draft, "$ref", "a string");
    if (is_rebased_) return unenforced(draft, "$ref", "it stands under an inner \"$id\"");
    const NodeId target = RATEIO_TRY(resolve(*reference, node.place));
    node.all.insert(node.all.begin(), target);
    draft.says += " $ref:" + std::to_string(target);
    return {};
  }

  Schema& schema_;
  const Json& document_;
  const std::string top_;
  std::map<std::string_view, NodeId> references_;
  std::vector<Target> unread_;
  // Whether an inner "$id" has changed what "#" means.
  bool is_rebased_ = false;
};

Result<NodeId> Schema::read(const Json& document, std::string_view name) {
  return Reader(*this, document, name).read_document();
}

}  // namespace rateio::language::schema
