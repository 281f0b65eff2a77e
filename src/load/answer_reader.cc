#include "load/answer_reader.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "wire/json.h"
#include "wire/json_member.h"

namespace rateio::load {
namespace {

using wire::Json;
using wire::member_as;

// More than any context holds, and little enough that no sum overflows.
constexpr int64_t kMostCountedTokens = int64_t{1} << 32;
constexpr size_t kKeptStart = 200;

std::optional<uint64_t> count_in(const Json& object, std::string_view name) {
  const auto* count = member_as<int64_t>(object, name);
  if (!count || *count < 0 || *count > kMostCountedTokens) return std::nullopt;
  return *count;
}

bool has_text(const Json& object, std::string_view name) { return !text_in(object, name).empty(); }

// A delta with only a role is sent before the model has done anything.
bool has_content(const Json& choice) {
  const Json* delta = choice.find("delta");
  if (!delta) return has_text(choice, "text");
  const auto* calls = member_as<Json::Array>(*delta, "tool_calls");
  return (calls && !calls->empty()) ||
         std::ranges::any_of(std::array{"content", "reasoning_content", "reasoning", "refusal"},
                             [&](const char* name) { return has_text(*delta, name); });
}

// Some servers give the status as a number, and others only words for it.
int status_of(const Json& error) {
  std::string words;
  for (const char* name : {"code", "status", "type"}) {
    const auto* number = member_as<int64_t>(error, name);
    if (number && *number >= 400 && *number < 600) return static_cast<int>(*number);
    if (const auto* word = member_as<std::string>(error, name)) words += lower(*word) + " ";
  }
  if (words.contains("quota") || words.contains("rate_limit")) return 429;
  if (words.contains("overloaded") || words.contains("unavailable")) return 503;
  return words.contains("timeout") ? 504 : 0;
}

}  // namespace

std::string error_message(std::string_view body) {
  if (const Result<Json> json = wire::parse_json(body)) {
    const Json* inner = json->find("error");
    const Json& error = inner ? *inner : *json;
    for (const std::string* text :
         {member_as<std::string>(*json, "error"), member_as<std::string>(error, "message"),
          member_as<std::string>(error, "detail")}) {
      if (text) return *text;
    }
  }
  return std::string(trim(body));
}

bool AnswerReader::read(std::string_view bytes, Duration time) {
  if (failure_) return false;
  size_ += bytes.size();
  if (size_ > kLongestAnswer.count) {
    failure_ = "the answer is over the limit of " + to_string(kLongestAnswer);
  } else if (!is_streamed_) {
    body_ += bytes;
  } else {
    body_ += bytes.substr(0, kKeptStart - body_.size());
    if (const Result<> read = read_events(bytes, time); !read) failure_ = read.error().message;
  }
  return !failure_;
}

Result<> AnswerReader::read_events(std::string_view bytes, Duration time) {
  for (const Event& event : RATEIO_TRY(events_.read(bytes))) RATEIO_TRY(read_event(event, time));
  return {};
}

Result<> AnswerReader::read_event(const Event& event, Duration time) {
  has_event_ = true;
  const bool is_error = event.type == "error";
  const std::string_view data = trim(event.data);
  is_done_ = is_done_ || data == "[DONE]";
  // Other types are the server's own, such as a ping.
  if (is_done_ ||
      (!is_error && (data.empty() || !(event.type.empty() || event.type == "message")))) {
    return {};
  }
  const Result<Json> json = wire::parse_json(data);
  const Json* error = json ? json->find("error") : nullptr;
  if (is_error || (error && !error->is_null())) {
    if (json) failure_status_ = status_of(error ? *error : *json);
    return fail(Code::kUnavailable, "the stream ended in an error: {}", error_message(data));
  }
  if (!json) return fail(Code::kInvalid, "an event is not JSON: {}", data);
  if (const Json* usage = json->find("usage")) read_usage(*usage);
  if (const auto* choices = member_as<Json::Array>(*json, "choices")) {
    for (const Json& choice : *choices) RATEIO_TRY(read_choice(choice, time));
  }
  return {};
}

Result<> AnswerReader::read_choice(const Json& choice, Duration time) {
  const uint64_t index = count_in(choice, "index").value_or(0);
  if (index >= kMostAnswerChoices) {
    return fail(Code::kTooLarge, "the answer has over the limit of {} choices", kMostAnswerChoices);
  }
  last_by_choice_.resize(std::max<size_t>(last_by_choice_.size(), index + 1));
  std::optional<Duration>& last = last_by_choice_[index];
  const bool is_finish = has_text(choice, "finish_reason");
  has_finish_ = has_finish_ || is_finish;
  // A bare finish follows the last token at once, so it counts only in an empty answer.
  if (!has_content(choice) && (!is_finish || last)) return {};
  answer_.times.push_back(time);
  if (last) {
    answer_.gaps.push_back(time - *last);
    answer_.longest_gap = std::max(answer_.longest_gap, time - *last);
  }
  last = time;
  return {};
}

// Where every event has one, the last is the total.
void AnswerReader::read_usage(const Json& usage) {
  const std::optional<uint64_t> prompt = count_in(usage, "prompt_tokens");
  if (!prompt) return;
  answer_.has_usage = true;
  answer_.tokens = {*prompt, count_in(usage, "completion_tokens").value_or(0)};
  if (const Json* details = usage.find("prompt_tokens_details")) {
    answer_.cached_tokens = count_in(*details, "cached_tokens").value_or(0);
  }
}

// Parsing all those numbers would hold up the requests that are due, so only the usage is.
Result<> AnswerReader::read_embeddings() {
  if (!body_.contains(R"("embedding")")) {
    return fail(Code::kInvalid, "the reply holds no embedding: {}", error_message(body_));
  }
  const size_t start = body_.find('{', body_.rfind(R"("usage")"));
  int depth = 0;
  for (size_t i = start; i < body_.size(); ++i) {
    depth += (body_[i] == '{' ? 1 : 0) - (body_[i] == '}' ? 1 : 0);
    if (depth > 0) continue;
    if (const auto usage = wire::parse_json(body_.substr(start, i + 1 - start))) read_usage(*usage);
    break;
  }
  return {};
}

Result<> AnswerReader::check_end() const {
  if (!has_event_) {
    return fail(Code::kInvalid, "the reply is not a stream of events: {}", error_message(body_));
  }
  if (!is_done_ && !has_finish_) return fail(Code::kUnavailable, "the stream was cut short");
  if (answer_.times.empty()) return fail(Code::kInvalid, "the stream ended with no token");
  return {};
}

void AnswerReader::finish(net::ClientReply& reply) {
  using Kind = net::ClientReply::Kind;
  const bool is_broken = reply.kind == Kind::kBroken;
  if (!reply.succeeded() && (!is_broken || size_ == 0)) return;
  if (!failure_ && is_broken && !is_done_) {
    failure_ = is_streamed_ ? "the stream was cut short" : "the answer was cut short";
  }
  if (!failure_) {
    const Result<> whole = is_streamed_ ? check_end() : read_embeddings();
    if (!whole) failure_ = whole.error().message;
  }
  reply.kind = failure_ && failure_status_ == 0 ? Kind::kBroken : Kind::kHttp;
  reply.status = failure_ ? failure_status_ : 200;
  reply.text = failure_.value_or("");
  if (!answer_.has_usage) answer_.tokens = {answer_.wanted.prompt, answer_.times.size()};
}

}  // namespace rateio::load
