// A parsed template.
#pragma once

#include "language/jinja/operators.h"

namespace rateio::language::jinja {

struct Expression {
  // Each says what its operands are.
  enum class Kind {
    kConstant,
    kString,
    kName,
    kList,         // the items
    kTuple,        // the items
    kDict,         // a key, its value, and so on
    kAttribute,    // the object
    kItem,         // the object and the key
    kSlice,        // the object, start, stop and step
    kCall,         // the function, then the arguments
    kMethod,       // the object, then the arguments
    kFilter,       // the subject, then the arguments; a test is one too
    kCaptured,     // none: it is what the block around a filter wrote
    kNot,          // one
    kAnd,          // two or more
    kOr,           // two or more
    kArithmetic,   // two or more, from left to right
    kComparison,   // two or more, each with the next
    kConditional,  // the condition, and the values if it is true and if it is not
  };

  Kind kind = Kind::kConstant;
  // A string's text, or the name of a variable, attribute, method or filter.
  std::string text;
  // A constant's value, or a filter's function.
  Value value;
  std::vector<Expression> operands;
  // As an operand: what stands between it and the one before.
  Operator after = Operator::kAdd;
  // As an argument or a parameter: its name, "*" or "**", or empty.
  std::string keyword;
  // Of the tree under it.
  size_t height = 0;
};

struct Statement {
  // Each says what its expressions are.
  enum class Kind {
    kText,
    kOutput,    // the value
    kIf,        // a condition for each body but that of "else"
    kFor,       // the target, the items and any condition; a second body is that of "else"
    kSet,       // the target and the value, which is captured if there is a body
    kFilter,    // the filters of its body
    kMacro,     // the default of each parameter
    kBlock,     // none
    kBreak,     // none
    kContinue,  // none
  };

  Kind kind = Kind::kText;
  uint32_t line = 0;
  // The text, or a macro's name.
  std::string text;
  std::vector<Expression> expressions;
  std::vector<std::vector<Statement>> bodies;
};

using Body = std::vector<Statement>;

struct Program {
  Body body;
};

}  // namespace rateio::language::jinja
