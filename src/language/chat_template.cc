#include "language/chat_template.h"

#include <fmt/format.h>

#include <algorithm>
#include <ctime>

#include "language/jinja/jinja.h"
#include "language/jinja/print.h"
#include "language/tool_calls.h"
#include "wire/json_member.h"

namespace rateio::language {
namespace {

using wire::Json;

// What a template can be given. The rest is rewritten for it.
struct Habits {
  // It describes tools, and writes calls as tool_calls.h reads them.
  bool tools = false;
  bool first_system = true;
  bool later_system = true;
  // Content must be a list of typed parts.
  bool parts = false;
  // Where there are no tools, it must not be told that they are none.
  bool undefined_tools = false;
};

struct Turn {
  std::string role;
  std::string content;
  // The message whose other members it keeps, if any.
  const Json* message = nullptr;
  // Whether it ends in text that had another role.
  bool recast = false;
};

const Json& member_of(const Json& json, std::string_view name) {
  static const Json kNull;
  const Json* member = json.find(name);
  return member != nullptr ? *member : kNull;
}

void append_after(std::string& out, std::string_view gap, std::string_view text) {
  if (!out.empty() && !text.empty()) out += gap;
  out += text;
}

std::string written_call(const Json& call) {
  const Json& function = member_of(call, "function");
  std::string out = fmt::format("{}\n{{\"name\": ", kCallOpens);
  jinja::append_spaced_json(out, member_of(function, "name"));
  jinja::append_spaced_json(out += ", \"arguments\": ", member_of(function, "arguments"));
  return out.append("}\n").append(kCallCloses);
}

std::string described(std::span<const Json> tools) {
  std::string out = "You can call these tools:\n<tools>\n";
  for (const Json& tool : tools) {
    jinja::append_spaced_json(out, member_of(tool, "function"));
    out += '\n';
  }
  return out.append("</tools>\n\nTo call one, write its name and arguments as JSON, like this:\n")
      .append(kCallOpens)
      .append("\n{\"name\": \"...\", \"arguments\": {...}}\n")
      .append(kCallCloses)
      .append("\nIts result comes back in <tool_response> tags. Use it to answer.");
}

// Many templates insist that roles alternate, so a recast turn joins its neighbours of that role.
void add(std::vector<Turn>& turns, Turn turn, std::string_view gap = "\n\n") {
  if (turns.empty() || turns.back().role != turn.role || (!turn.recast && !turns.back().recast)) {
    turns.push_back(std::move(turn));
    return;
  }
  append_after(turns.back().content, gap, turn.content);
  turns.back().recast = turn.recast;
}

std::vector<Turn> turns_of(const Json& chat, bool keeps_tools) {
  std::vector<Turn> turns;
  for (const Json& message : items_in(chat, "messages")) {
    Turn turn{text_in(message, "role"), text_in(message, "content"), &message};
    if (keeps_tools) {
      turns.push_back(std::move(turn));
    } else if (turn.role == "tool") {
      add(turns, {"user", "<tool_response>\n" + turn.content + "\n</tool_response>", nullptr, true},
          "\n");
    } else {
      for (const Json& call : items_in(message, "tool_calls")) {
        append_after(turn.content, "\n", written_call(call));
      }
      add(turns, std::move(turn));
    }
  }
  if (const auto tools = items_in(chat, "tools"); !keeps_tools && !tools.empty()) {
    if (turns.empty() || turns[0].role != "system") turns.insert(turns.begin(), Turn{"system"});
    append_after(turns[0].content, "\n\n", described(tools));
  }
  return turns;
}

std::vector<Turn> with_system_placed(std::vector<Turn> turns, const Habits& habits) {
  std::vector<Turn> out;
  for (Turn& turn : turns) {
    if (turn.role == "system" && !(out.empty() ? habits.first_system : habits.later_system)) {
      if (out.size() != 1 || out[0].role != "system") turn.role = "user";
      turn.recast = true;
    }
    add(out, std::move(turn));
  }
  return out;
}

Json message_of(Turn turn, const Habits& habits) {
  Json content{std::move(turn.content)};
  if (habits.parts) {
    content = {Json::Array{{Json::Object{{"type", {"text"}}, {"text", std::move(content)}}}}};
  }
  Json::Object members;
  members.emplace_back("role", Json{std::move(turn.role)});
  members.emplace_back("content", std::move(content));
  if (const auto* others = turn.message != nullptr ? turn.message->as<Json::Object>() : nullptr) {
    const bool calls = habits.tools && !items_in(*turn.message, "tool_calls").empty();
    for (const auto& [name, value] : *others) {
      if (name != "role" && name != "content" && (calls || name != "tool_calls")) {
        members.emplace_back(name, value);
      }
    }
  }
  return {std::move(members)};
}

// The conversations of the trials. The words that end in 7 are looked for in the prompt.
constexpr std::string_view kUser = R"({"messages": [{"role": "user", "content": "ask7"}]})";
constexpr std::string_view kFirstSystem = R"({"messages": [
  {"role": "system", "content": "rule7"}, {"role": "user", "content": "ask7"}]})";
constexpr std::string_view kLaterSystem = R"({"messages": [
  {"role": "system", "content": "rule7"}, {"role": "system", "content": "more7"},
  {"role": "user", "content": "ask7"}, {"role": "assistant", "content": "reply"},
  {"role": "system", "content": "late7"}, {"role": "user", "content": "again7"}]})";
constexpr std::string_view kTools = R"({"messages": [
  {"role": "system", "content": "rule7"}, {"role": "user", "content": "ask7"},
  {"role": "assistant", "content": "", "tool_calls": [
    {"id": "call00001", "type": "function", "function": {"name": "look", "arguments": {"at": "a"}}},
    {"id": "call00002", "type": "function", "function": {"name": "look", "arguments": {"at": "b"}}}]},
  {"role": "tool", "tool_call_id": "call00001", "content": "one7"},
  {"role": "tool", "tool_call_id": "call00002", "content": "two7"}],
 "tools": [{"type": "function", "function": {"name": "look", "description": "tool7", "parameters":
  {"type": "object", "properties": {"at": {"type": "string", "description": "place7"}},
   "required": ["at"]}}}]})";

}  // namespace

struct ChatTemplate::State {
  std::shared_ptr<const jinja::Program> program;
  Json bos;
  Json eos;
  Habits habits;

  Result<std::string> render(const Json& chat, const Habits& assumed) const {
    Json messages{Json::Array()};
    for (Turn& turn : with_system_placed(turns_of(chat, assumed.tools), assumed)) {
      messages.as<Json::Array>()->push_back(message_of(std::move(turn), assumed));
    }
    const Json none;
    const Json yes{true};
    std::vector<jinja::Variable> variables{{"documents", &none}};
    if (const auto* given = member_of(chat, "variables").as<Json::Object>()) {
      for (const auto& [name, value] : *given) {
        if (name != "tools") variables.push_back({name, &value});
      }
    }
    if (assumed.tools && !items_in(chat, "tools").empty()) {
      variables.push_back({"tools", chat.find("tools")});
    } else if (!assumed.undefined_tools) {
      variables.push_back({"tools", &none});
    }
    variables.insert(variables.end(), {{"messages", &messages},
                                       {"add_generation_prompt", &yes},
                                       {"bos_token", &bos},
                                       {"eos_token", &eos}});
    return jinja::render(*program, variables, std::time(nullptr));
  }

  bool writes(std::string_view chat, const Habits& assumed,
              std::initializer_list<std::string_view> expected) const {
    const Result<std::string> prompt = render(wire::parse_json(chat).value(), assumed);
    return prompt && std::ranges::all_of(
                         expected, [&](std::string_view text) { return prompt->contains(text); });
  }

  // How it takes a plain question, if it does.
  std::optional<Habits> find_basics() const {
    for (const bool parts : {false, true}) {
      for (const bool undefined_tools : {false, true}) {
        const Habits tried{.parts = parts, .undefined_tools = undefined_tools};
        if (writes(kUser, tried, {"ask7"}) || writes(kFirstSystem, tried, {"ask7"})) return tried;
      }
    }
    return std::nullopt;
  }

  Habits find_habits() const {
    const std::optional<Habits> basics = find_basics();
    // It may be waiting for a variable. If not, each chat gets its own error.
    if (!basics) return {};
    Habits found = *basics;
    found.first_system = writes(kFirstSystem, found, {"rule7", "ask7"});
    found.later_system =
        found.first_system && writes(kLaterSystem, found, {"rule7", "more7", "late7", "again7"});
    found.tools = true;
    const Json chat = wire::parse_json(kTools).value();
    const auto calls = items_in(items_in(chat, "messages")[2], "tool_calls");
    found.tools = writes(kTools, found,
                         {"rule7", "ask7", "tool7", "place7", "one7", "two7",
                          written_call(calls[0]), written_call(calls[1])});
    return found;
  }
};

Result<ChatTemplate> ChatTemplate::parse(std::string_view source, Marks marks) {
  State state{RATEIO_TRY(jinja::parse(source)), {std::move(marks.bos)}, {std::move(marks.eos)}};
  state.habits = state.find_habits();
  ChatTemplate parsed;
  parsed.state_ = std::make_shared<const State>(std::move(state));
  return parsed;
}

Result<std::string> ChatTemplate::render(const Json& chat) const {
  return state_->render(chat, state_->habits);
}

std::vector<PlainMessage> plain_messages(const Json& chat) {
  std::vector<PlainMessage> messages;
  for (Turn& turn : turns_of(chat, false)) {
    messages.push_back({std::move(turn.role), std::move(turn.content)});
  }
  return messages;
}

}  // namespace rateio::language
