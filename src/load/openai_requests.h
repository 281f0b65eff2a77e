// The requests of a stream to OpenAI's API. Generated ones are written as they come due, since no
// two are alike.
#pragma once

#include "load/prompts.h"

namespace rateio::load {

// The user's own requests.
struct Bodies {
  // What their members say they are for.
  Api api = Api::kChat;
  // Each is the members of a JSON object, with a comma after each. Those that the stream sets are
  // left out.
  std::vector<std::string> members;
};

// Reads the stream's file of inputs: one request, a list, or one on each line.
Result<Bodies> parse_bodies(const Stream& stream);

// All that a stream's requests need beside its keys.
struct Recipe {
  Tokenizing tokenizing;
  // Null unless it has a file of inputs.
  std::shared_ptr<const Bodies> bodies;
};

struct OpenAiRequest {
  net::ClientRequest http;
  TokenCounts wanted;
};

// With the path of a call that was pasted in taken off, as well as "/v1".
net::Url openai_root(net::Url url);

// Its scenario and stream must outlive it.
class RequestWriter {
 public:
  // Writers with another `purpose` write other prompts of the same lengths.
  RequestWriter(const Scenario& scenario, const Stream& stream, Recipe recipe,
                std::string_view purpose);

  // `row` is the request's place in the stream's trace, if it has one.
  OpenAiRequest next(size_t row);
  // Passes over this many of the user's own prompts or requests.
  void skip(size_t count) { written_ += count; }
  // `rows` counts the texts of a request for embeddings.
  OpenAiRequest write(TokenCounts lengths, uint64_t rows);

 private:
  void append_prompt(std::string& body, uint64_t tokens);

  net::Url url_;
  const Stream* stream_;
  Recipe recipe_;
  net::ClientHeaders headers_;
  Random lengths_;
  PromptWriter prompts_;
  size_t written_ = 0;
};

}  // namespace rateio::load
