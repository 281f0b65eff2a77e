// OpenAI's responses, as JSON and as server-sent events.
#pragma once

#include "api/openai/request.h"
#include "language/tool_calls.h"

namespace rateio::api::openai {

// What every part of one response repeats.
struct Heading {
  Form form;
  std::string model;
  // Letters and digits that no other response has.
  std::string nonce;
  // Seconds since 1970.
  int64_t created = 0;
};

// `outputs` has each sequence's pieces joined, by index. Fails on an embedding that is not finite.
Result<std::string> encode_response(const Heading& heading,
                                    std::span<const language::Piece> outputs,
                                    const language::Usage& usage);

// Turns the pieces of one request's sequences into events.
class EventEncoder {
 public:
  explicit EventEncoder(Heading heading);

  // Appends any number of events, perhaps none.
  void add(std::string& out, const language::Piece& piece);
  void finish(std::string& out, const language::Usage& usage) const;

 private:
  struct Choice {
    bool has_begun = false;
    language::ToolCallReader reader;
  };

  void add_chat(std::string& out, const language::Piece& piece);
  void add_delta(std::string& out, uint32_t index, std::string_view delta,
                 std::string_view reason = "null") const;

  Heading heading_;
  // What an event has before and after its one choice.
  std::string opening_;
  std::string_view closing_;
  std::vector<Choice> choices_;
};

std::string encode_model(std::string_view name, int64_t created);

// With the type that goes with the HTTP status.
std::string encode_error(int status, const Refusal& refusal);

}  // namespace rateio::api::openai
