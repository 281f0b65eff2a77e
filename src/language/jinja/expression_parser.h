// Reads expressions from a template's tokens. Whatever fails throws a Refusal.
#pragma once

#include "language/jinja/lexer.h"
#include "language/jinja/syntax.h"

namespace rateio::language::jinja {

class ExpressionParser {
 public:
  // Held for each level of recursion.
  class Level {
   public:
    explicit Level(ExpressionParser& parser);
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --parser_.depth_; }

   private:
    ExpressionParser& parser_;
  };

  // Keeps `line` at that of the token last taken or refused.
  ExpressionParser(std::vector<Token> tokens, uint32_t& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& peek(size_t ahead = 0) const;
  const Token& take();
  // These are for a name or a symbol.
  bool at(std::string_view text, size_t ahead = 0) const;
  bool accept(std::string_view text);
  void expect(std::string_view text);
  const std::string& expect(Token::Kind kind, std::string_view what);

  Expression expression();
  // Stops before an "if".
  Expression unconditional();
  // One expression, or several with commas, which are a tuple.
  Expression tuple(Expression (ExpressionParser::*item)() = &ExpressionParser::expression);
  // What a "set" or a "for" assigns to.
  Expression target();
  // From the filter's name on.
  Expression filter(Expression subject);

 private:
  [[noreturn]] void unexpected(std::string_view wanted);

  Expression conjunction();
  Expression negation();
  Expression binary(int precedence);
  std::optional<Operator> accept_operator(int precedence);
  Expression unary();
  Expression filtered(Expression subject);
  Expression test(Expression subject);
  Expression primary();
  Expression collection(Expression::Kind kind, std::string_view closer);
  Expression postfix(Expression object);
  Expression subscript(Expression object);
  void arguments(Expression& call);

  std::vector<Token> tokens_;
  size_t next_ = 0;
  size_t depth_ = 0;
  uint32_t& line_;
};

}  // namespace rateio::language::jinja
