#include "api/openai/response.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/check.h"
#include "base/text.h"
#include "wire/json_response.h"

namespace rateio::api::openai {
namespace {

using language::Finish;
using language::Piece;
using language::Usage;
using Delta = language::ToolCallReader::Delta;

std::string json_string(std::string_view text) {
  std::string json;
  wire::append_json_string(json, text);
  return json;
}

std::string string_or_null(std::string_view text) {
  return text.empty() ? "null" : json_string(text);
}

// Up to the first choice.
std::string opening_of(const Heading& heading) {
  const Form& form = heading.form;
  const bool is_chat = form.route == Route::kChat;
  std::string_view object = "text_completion";
  if (is_chat) object = form.is_streamed ? "chat.completion.chunk" : "chat.completion";
  std::string json = fmt::format(R"({{"id":"{}-{}","object":"{}","created":{},"model":{},)",
                                 is_chat ? "chatcmpl" : "cmpl", heading.nonce, object,
                                 heading.created, json_string(heading.model));
  if (is_chat && !form.service_tier.empty())
    json += fmt::format(R"("service_tier":"{}",)", form.service_tier);
  return json + R"("choices":[)";
}

// From the last choice on.
std::string closing_with(const Usage& usage) {
  return fmt::format(R"(],"usage":{{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},)"
                     R"("prompt_tokens_details":{{"cached_tokens":{}}}}}}})",
                     usage.prompt_tokens, usage.completion_tokens,
                     usage.prompt_tokens + usage.completion_tokens, usage.cached_tokens);
}

// As JSON. A call that was cut short is "length", since its arguments may not parse.
std::string_view reason_of(Finish finish, bool has_calls) {
  if (finish == Finish::kNotYet) return "null";
  if (finish == Finish::kLength) return R"("length")";
  return has_calls ? R"("tool_calls")" : R"("stop")";
}

// `member` is "text", "message" or "delta", and `value` is JSON.
void append_choice(std::string& out, uint32_t index, std::string_view member,
                   std::string_view value, std::string_view reason) {
  fmt::format_to(std::back_inserter(out),
                 R"({{"index":{},"{}":{},"logprobs":null,"finish_reason":{}}})", index, member,
                 value, reason);
}

void append_text_choice(std::string& out, const Piece& piece) {
  append_choice(out, piece.index, "text", json_string(piece.text), reason_of(piece.finish, false));
}

// The members of a call.
std::string call_members(const Heading& heading, uint32_t choice, const Delta& name,
                         std::string_view arguments) {
  return fmt::format(
      R"("id":"call_{}{:x}{:03x}","type":"function","function":{{"name":{},"arguments":{}}})",
      heading.nonce, choice, name.index, json_string(name.text), json_string(arguments));
}

std::vector<Delta> deltas_of(const Form& form, language::ToolCallReader& reader,
                             const Piece& piece) {
  if (!form.may_call_tools) {
    if (piece.text.empty()) return {};
    return {{.text = piece.text}};
  }
  std::vector<Delta> deltas = reader.read(piece.text);
  if (piece.finish != Finish::kNotYet)
    std::ranges::move(reader.finish(), std::back_inserter(deltas));
  return deltas;
}

void append_message_choice(std::string& out, const Heading& heading, const Piece& output) {
  language::ToolCallReader reader(heading.form.has_trigger);
  std::string content;
  std::vector<std::pair<Delta, std::string>> calls;
  for (Delta& delta : deltas_of(heading.form, reader, output)) {
    if (delta.kind == Delta::Kind::kName) {
      calls.emplace_back(std::move(delta), "");
    } else {
      (delta.kind == Delta::Kind::kContent ? content : calls.back().second) += delta.text;
    }
  }
  std::string message = fmt::format(R"({{"role":"assistant","content":{},"refusal":null)",
                                    calls.empty() ? json_string(content) : string_or_null(content));
  for (const auto& [name, arguments] : calls) {
    message += name.index == 0 ? R"(,"tool_calls":[{)" : ",{";
    message += call_members(heading, output.index, name, arguments) + '}';
  }
  message += calls.empty() ? "}" : "]}";
  append_choice(out, output.index, "message", message, reason_of(output.finish, !calls.empty()));
}

void append_base64(std::string& out, std::span<const float> values) {
  out += '"';
  const size_t start = out.size();
  // One more for the zero that OpenSSL ends with, which becomes the closing quote.
  out.resize(start + (values.size_bytes() + 2) / 3 * 4 + 1);
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(&out[start]),
                  reinterpret_cast<const unsigned char*>(values.data()),
                  static_cast<int>(values.size_bytes()));
  out.back() = '"';
}

void append_floats(std::string& out, std::span<const float> values) {
  out += '[';
  for (const float& value : values) {
    if (&value != values.data()) out += ',';
    const size_t start = out.size();
    fmt::format_to(std::back_inserter(out), "{}", value);
    if (out.find_first_of(".e", start) == std::string::npos) out += ".0";
  }
  out += ']';
}

Result<std::string> encode_embeddings(const Heading& heading, std::span<const Piece> outputs,
                                      const Usage& usage) {
  std::string out = R"({"object":"list","data":[)";
  for (const Piece& output : outputs) {
    if (!std::ranges::all_of(output.embedding, [](float value) { return std::isfinite(value); })) {
      return fail(Code::kInternal, "model {} gave an embedding that is not finite for input {}",
                  quote(heading.model), output.index);
    }
    if (&output != outputs.data()) out += ',';
    out += fmt::format(R"({{"object":"embedding","index":{},"embedding":)", output.index);
    (heading.form.is_base64 ? append_base64 : append_floats)(out, output.embedding);
    out += '}';
  }
  out += fmt::format(R"(],"model":{0},"usage":{{"prompt_tokens":{1},"total_tokens":{1}}}}})",
                     json_string(heading.model), usage.prompt_tokens);
  return out;
}

}  // namespace

Result<std::string> encode_response(const Heading& heading, std::span<const Piece> outputs,
                                    const Usage& usage) {
  if (heading.form.route == Route::kEmbeddings) return encode_embeddings(heading, outputs, usage);
  std::string out = opening_of(heading);
  for (const Piece& output : outputs) {
    if (&output != outputs.data()) out += ',';
    if (heading.form.route == Route::kChat) {
      append_message_choice(out, heading, output);
    } else {
      append_text_choice(out, output);
    }
  }
  out += closing_with(usage);
  return out;
}

EventEncoder::EventEncoder(Heading heading)
    : heading_(std::move(heading)),
      opening_("data: " + opening_of(heading_)),
      closing_(heading_.form.streams_usage ? "],\"usage\":null}\n\n" : "]}\n\n"),
      choices_(heading_.form.route == Route::kChat ? heading_.form.sequences : 0,
               {.reader = language::ToolCallReader(heading_.form.has_trigger)}) {}

void EventEncoder::add(std::string& out, const Piece& piece) {
  if (heading_.form.route == Route::kChat) {
    add_chat(out, piece);
  } else if (!piece.text.empty() || piece.finish != Finish::kNotYet) {
    append_text_choice(out += opening_, piece);
    out += closing_;
  }
}

void EventEncoder::add_chat(std::string& out, const Piece& piece) {
  RATEIO_CHECK(piece.index < choices_.size());
  Choice& choice = choices_[piece.index];
  if (!std::exchange(choice.has_begun, true))
    add_delta(out, piece.index, R"({"role":"assistant","content":"","refusal":null})");
  for (const Delta& delta : deltas_of(heading_.form, choice.reader, piece)) {
    if (delta.kind == Delta::Kind::kContent) {
      add_delta(out, piece.index, fmt::format(R"({{"content":{}}})", json_string(delta.text)));
      continue;
    }
    const std::string members =
        delta.kind == Delta::Kind::kName
            ? call_members(heading_, piece.index, delta, "")
            : fmt::format(R"("function":{{"arguments":{}}})", json_string(delta.text));
    add_delta(out, piece.index,
              fmt::format(R"({{"tool_calls":[{{"index":{},{}}}]}})", delta.index, members));
  }
  if (piece.finish != Finish::kNotYet)
    add_delta(out, piece.index, "{}", reason_of(piece.finish, choice.reader.calls() > 0));
}

void EventEncoder::add_delta(std::string& out, uint32_t index, std::string_view delta,
                             std::string_view reason) const {
  append_choice(out += opening_, index, "delta", delta, reason);
  out += closing_;
}

void EventEncoder::finish(std::string& out, const Usage& usage) const {
  if (heading_.form.streams_usage) out.append(opening_).append(closing_with(usage)) += "\n\n";
  out += "data: [DONE]\n\n";
}

std::string encode_model(std::string_view name, int64_t created) {
  return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"rateio"}})",
                     json_string(name), created);
}

std::string encode_error(int status, const Refusal& refusal) {
  std::string_view type = status < 500 ? "invalid_request_error" : "server_error";
  std::string_view code = refusal.code;
  if (status == 401) code = "invalid_api_key";
  if (status == 413) code = "request_too_large";
  if (status == 429) {
    type = "rate_limit_error";
    code = "rate_limit_exceeded";
  }
  if (status == 504) code = "timeout";
  if (refusal.error.code == Code::kOverloaded) code = "overloaded";
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":{},"code":{}}}}})",
                     json_string(printable(refusal.error.message)), type,
                     string_or_null(refusal.param), string_or_null(code));
}

}  // namespace rateio::api::openai
