// Reads a template's tags.
#include <algorithm>
#include <utility>

#include "base/text.h"
#include "language/jinja/expression_parser.h"

namespace rateio::language::jinja {
namespace {

using Clause = Statement::Kind;

class Parser {
 public:
  Parser(std::vector<Token> tokens, uint32_t& line) : in_(std::move(tokens), line), line_(line) {}

  // Up to the end, or to the name of a tag in `enders`, of which the last closes the block.
  Body body(std::initializer_list<std::string_view> enders) {
    const ExpressionParser::Level level(in_);
    const uint32_t opened = line_;
    Body statements;
    while (in_.peek().kind != Token::Kind::kEnd) {
      const Token& token = in_.take();
      if (token.kind == Token::Kind::kOpenTag &&
          std::ranges::any_of(enders, [&](std::string_view name) { return in_.at(name); })) {
        return statements;
      }
      Statement& statement = statements.emplace_back(Clause::kText, token.line);
      if (token.kind == Token::Kind::kText) {
        statement.text = token.text;
        continue;
      }
      if (token.kind == Token::Kind::kOpenTag) {
        tag(statement);
      } else {
        statement.kind = Clause::kOutput;
        statement.expressions.push_back(in_.tuple());
      }
      close();
    }
    line_ = opened;
    if (!std::empty(enders)) refuse("this tag has no {}", quote(*std::rbegin(enders)));
    return statements;
  }

 private:
  void close() { in_.expect(Token::Kind::kClose, "the end of the tag"); }

  // Closes the tag before it, and returns the name of the tag that ends it.
  std::string_view add_body(Statement& statement, std::initializer_list<std::string_view> enders) {
    in_.accept(":");
    close();
    statement.bodies.push_back(body(enders));
    return in_.take().text;
  }

  // Each of these leaves its last tag to be closed.
  void tag(Statement& statement) {
    const std::string& name = in_.expect(Token::Kind::kName, "the name of a tag");
    if (name == "if") {
      if_tag(statement);
    } else if (name == "for") {
      for_tag(statement);
    } else if (name == "set") {
      set_tag(statement);
    } else if (name == "macro") {
      macro_tag(statement);
    } else if (name == "filter") {
      statement.kind = Clause::kFilter;
      statement.expressions.push_back(filters(in_.filter({Expression::Kind::kCaptured})));
      add_body(statement, {"endfilter"});
    } else if (name == "generation") {
      statement.kind = Clause::kBlock;
      add_body(statement, {"endgeneration"});
    } else if (name == "break" || name == "continue") {
      if (!in_loop_) refuse("{} is outside any loop", quote(name));
      statement.kind = name == "break" ? Clause::kBreak : Clause::kContinue;
    } else {
      const bool is_stray = name.starts_with("end") || name == "else" || name == "elif";
      refuse("{} tag {}", is_stray ? "unexpected" : "unknown", quote(name));
    }
  }

  void if_tag(Statement& statement) {
    statement.kind = Clause::kIf;
    std::string_view next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(in_.tuple());
      next = add_body(statement, {"elif", "else", "endif"});
    }
    if (next == "else") add_body(statement, {"endif"});
  }

  void for_tag(Statement& statement) {
    statement.kind = Clause::kFor;
    statement.expressions.push_back(in_.tuple(&ExpressionParser::target));
    in_.expect("in");
    statement.expressions.push_back(in_.tuple(&ExpressionParser::unconditional));
    if (in_.accept("if")) statement.expressions.push_back(in_.expression());
    if (in_.accept("recursive")) refuse(R"(a "recursive" loop is not supported)");
    const bool was_in_loop = std::exchange(in_loop_, true);
    const std::string_view next = add_body(statement, {"else", "endfor"});
    in_loop_ = was_in_loop;
    if (next == "else") add_body(statement, {"endfor"});
  }

  void set_tag(Statement& statement) {
    statement.kind = Clause::kSet;
    statement.expressions.push_back(in_.tuple(&ExpressionParser::target));
    if (in_.accept("=")) {
      statement.expressions.push_back(in_.tuple());
      return;
    }
    statement.expressions.push_back(filters({Expression::Kind::kCaptured}));
    add_body(statement, {"endset"});
  }

  void macro_tag(Statement& statement) {
    statement.kind = Clause::kMacro;
    statement.text = in_.expect(Token::Kind::kName, "the macro's name");
    in_.expect("(");
    while (!in_.at(")")) {
      const std::string& name = in_.expect(Token::Kind::kName, "a parameter");
      statement.expressions.push_back(in_.accept("=") ? in_.expression() : Expression{});
      statement.expressions.back().keyword = name;
      if (!in_.accept(",")) break;
    }
    in_.expect(")");
    const bool was_in_loop = std::exchange(in_loop_, false);
    add_body(statement, {"endmacro"});
    in_loop_ = was_in_loop;
  }

  Expression filters(Expression subject) {
    while (in_.accept("|")) subject = in_.filter(std::move(subject));
    return subject;
  }

  ExpressionParser in_;
  uint32_t& line_;
  bool in_loop_ = false;
};

}  // namespace

Result<std::shared_ptr<const Program>> parse(std::string_view source) {
  if (source.size() > kLongestSource) {
    return fail(Code::kInvalid, "the chat template has {} bytes, more than the limit of {}",
                source.size(), kLongestSource);
  }
  if (!is_utf8(source)) return fail(Code::kInvalid, "the chat template is not valid UTF-8");
  uint32_t line = 1;
  try {
    return std::make_shared<const Program>(Parser(tokenize(source, line), line).body({}));
  } catch (const Refusal& refusal) {
    return fail(Code::kInvalid, "line {} of the chat template: {}", line, refusal.error.message);
  }
}

}  // namespace rateio::language::jinja
