#include "language/jinja/expression_parser.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "language/jinja/builtins.h"

namespace rateio::language::jinja {
namespace {

using Form = Expression::Kind;

struct Spelling {
  std::string_view text;
  Operator op;
  int precedence;
};

constexpr int kComparing = 0;
constexpr int kTightest = 4;
constexpr auto kSpellings = std::to_array<Spelling>({
    {"==", Operator::kEqual, 0},
    {"!=", Operator::kUnequal, 0},
    {"<", Operator::kLess, 0},
    {"<=", Operator::kAtMost, 0},
    {">", Operator::kGreater, 0},
    {">=", Operator::kAtLeast, 0},
    {"in", Operator::kIn, 0},
    {"+", Operator::kAdd, 1},
    {"-", Operator::kSubtract, 1},
    {"~", Operator::kJoin, 2},
    {"*", Operator::kMultiply, 3},
    {"/", Operator::kDivide, 3},
    {"//", Operator::kFloorDivide, 3},
    {"%", Operator::kModulo, 3},
    {"**", Operator::kPower, 4},
});

void check_depth(size_t depth) {
  if (depth > kDeepestSyntax) refuse("it is nested deeper than the limit of {}", kDeepestSyntax);
}

// A chain such as "a.b.c" deepens the tree with no recursion here, so its height is checked too.
void add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  check_depth(parent.height);
  parent.operands.push_back(std::move(operand));
}

Expression around(Form kind, Expression operand, std::string_view text = "") {
  Expression parent{kind, std::string(text)};
  add(parent, std::move(operand));
  return parent;
}

Expression constant(const Value& value) { return {.value = value}; }

template <typename T>
Expression number(const std::string& text) {
  T value{};
  if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
    refuse("the number {} is out of range", quote(text));
  }
  return constant({value});
}

}  // namespace

ExpressionParser::Level::Level(ExpressionParser& parser) : parser_(parser) {
  check_depth(++parser.depth_);
}

const Token& ExpressionParser::peek(size_t ahead) const {
  return tokens_[std::min(next_ + ahead, tokens_.size() - 1)];
}

const Token& ExpressionParser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++next_;
  return token;
}

bool ExpressionParser::at(std::string_view text, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
         token.text == text;
}

bool ExpressionParser::accept(std::string_view text) {
  if (!at(text)) return false;
  take();
  return true;
}

void ExpressionParser::expect(std::string_view text) {
  if (!accept(text)) unexpected(quote(text));
}

const std::string& ExpressionParser::expect(Token::Kind kind, std::string_view what) {
  if (peek().kind != kind) unexpected(what);
  return take().text;
}

void ExpressionParser::unexpected(std::string_view wanted) {
  refuse("expected {} but found {}", wanted, quote(take().text));
}

Expression ExpressionParser::expression() {
  const Level level(*this);
  Expression value = unconditional();
  while (accept("if")) {
    Expression choice = around(Form::kConditional, unconditional());
    add(choice, std::move(value));
    add(choice, accept("else") ? expression() : Expression{});
    value = std::move(choice);
  }
  return value;
}

Expression ExpressionParser::tuple(Expression (ExpressionParser::*item)()) {
  Expression first = (this->*item)();
  if (!at(",")) return first;
  Expression items = around(Form::kTuple, std::move(first));
  while (accept(",") && peek().kind != Token::Kind::kClose && !at(")") && !at("in")) {
    add(items, (this->*item)());
  }
  return items;
}

Expression ExpressionParser::target() {
  const Level level(*this);
  if (accept("(")) {
    Expression targets = tuple(&ExpressionParser::target);
    expect(")");
    return targets;
  }
  Expression name{Form::kName, expect(Token::Kind::kName, "a name")};
  if (!accept(".")) return name;
  return around(Form::kAttribute, std::move(name), expect(Token::Kind::kName, "a name"));
}

Expression ExpressionParser::unconditional() {
  Expression first = conjunction();
  if (!at("or")) return first;
  Expression any = around(Form::kOr, std::move(first));
  while (accept("or")) add(any, conjunction());
  return any;
}

Expression ExpressionParser::conjunction() {
  Expression first = negation();
  if (!at("and")) return first;
  Expression all = around(Form::kAnd, std::move(first));
  while (accept("and")) add(all, negation());
  return all;
}

Expression ExpressionParser::negation() {
  if (!accept("not")) return binary(kComparing);
  const Level level(*this);
  return around(Form::kNot, negation());
}

std::optional<Operator> ExpressionParser::accept_operator(int precedence) {
  if (precedence == kComparing && at("in", 1) && accept("not") && accept("in")) {
    return Operator::kNotIn;
  }
  for (const Spelling& spelling : kSpellings) {
    if (spelling.precedence == precedence && accept(spelling.text)) return spelling.op;
  }
  return std::nullopt;
}

Expression ExpressionParser::binary(int precedence) {
  if (precedence > kTightest) return filtered(unary());
  Expression first = binary(precedence + 1);
  std::optional<Operator> op = accept_operator(precedence);
  if (!op) return first;
  Expression chain =
      around(precedence == kComparing ? Form::kComparison : Form::kArithmetic, std::move(first));
  for (; op; op = accept_operator(precedence)) {
    add(chain, binary(precedence + 1));
    chain.operands.back().after = *op;
  }
  return chain;
}

Expression ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Level level(*this);
  const Operator sign = take().text == "-" ? Operator::kSubtract : Operator::kAdd;
  Expression signed_value = around(Form::kArithmetic, constant({int64_t{0}}));
  add(signed_value, unary());
  signed_value.operands.back().after = sign;
  return signed_value;
}

Expression ExpressionParser::filtered(Expression subject) {
  while (at("|") || at("is")) {
    subject = take().text == "|" ? filter(std::move(subject)) : test(std::move(subject));
  }
  return subject;
}

Expression ExpressionParser::filter(Expression subject) {
  Expression call =
      around(Form::kFilter, std::move(subject), expect(Token::Kind::kName, "a filter"));
  call.value = {filter_named(call.text)};
  if (at("(")) arguments(call);
  return call;
}

Expression ExpressionParser::test(Expression subject) {
  const bool negated = accept("not");
  Expression call = around(Form::kFilter, std::move(subject), expect(Token::Kind::kName, "a test"));
  call.value = {test_named(call.text)};
  const Token::Kind next = peek().kind;
  const bool is_keyword = at("and") || at("or") || at("if") || at("else") || at("is");
  if (at("(")) {
    arguments(call);
  } else if (next == Token::Kind::kString || next == Token::Kind::kNumber || at("[") || at("{") ||
             (next == Token::Kind::kName && !is_keyword)) {
    add(call, postfix(primary()));
  }
  return negated ? around(Form::kNot, std::move(call)) : std::move(call);
}

Expression ExpressionParser::primary() {
  if (accept("true") || accept("True")) return constant({true});
  if (accept("false") || accept("False")) return constant({false});
  if (accept("none") || accept("None")) return constant({None{}});
  if (accept("[")) return collection(Form::kList, "]");
  if (accept("{")) return collection(Form::kDict, "}");
  if (accept("(")) {
    Expression inner = at(")") ? Expression{Form::kTuple} : tuple();
    expect(")");
    return inner;
  }
  if (peek().kind == Token::Kind::kString) {
    Expression string{Form::kString};
    while (peek().kind == Token::Kind::kString) string.text += take().text;
    return string;
  }
  if (peek().kind == Token::Kind::kNumber) {
    const std::string& text = take().text;
    return text.find_first_of(".eE") < text.size() ? number<double>(text) : number<int64_t>(text);
  }
  return {Form::kName, expect(Token::Kind::kName, "an expression")};
}

Expression ExpressionParser::collection(Form kind, std::string_view closer) {
  Expression items{kind};
  while (!at(closer)) {
    add(items, expression());
    if (kind == Form::kDict) {
      expect(":");
      add(items, expression());
    }
    if (!accept(",")) break;
  }
  expect(closer);
  return items;
}

Expression ExpressionParser::postfix(Expression object) {
  while (true) {
    if (at("(")) {
      if (object.kind == Form::kAttribute) {
        object.kind = Form::kMethod;
      } else {
        object = around(Form::kCall, std::move(object));
      }
      arguments(object);
    } else if (accept("[")) {
      object = subscript(std::move(object));
    } else if (!accept(".")) {
      return object;
    } else if (peek().kind == Token::Kind::kNumber) {
      object = around(Form::kItem, std::move(object));
      add(object, primary());
    } else {
      object = around(Form::kAttribute, std::move(object), expect(Token::Kind::kName, "a name"));
    }
  }
}

Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return at(":") || at("]") ? constant({None{}}) : expression(); };
  Expression part = around(Form::kItem, std::move(object));
  add(part, at(":") ? constant({None{}}) : expression());
  if (accept(":")) {
    part.kind = Form::kSlice;
    add(part, bound());
    add(part, accept(":") ? bound() : constant({None{}}));
  }
  expect("]");
  return part;
}

void ExpressionParser::arguments(Expression& call) {
  expect("(");
  while (!at(")")) {
    std::string keyword;
    if (at("*") || at("**")) {
      keyword = take().text;
    } else if (at("=", 1)) {
      keyword = expect(Token::Kind::kName, "a name");
      take();
    }
    add(call, expression());
    call.operands.back().keyword = std::move(keyword);
    if (!accept(",")) break;
  }
  expect(")");
}

}  // namespace rateio::language::jinja
