// JSON schemas as a graph, in which references, unions and intersections are worked out on demand.
#pragma once

#include <deque>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "language/schema/pattern.h"
#include "wire/json.h"

namespace rateio::language::schema {

using NodeId = uint32_t;
using FormId = uint32_t;
using LiteralId = uint32_t;
using PatternId = uint32_t;

// The schema `true`, and the one form that it has.
inline constexpr NodeId kAnything = 0;
inline constexpr FormId kAnyForm = 0;
// The schema `false`.
inline constexpr NodeId kNothing = 1;

inline constexpr size_t kMostForms = 1024;
inline constexpr int kDeepestReference = 128;
inline constexpr uint64_t kLargestStep = 1000;

enum class Type { kNull, kBoolean, kNumber, kString, kArray, kObject };

constexpr unsigned bit(Type type) { return 1U << static_cast<unsigned>(type); }
Type type_of(const wire::Json& value);
// A long double holds every int64_t and every double.
std::optional<long double> number_in(const wire::Json& value);
// Values that JSON Schema calls equal have the same.
std::string canonical_text(const wire::Json& value);

struct Count {
  uint64_t least = 0;
  std::optional<uint64_t> most;

  bool allows(uint64_t count) const { return count >= least && count <= most.value_or(count); }
  void narrow(const Count& other);
  friend auto operator<=>(const Count&, const Count&) = default;
};

struct Numbers {
  struct Bound {
    long double value = 0;
    bool is_exclusive = false;

    friend auto operator<=>(const Bound&, const Bound&) = default;
  };

  Bound low{-std::numeric_limits<long double>::infinity()};
  Bound high{std::numeric_limits<long double>::infinity()};
  // They are multiples of it, unless it is 0.
  uint64_t step = 0;

  bool allows(long double number) const;
  void narrow(const Numbers& other);
  friend auto operator<=>(const Numbers&, const Numbers&) = default;
};

struct Strings {
  Count length;
  std::vector<PatternId> patterns;
  // Only Judge and Converter set it.
  std::vector<std::string> banned;

  friend auto operator<=>(const Strings&, const Strings&) = default;
};

struct Arrays {
  Count length;
  std::vector<NodeId> prefix;
  NodeId rest = kAnything;
  // The node that asks for unique items, if one does.
  std::optional<NodeId> unique;

  NodeId item(uint64_t index) const { return index < prefix.size() ? prefix[index] : rest; }
  friend bool operator==(const Arrays&, const Arrays&) = default;
};

struct Objects {
  struct Property {
    std::string_view name;
    NodeId value = kAnything;
    bool is_required = false;

    friend bool operator==(const Property&, const Property&) = default;
  };

  Count size;
  std::vector<Property> properties;
  NodeId rest = kAnything;
  NodeId names = kAnything;
  // Whether "properties" was given, and "additionalProperties".
  bool lists_properties = false;
  bool mentions_rest = false;

  // A schema that lists properties and is silent on others allows those, but hardly wants them.
  bool writes_rest() const { return mentions_rest || !lists_properties; }
  const Property* find(std::string_view name) const;
  NodeId value(std::string_view name) const;
  friend bool operator==(const Objects&, const Objects&) = default;
};

// A schema with no choice left in it, other than of a type.
struct Form {
  // A schema that the value must not match: another branch of a "oneOf", or a "not".
  struct Rival {
    NodeId node = 0;
    // The node that has that keyword.
    NodeId owner = 0;
    bool is_branch = false;
  };

  NodeId origin = kAnything;
  unsigned types = bit(Type::kObject) * 2 - 1;
  std::optional<std::vector<LiteralId>> literals;
  Numbers numbers;
  Strings strings;
  Arrays arrays;
  Objects objects;
  std::vector<Rival> rivals;
};

struct Node {
  // A JSON pointer, fit for a message.
  std::string place;
  // A value matches this, every one of `all`, some of `any` and just one of `one`.
  FormId own = kAnyForm;
  std::vector<NodeId> all;
  std::optional<std::vector<NodeId>> any;
  std::optional<std::vector<NodeId>> one;
  // Or else it is null.
  bool is_nullable = false;
};

// It points into the documents that it has read. References to its parts stay valid as it grows.
class Schema {
 public:
  struct Literal {
    const wire::Json* value = nullptr;
    std::string text;
  };

  explicit Schema(Budget& budget);

  // `name` comes before the # of its places.
  Result<NodeId> read(const wire::Json& document, std::string_view name);

  // A value matches the node if it matches any of these.
  Result<const std::vector<FormId>*> forms(NodeId id, int depth = 0);
  // What matches both.
  NodeId meet(NodeId a, NodeId b);
  // A form that only this array or object matches, with no literal but in its parts.
  Form spell_out(const wire::Json& value, NodeId origin);

  NodeId add(Form form);
  const Node& node(NodeId id) const { return nodes_[id]; }
  const Form& form(FormId id) const { return forms_[id]; }
  const Pattern& pattern(PatternId id) const { return patterns_[id]; }
  const Literal& literal(LiteralId id) const { return literals_[id]; }
  LiteralId intern(const wire::Json& value);

 private:
  friend class Reader;

  NodeId add(Node node);
  FormId keep(Form form);
  Result<std::vector<FormId>> expand(NodeId id, int depth);
  Result<std::vector<FormId>> unite(NodeId owner, bool is_exclusive, int depth);
  Result<std::vector<FormId>> cross(const std::vector<FormId>& a, const std::vector<FormId>& b,
                                    NodeId owner);
  FormId meet_forms(FormId a, FormId b);
  void narrow(Arrays& arrays, const Arrays& other);
  void narrow(Objects& objects, const Objects& other);

  Budget& budget_;
  std::deque<Node> nodes_;
  std::deque<Form> forms_;
  std::deque<Pattern> patterns_;
  std::deque<Literal> literals_;
  std::map<std::string_view, LiteralId> literal_ids_;
  // By keyword and text. Nothing for a format that is an annotation.
  std::map<std::pair<std::string_view, std::string_view>, std::optional<PatternId>> pattern_ids_;
  // By what they say, so that equal parts of a union are seen to be equal.
  std::map<std::string, NodeId> node_ids_;
  // What meet() made, by its parts and the other way round.
  std::map<std::vector<NodeId>, NodeId> meetings_;
  std::map<NodeId, const std::vector<NodeId>*> parts_;
  std::map<std::pair<FormId, FormId>, FormId> met_forms_;
  // Nothing while it is being worked out.
  std::map<NodeId, std::optional<std::vector<FormId>>> expansions_;
};

}  // namespace rateio::language::schema
