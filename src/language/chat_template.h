// Turns a conversation into a model's prompt.
//
// A *chat* is a JSON object that has been checked, with these members:
//   messages   Never empty. Each has a "role" (system, user, assistant or tool) and a "content"
//              that is a string, and may have a "name". An assistant's may have "tool_calls", each
//              {"id", "type": "function", "function": {"name", "arguments"}} with the arguments as
//              an object, and a tool's has a "tool_call_id".
//   tools      If any, each {"type": "function", "function": {"name", "description",
//              "parameters"}}.
//   variables  If any, an object of further values for the template.
//
// The model is always asked to call a tool in the form that tool_calls.h reads.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "wire/json.h"

namespace rateio::language {

// A model's Jinja template. Cheap to copy, and safe from any thread.
class ChatTemplate {
 public:
  // The text of the model's tokens of these names, or empty.
  struct Marks {
    std::string bos;
    std::string eos;
  };

  // Fails on what it does not understand, naming that and its line.
  static Result<ChatTemplate> parse(std::string_view source, Marks marks);

  // Ends with the opening of the assistant's turn. Its time and memory are bounded. Fails with
  // kInvalid where the template refuses the conversation, and kTooLarge beyond jinja/jinja.h's
  // limits.
  Result<std::string> render(const wire::Json& chat) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

struct PlainMessage {
  std::string role;
  std::string content;
};

// For a template that knows only system, user and assistant: tools, calls and results become text.
std::vector<PlainMessage> plain_messages(const wire::Json& chat);

}  // namespace rateio::language
