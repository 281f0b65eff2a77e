#include "api/openai/chat.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "language/constraints.h"
#include "wire/json_response.h"

namespace rateio::api::openai {
namespace {

using language::Constraint;
using language::Tool;
using wire::Json;

// The server gives a template these.
constexpr auto kReservedVariables = std::to_array<std::string_view>(
    {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"});

// `before` is the JSON that leads up to the string.
void append(std::string& out, std::string_view before, std::string_view text) {
  wire::append_json_string(out += before, text);
}

Checked<std::string> read_content(const Field& content, bool may_refuse) {
  if (!content) return "";
  if (const auto* text = content.as<std::string>()) return *text;
  if (content.as<Json::Array>() == nullptr) return content.refuse_type("a string or an array");
  const size_t count = RATEIO_TRY(content.items(0, kMostContentParts));
  std::string joined;
  for (size_t i = 0; i < count; ++i) {
    const Field part = content.item(i);
    RATEIO_TRY(part.object());
    const Field type = part["type"];
    // Either has its text under its own name.
    const std::string_view name =
        RATEIO_TRY(may_refuse ? type.word({"text", "refusal"}) : type.word({"text"}));
    if (i > 0) joined += '\n';
    joined += RATEIO_TRY(part[name].text());
  }
  return joined;
}

// Of a tool, a call to one, or a choice of one.
Checked<Field> function_of(const Field& tool) {
  RATEIO_TRY(tool.object());
  RATEIO_TRY(tool["type"].word({"function"}, "function"));
  Field function = tool["function"];
  RATEIO_TRY(function.object());
  return function;
}

// `total` counts those of all calls so far.
Checked<> append_arguments(std::string& out, const Field& field, Bytes& total) {
  if (field.as<Json::Object>() != nullptr) {
    append_json(out, field.json());
    return {};
  }
  const std::string_view text = trim(RATEIO_TRY(field.text("")));
  total.count += text.size();
  if (total > kMostArguments) {
    return field.refuse(fmt::format("takes the calls' arguments past their limit of {} in all",
                                    to_string(kMostArguments)),
                        kBeyondContext);
  }
  const Result<Json> arguments = wire::parse_json(text.empty() ? "{}" : text);
  if (!arguments) {
    return field.refuse("must hold a JSON object (leave out a call that was cut short), but " +
                        arguments.error().message);
  }
  if (arguments->as<Json::Object>() == nullptr)
    return field.refuse(fmt::format("must hold a JSON object, not {}", type_name(*arguments)));
  append_json(out, *arguments);
  return {};
}

Checked<> append_calls(std::string& out, const Field& calls, Bytes& arguments) {
  const size_t count = RATEIO_TRY(calls.items(0, kMostTools));
  for (size_t i = 0; i < count; ++i) {
    const Field call = calls.item(i);
    const Field function = RATEIO_TRY(function_of(call));
    append(out, i == 0 ? R"(,"tool_calls":[{"id":)" : R"(,{"id":)", RATEIO_TRY(call["id"].text()));
    append(out, R"(,"type":"function","function":{"name":)", RATEIO_TRY(function["name"].text()));
    RATEIO_TRY(append_arguments(out += R"(,"arguments":)", function["arguments"], arguments));
    out += "}}";
  }
  if (count > 0) out += ']';
  return {};
}

// Clients send an answer back with members of their own, so unknown ones are passed over.
Checked<> append_message(std::string& out, const Field& message, Bytes& arguments) {
  RATEIO_TRY(message.object());
  const std::string_view role =
      RATEIO_TRY(message["role"].word({"system", "developer", "user", "assistant", "tool"}));
  for (const std::string_view name : {"audio", "function_call"}) {
    if (const Field field = message[name])
      return field.refuse("is not supported", "unsupported_parameter");
  }
  append(out, R"({"role":)", role == "developer" ? "system" : role);
  const Field content = message["content"];
  if (!content && role != "assistant") return content.refuse_type("a string or an array of parts");
  append(out, R"(,"content":)",
         RATEIO_TRY(read_content(content ? content : message["refusal"], role == "assistant")));
  if (const Field name = message["name"]) append(out, R"(,"name":)", RATEIO_TRY(name.text()));
  if (role == "assistant") RATEIO_TRY(append_calls(out, message["tool_calls"], arguments));
  if (role == "tool")
    append(out, R"(,"tool_call_id":)", RATEIO_TRY(message["tool_call_id"].text()));
  out += '}';
  return {};
}

Checked<> append_variables(std::string& out, const Field& variables) {
  if (!variables) return {};
  RATEIO_TRY(variables.object());
  for (const std::string_view name : kReservedVariables) {
    if (variables.json().find(name) != nullptr)
      return variables[name].refuse("is set by the server", "unsupported_parameter");
  }
  append_json(out += R"(,"variables":)", variables.json());
  return {};
}

bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= 64 && std::ranges::all_of(name, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-';
  });
}

struct Tools {
  // Those that may be called.
  std::vector<Tool> allowed;
  language::ToolChoice choice;
  // All of them, so that the prompt stays the same from one choice to the next.
  std::string json;
};

Checked<> add_tool(Tools& tools, const Field& tool) {
  const Field function = RATEIO_TRY(function_of(tool));
  RATEIO_TRY(function.object_of({"name", "description", "parameters", "strict"}));
  const Field name_field = function["name"];
  const std::string_view name = RATEIO_TRY(name_field.text());
  if (!is_tool_name(name))
    return name_field.refuse("must be 1 to 64 letters, digits, underscores and dashes");
  if (std::ranges::contains(tools.allowed, name, &Tool::name))
    return name_field.refuse(fmt::format("is {}, which an earlier tool has too", quote(name)));
  const Field parameters = function["parameters"];
  if (parameters) RATEIO_TRY(parameters.object());
  std::string& out = tools.json;
  if (!out.empty()) out += ',';
  append(out, R"({"type":"function","function":{"name":)", name);
  append(out, R"(,"description":)", RATEIO_TRY(function["description"].text("")));
  out += R"(,"parameters":)";
  out += parameters ? to_string(parameters.json()) : R"({"type":"object","properties":{}})";
  out += "}}";
  tools.allowed.push_back({std::string(name), parameters ? parameters.json() : Json()});
  return {};
}

Checked<std::string_view> chosen_name(const Tools& tools, const Field& choice) {
  const Field field = RATEIO_TRY(function_of(choice))["name"];
  const std::string_view name = RATEIO_TRY(field.text());
  if (std::ranges::contains(tools.allowed, name, &Tool::name)) return name;
  return field.refuse(fmt::format(R"(is {}, which is not among the "tools")", quote(name)));
}

Checked<> choose(Tools& tools, const Field& choice) {
  if (choice.as<Json::Object>() == nullptr) {
    const std::string_view mode = RATEIO_TRY(choice.word({"none", "auto", "required"}, "auto"));
    tools.choice.is_required = mode == "required";
    if (tools.choice.is_required && tools.allowed.empty())
      return choice.refuse(R"(is "required", but there are no "tools")");
    if (mode == "none") tools.allowed.clear();
    return {};
  }
  std::vector<std::string_view> names;
  if (RATEIO_TRY(choice["type"].word({"function", "allowed_tools"}, "function")) == "function") {
    names.push_back(RATEIO_TRY(chosen_name(tools, choice)));
    tools.choice = {.is_required = true, .allows_several = false};
  } else {
    const Field subset = choice["allowed_tools"];
    RATEIO_TRY(subset.object());
    tools.choice.is_required = RATEIO_TRY(subset["mode"].word({"auto", "required"})) == "required";
    const Field listed = subset["tools"];
    const size_t count = RATEIO_TRY(listed.items(1, kMostTools));
    for (size_t i = 0; i < count; ++i)
      names.push_back(RATEIO_TRY(chosen_name(tools, listed.item(i))));
  }
  std::erase_if(tools.allowed,
                [&](const Tool& tool) { return !std::ranges::contains(names, tool.name); });
  return {};
}

Checked<Tools> read_tools(const Field& body) {
  Tools tools;
  const Field listed = body["tools"];
  const size_t count = RATEIO_TRY(listed.items(0, kMostTools));
  for (size_t i = 0; i < count; ++i) RATEIO_TRY(add_tool(tools, listed.item(i)));
  tools.choice.allows_several = RATEIO_TRY(body["parallel_tool_calls"].boolean(true));
  RATEIO_TRY(choose(tools, body["tool_choice"]));
  return tools;
}

// Null where the answer is free text.
Checked<const Json*> read_schema(const Field& format) {
  static const Json any_object{Json::Object{{"type", Json{std::string("object")}}}};
  if (!format) return nullptr;
  RATEIO_TRY(format.object());
  const std::string_view type =
      RATEIO_TRY(format["type"].word({"text", "json_object", "json_schema"}));
  if (type != "json_schema") {
    RATEIO_TRY(format.object_of({"type"}));
    return type == "text" ? nullptr : &any_object;
  }
  RATEIO_TRY(format.object_of({"type", "json_schema"}));
  const Field wrapper = format["json_schema"];
  RATEIO_TRY(wrapper.object_of({"name", "description", "schema", "strict"}));
  const Field schema = wrapper["schema"];
  if (!schema) return &any_object;
  RATEIO_TRY(schema.object());
  return &schema.json();
}

Checked<Constraint> blame(const Field& field, Result<Constraint> constraint) {
  if (constraint) return std::move(*constraint);
  return field.refuse("cannot be honoured: " + constraint.error().message);
}

}  // namespace

Checked<Chat> read_chat(const Field& body) {
  Chat chat{.json = R"({"messages":[)"};
  const Field messages = body["messages"];
  const size_t count = RATEIO_TRY(messages.items(1, kMostMessages));
  Bytes arguments;
  for (size_t i = 0; i < count; ++i) {
    if (i > 0) chat.json += ',';
    RATEIO_TRY(append_message(chat.json, messages.item(i), arguments));
  }
  chat.json += ']';
  Tools tools = RATEIO_TRY(read_tools(body));
  // Also with tools, so that a fault in its schema is refused under its own name.
  chat.constraint = RATEIO_TRY(read_response_format(body));
  // A model that may call no tool is not told of any, or it would write calls as text.
  chat.may_call_tools = !tools.allowed.empty();
  if (chat.may_call_tools) {
    chat.json.append(R"(,"tools":[)").append(tools.json) += ']';
    if (!tools.choice.is_required)
      tools.choice.answer = RATEIO_TRY(read_schema(body["response_format"]));
    chat.constraint =
        RATEIO_TRY(blame(body["tools"], language::constrain_to_tools(tools.allowed, tools.choice)));
  }
  RATEIO_TRY(append_variables(chat.json, body["chat_template_kwargs"]));
  chat.json += '}';
  return chat;
}

Checked<std::optional<Constraint>> read_response_format(const Field& body) {
  const Field format = body["response_format"];
  const Json* schema = RATEIO_TRY(read_schema(format));
  if (schema == nullptr) return std::nullopt;
  if (!format["json_schema"]["schema"]) return language::constrain_to_object();
  return RATEIO_TRY(blame(format, language::constrain_to_schema(*schema)));
}

}  // namespace rateio::api::openai
