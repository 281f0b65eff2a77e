// Turns the nodes of a Schema into the rules of a Grammar.
//
// The arrays or objects of a union are read in step, as one: a rule stands for all that still fit
// the text so far. So what they have in common costs one stack, however deep it is nested.
#pragma once

#include <array>

#include "language/schema/grammar.h"
#include "language/schema/judge.h"

namespace rateio::language::schema {

// A larger "maxItems" or "maxProperties" counts as this.
inline constexpr uint64_t kMostCounted = 1024;

class Converter {
 public:
  Converter(Schema& schema, Grammar& grammar, Budget& budget);

  // The JSON text of a value that matches.
  Result<Symbol> convert(NodeId node);

  // Nothing, a space, or a line break and an indent.
  Symbol gap() const { return gap_; }
  Symbol colon() const { return colon_; }
  Symbol comma() const { return comma_; }

 private:
  using AtomId = uint32_t;
  using Atoms = std::vector<AtomId>;

  // One way to write a value: a literal, the rule of a string or number, or an array or object.
  struct Atom {
    Type type = Type::kNull;
    std::string_view literal;
    std::optional<Symbol> rule;
    const Form* form = nullptr;
  };

  // How far one array or object has come.
  struct Cursor {
    AtomId atom = 0;
    // The first of its properties, or of its unique items, that may still come.
    uint32_t position = 0;
    // Of its members, as far as that matters.
    uint32_t count = 0;

    friend auto operator<=>(const Cursor&, const Cursor&) = default;
  };
  using Cursors = std::vector<Cursor>;

  // A value that may come next, and where it leads.
  struct Move {
    NodeId node = 0;
    Cursor to;
    // Where only one of the node's atoms will do.
    std::optional<AtomId> only;

    friend auto operator<=>(const Move&, const Move&) = default;
  };
  using Moves = std::vector<Move>;

  // The rest of an array or object: after its opening, or else after a member.
  struct Rest {
    Cursors cursors;
    bool is_first = false;

    friend auto operator<=>(const Rest&, const Rest&) = default;
  };

  // converter.cc
  Result<const Atoms*> atoms_of(NodeId node);
  Result<const Atoms*> atoms_of_form(FormId id);
  Result<> add_literal(const wire::Json& value, const Form& form, Atoms& atoms);
  Result<AtomId> add_typed(Form form, Type type);
  Result<Symbol> string_rule(const Strings& strings, NodeId origin);
  Result<> settle_array(Form& form);
  Result<> settle_object(Form& form);
  AtomId add(Atom atom);
  Symbol value(const Atoms& atoms);
  Symbol nothing(NodeId node);

  // containers.cc
  Symbol rest(Cursors cursors, bool is_first);
  Result<> define(const Rest& rest, Symbol symbol);
  Result<Moves> item_moves(const Cursor& cursor);
  Result<std::vector<Sequence>> next_member(const Cursors& cursors);
  Result<std::vector<Sequence>> unlisted_member(const Cursors& cursors,
                                                std::map<std::string_view, Moves>& listed);
  Result<Symbol> unlisted_name(NodeId names, const std::vector<std::string>& listed);
  // A value, and the rest of whatever it leaves open.
  Result<Sequence> follow(const Moves& moves);
  Sequence fork(const std::map<Cursors, Atoms>& groups);

  Schema& schema_;
  Grammar& grammar_;
  Budget& budget_;
  Judge judge_;
  Symbol gap_ = 0;
  Symbol colon_ = 0;
  Symbol comma_ = 0;

  std::deque<Atom> atoms_;
  std::deque<Form> containers_;
  std::map<LiteralId, AtomId> literal_atoms_;
  std::map<Symbol, AtomId> rule_atoms_;
  std::map<NodeId, Atoms> node_atoms_;
  std::map<FormId, Atoms> form_atoms_;
  std::map<Strings, Symbol> strings_;
  std::map<Numbers, Symbol> numbers_;
  std::map<Atoms, Symbol> values_;
  std::map<Moves, Sequence> followed_;
  std::map<std::string_view, std::string> quoted_;
  std::map<Rest, Symbol> rests_;
  // They wait their turn, so that a deep schema does not deepen the stack.
  std::deque<const std::pair<const Rest, Symbol>*> undefined_;
};

}  // namespace rateio::language::schema
