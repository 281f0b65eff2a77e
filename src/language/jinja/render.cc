// Runs a parsed template.
#include <array>

#include "base/text.h"
#include "language/jinja/builtins.h"
#include "language/jinja/print.h"
#include "language/jinja/syntax.h"

namespace rateio::language::jinja {
namespace {

// The variables of the template, of a turn of a loop, of a macro's call or of a block.
struct Scope {
  Scope(Heap& heap, const Scope* around) : variables(heap), outer(around) {}

  Dict variables;
  const Scope* outer;
};

}  // namespace

struct Macro {
  const Statement* definition;
  const Scope* scope;
};

namespace {

class Renderer {
 public:
  explicit Renderer(std::time_t now) : now_(now) {}

  std::string render(const Program& program, std::span<const Variable> variables) {
    // Apart from the template's own variables, so that a client's many do not slow the search.
    Scope& given = enter(nullptr);
    for (const auto& [name, value] : variables)
      given.variables.set({name}, heap_.from_json(*value));
    for (const auto& [name, function] : functions()) given.variables.set({name}, {function});
    run(program.body, enter(&given));
    return std::move(out_);
  }

  uint32_t line() const { return line_; }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  Scope& enter(const Scope* outer) { return *heap_.make<Scope>(heap_, outer); }

  Flow run(const Body& body, Scope& scope) {
    for (const Statement& statement : body) {
      line_ = statement.line;
      if (const Flow flow = run(statement, scope); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow run(const Statement& statement, Scope& scope) {
    using Kind = Statement::Kind;
    const Heap::Level level(heap_);
    switch (statement.kind) {
      case Kind::kText:
        heap_.append(out_, statement.text);
        break;
      case Kind::kOutput:
        write(evaluate(statement.expressions[0], scope));
        break;
      case Kind::kIf:
        for (size_t i = 0; i < statement.bodies.size(); ++i) {
          if (i == statement.expressions.size() ||
              is_true(evaluate(statement.expressions[i], scope))) {
            return run(statement.bodies[i], scope);
          }
        }
        break;
      case Kind::kFor:
        return run_loop(statement, scope);
      case Kind::kSet:
      case Kind::kFilter:
        return run_set_or_filter(statement, scope);
      case Kind::kMacro:
        scope.variables.set({std::string_view(statement.text)},
                            {heap_.make<Macro>(&statement, &scope)});
        break;
      case Kind::kBlock:
        return run(statement.bodies[0], enter(&scope));
      case Kind::kBreak:
        return Flow::kBreak;
      case Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  void write(const Value& value) { heap_.append(out_, text_of(heap_, value)); }

  // Takes back what was written from `start` on. With one buffer, its limit holds for all at once.
  Value capture(size_t start) {
    const Value text = heap_.string(std::string_view(out_).substr(start));
    out_.resize(start);
    return text;
  }

  Flow run_set_or_filter(const Statement& statement, Scope& scope) {
    if (!statement.bodies.empty()) {
      const size_t start = out_.size();
      const Flow flow = run(statement.bodies[0], enter(&scope));
      captured_ = capture(start);
      if (flow != Flow::kNext) return flow;
      line_ = statement.line;
    }
    const Value value = evaluate(statement.expressions.back(), scope);
    if (statement.kind == Statement::Kind::kSet) {
      assign(statement.expressions[0], value, scope);
    } else {
      write(value);
    }
    return Flow::kNext;
  }

  Flow run_loop(const Statement& statement, Scope& outer) {
    const Expression& target = statement.expressions[0];
    Loop& loop = *heap_.make<Loop>(loop_over(statement.expressions[1], outer));
    Scope& scope = enter(&outer);
    if (statement.expressions.size() > 2) {
      ListBuilder kept(heap_);
      for (size_t i = 0; i < loop.size(); ++i) {
        assign(target, loop[i], scope);
        if (is_true(evaluate(statement.expressions[2], scope))) kept.add(loop[i]);
      }
      loop = {kept.items()};
    }
    for (size_t i = 0; i < loop.size(); ++i) {
      loop.index = i;
      scope.variables.clear();
      assign(target, loop[i], scope);
      scope.variables.set({std::string_view("loop")}, {&loop});
      if (run(statement.bodies[0], scope) == Flow::kBreak) break;
    }
    if (loop.size() > 0 || statement.bodies.size() == 1) return Flow::kNext;
    return run(statement.bodies[1], enter(&outer));
  }

  Loop loop_over(const Expression& items, const Scope& scope) {
    if (items.kind == Expression::Kind::kCall &&
        items.operands[0].kind == Expression::Kind::kName) {
      const Value function = evaluate(items.operands[0], scope);
      if (function.is<Function>() &&
          *function.as<Function>() == find_builtin(functions(), "range")) {
        return {.range = range_of(arguments(items, {}, scope))};
      }
    }
    return {items_of(heap_, evaluate(items, scope))};
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    const Heap::Level level(heap_);
    const Value name{std::string_view(target.text)};
    if (target.kind == Expression::Kind::kName) {
      scope.variables.set(name, value);
    } else if (target.kind == Expression::Kind::kAttribute) {
      const Value object = evaluate(target.operands[0], scope);
      if (!object.is<Dict*>() || object.dict()) {
        refuse("cannot set {} of {}, which is no namespace", quote(target.text), describe(object));
      }
      (*object.as<Dict*>())->set(name, value);
    } else {
      const Items items = items_of(heap_, value);
      if (items.size() != target.operands.size()) {
        refuse("cannot unpack {} values into {}", items.size(), target.operands.size());
      }
      for (size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
    }
  }

  Value evaluate(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    const Heap::Level level(heap_);
    const auto operand = [&](size_t i) { return evaluate(expression.operands[i], scope); };
    const std::string_view text = expression.text;
    switch (expression.kind) {
      case Kind::kConstant:
        return expression.value;
      case Kind::kString:
        return {text};
      case Kind::kName:
        return look_up(text, scope);
      case Kind::kList:
      case Kind::kTuple:
      case Kind::kDict:
        return collection(expression, scope);
      case Kind::kAttribute:
        return item_of(heap_, operand(0), {text});
      case Kind::kItem:
      case Kind::kSlice:
        return subscript(expression, scope);
      case Kind::kCall:
      case Kind::kMethod:
      case Kind::kFilter:
        return call(expression, scope);
      case Kind::kCaptured:
        return captured_;
      case Kind::kNot:
        return {!is_true(operand(0))};
      case Kind::kConditional:
        return operand(is_true(operand(0)) ? 1 : 2);
      default:
        return chain(expression, scope);
    }
  }

  Value look_up(std::string_view name, const Scope& innermost) {
    for (const Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (const Value* found = scope->variables.find({name})) return *found;
      heap_.spend(1);
    }
    return {Undefined{name}};
  }

  Value collection(const Expression& expression, const Scope& scope) {
    ListBuilder list(heap_);
    for (const Expression& item : expression.operands) list.add(evaluate(item, scope));
    if (expression.kind != Expression::Kind::kDict) {
      return list.finish(expression.kind == Expression::Kind::kTuple);
    }
    auto* dict = heap_.make<Dict>(heap_);
    const Items items = list.items();
    for (size_t i = 0; i < items.size(); i += 2) dict->set(items[i], items[i + 1]);
    return {dict};
  }

  Value subscript(const Expression& expression, const Scope& scope) {
    std::array<Value, 4> parts;
    for (size_t i = 0; i < expression.operands.size(); ++i) {
      parts[i] = evaluate(expression.operands[i], scope);
    }
    if (expression.kind == Expression::Kind::kItem) return item_of(heap_, parts[0], parts[1]);
    return slice_of(heap_, parts[0], parts[1], parts[2], parts[3]);
  }

  Value chain(const Expression& expression, const Scope& scope) {
    using Kind = Expression::Kind;
    Value left = evaluate(expression.operands[0], scope);
    for (const Expression& operand : std::span(expression.operands).subspan(1)) {
      if (expression.kind == (is_true(left) ? Kind::kOr : Kind::kAnd)) return left;
      const Value right = evaluate(operand, scope);
      if (expression.kind == Kind::kComparison &&
          !is_true(operate(heap_, operand.after, left, right))) {
        return {false};
      }
      left =
          expression.kind == Kind::kArithmetic ? operate(heap_, operand.after, left, right) : right;
    }
    return expression.kind == Kind::kComparison ? Value{true} : left;
  }

  Value call(const Expression& expression, const Scope& scope) {
    const Value first = evaluate(expression.operands[0], scope);
    Call call = arguments(expression, first, scope);
    if (expression.kind == Expression::Kind::kFilter)
      return (*expression.value.as<Function>())(call);
    if (expression.kind == Expression::Kind::kMethod) return method_named(first, call.name)(call);
    if (const auto* macro = first.as<const Macro*>()) return expand(**macro, call);
    if (!first.is<Function>()) refuse("cannot call {}", describe(first));
    call.self = {int64_t{now_}};
    return (*first.as<Function>())(call);
  }

  Call arguments(const Expression& expression, const Value& self, const Scope& scope) {
    const bool is_function = expression.kind == Expression::Kind::kCall;
    Call call{heap_, is_function ? expression.operands[0].text : expression.text, self};
    const auto add = [&](std::string_view name, const Value& value) {
      if (call.positional.size() + call.named.size() == kMostArguments) {
        refuse<Code::kTooLarge>("a call has more than the limit of {} arguments", kMostArguments);
      }
      heap_.spend(2 + name.size());
      name.empty() ? call.positional.push_back(value) : call.named.push_back({name, value});
    };
    for (const Expression& argument : std::span(expression.operands).subspan(1)) {
      const Value value = evaluate(argument, scope);
      if (argument.keyword == "*") {
        for (const Value& item : items_of(heap_, value)) add("", item);
      } else if (argument.keyword == "**") {
        if (!value.dict()) refuse("** takes a dict, not {}", describe(value));
        for (const auto& [key, item] : value.dict()->entries()) add(text_of(heap_, key), item);
      } else {
        add(argument.keyword, value);
      }
    }
    return call;
  }

  Value expand(const Macro& macro, const Call& call) {
    const std::vector<Expression>& parameters = macro.definition->expressions;
    Scope& scope = enter(macro.scope);
    scope.variables.reserve(parameters.size());
    size_t used = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string_view name = parameters[i].keyword;
      const Value* given = call.find(i, name);
      used += size_t{given != nullptr};
      scope.variables.set({name}, given != nullptr ? *given : evaluate(parameters[i], scope));
    }
    if (used < call.positional.size() + call.named.size()) {
      refuse("the macro {} gets an argument that it does not take", quote(macro.definition->text));
    }
    const size_t start = out_.size();
    const uint32_t line = line_;
    run(macro.definition->bodies[0], scope);
    line_ = line;
    return capture(start);
  }

  Heap heap_;
  std::time_t now_;
  std::string out_;
  // By the last block. Its filters read this before anything else.
  Value captured_;
  uint32_t line_ = 1;
};

}  // namespace

Result<std::string> render(const Program& program, std::span<const Variable> variables,
                           std::time_t now) {
  Renderer renderer(now);
  try {
    return renderer.render(program, variables);
  } catch (const Refusal& refusal) {
    const Code code = refusal.error.code;
    const std::string& message = refusal.error.message;
    if (refusal.raised)
      return fail(code, "the chat template refuses the conversation: {}", message);
    return fail(code, "the chat template fails at its line {}: {}", renderer.line(), message);
  }
}

}  // namespace rateio::language::jinja
