#include "language/constraints.h"

#include <algorithm>
#include <set>

#include "base/check.h"
#include "base/text.h"
#include "language/schema/converter.h"
#include "language/tool_calls.h"

namespace rateio::language {
namespace {

using schema::Sequence;
using schema::Symbol;
using wire::Json;

class Conversion {
 public:
  Result<Symbol> value(const Json& document) {
    const schema::NodeId node = RATEIO_TRY(schema_.read(document, ""));
    return needed(node);
  }

  Result<Symbol> calls(std::span<const Tool> tools, size_t most) {
    std::deque<std::string> names;
    std::vector<schema::Grammar::Word> words;
    const Symbol label =
        grammar_.sequence({converter_.comma(), grammar_.text("\"arguments\""), converter_.colon()});
    for (const Tool& tool : tools) {
      const Symbol object = RATEIO_TRY(arguments(tool));
      words.push_back({names.emplace_back('"' + tool.name + '"'), {label, object}});
    }
    const Symbol gap = converter_.gap();
    // A gap may end the output too, or a stray line break would commit the model to another call.
    const Symbol call = grammar_.sequence(
        {grammar_.text(kCallOpens), gap, grammar_.text("{"), gap, grammar_.text("\"name\""),
         converter_.colon(), grammar_.words(std::move(words)), gap, grammar_.text("}"), gap,
         grammar_.text(kCallCloses), gap});
    Symbol all = call;
    for (size_t i = 1; i < most; ++i) all = grammar_.sequence({call, grammar_.choice({{all}, {}})});
    return all;
  }

  Result<Constraint> finish(std::vector<Sequence> alternatives, std::string_view trigger = {}) {
    std::string text =
        RATEIO_TRY(grammar_.print(grammar_.choice(std::move(alternatives)), needed_));
    return Constraint{std::move(text), std::string(trigger)};
  }

 private:
  Result<Symbol> needed(schema::NodeId node) {
    const Symbol symbol = RATEIO_TRY(converter_.convert(node));
    return needed_.emplace_back(symbol);
  }

  Result<Symbol> arguments(const Tool& tool) {
    schema::Form object;
    object.types = bit(schema::Type::kObject);
    // Clients also send {} for a tool with no parameters.
    if (tool.parameters.is_null() || tool.parameters == Json{Json::Object{}}) {
      object.objects.lists_properties = true;
      return needed(schema_.add(std::move(object)));
    }
    const schema::NodeId node = object.origin =
        RATEIO_TRY(schema_.read(tool.parameters, tool.name));
    const std::vector<schema::FormId>* forms = RATEIO_TRY(schema_.forms(node));
    const auto allows = [&](schema::FormId id) { return schema_.form(id).types & object.types; };
    if (std::ranges::none_of(*forms, allows)) {
      return fail(Code::kInvalid, "the parameters of the tool {} must be a schema for an object",
                  quote(tool.name));
    }
    return needed(schema_.meet(node, schema_.add(std::move(object))));
  }

  schema::Budget budget_;
  schema::Schema schema_{budget_};
  schema::Grammar grammar_{budget_};
  schema::Converter converter_{schema_, grammar_, budget_};
  Sequence needed_;
};

Result<> check_names(std::span<const Tool> tools) {
  if (tools.empty() || tools.size() > kMostTools) {
    return fail(Code::kInvalid, "there are {} tools, but there must be 1 to {}", tools.size(),
                kMostTools);
  }
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-';
  };
  std::set<std::string_view> names;
  for (const Tool& tool : tools) {
    if (tool.name.empty() || tool.name.size() > 64 || !std::ranges::all_of(tool.name, is_allowed)) {
      return fail(Code::kInvalid,
                  "the tool name {} must be 1 to 64 letters, digits, underscores and dashes",
                  quote(tool.name));
    }
    if (!names.insert(tool.name).second) {
      return fail(Code::kInvalid, "two tools are named {}", quote(tool.name));
    }
  }
  return {};
}

}  // namespace

Constraint constrain_to_object() {
  static const Result<Constraint> constraint =
      constrain_to_schema({Json::Object{{"type", Json{std::string("object")}}}});
  RATEIO_CHECK(constraint.has_value());
  return *constraint;
}

Result<Constraint> constrain_to_schema(const Json& schema) {
  Conversion conversion;
  const Symbol value = RATEIO_TRY(conversion.value(schema));
  return conversion.finish({{value}});
}

Result<Constraint> constrain_to_tools(std::span<const Tool> tools, const ToolChoice& choice) {
  RATEIO_TRY(check_names(tools));
  Conversion conversion;
  const Symbol calls = RATEIO_TRY(conversion.calls(tools, choice.allows_several ? kMostCalls : 1));
  if (choice.is_required) return conversion.finish({{calls}});
  if (choice.answer == nullptr) return conversion.finish({{calls}}, kCallOpens);
  const Symbol answer = RATEIO_TRY(conversion.value(*choice.answer));
  return conversion.finish({{calls}, {answer}});
}

}  // namespace rateio::language
