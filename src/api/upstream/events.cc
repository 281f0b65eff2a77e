#include "api/upstream/events.h"

#include "api/upstream/members.h"
#include "base/text.h"
#include "config/names.h"

namespace rateio::api::upstream {
namespace {

std::optional<language::Usage> read_usage(const Members& answer) {
  const std::optional<Members> usage = Members::of(answer["usage"]);
  if (!usage) return std::nullopt;
  const auto number = [](std::string_view json) -> std::optional<uint64_t> {
    return config::parse_digits(json);
  };
  const uint64_t output = number((*usage)["completion_tokens"]).value_or(0);
  const std::optional<uint64_t> input = number((*usage)["prompt_tokens"]);
  // A reranker may give only this.
  const std::optional<uint64_t> total = number((*usage)["total_tokens"]);
  if (!input && !total) return std::nullopt;
  const Members details = Members::of((*usage)["prompt_tokens_details"]).value_or(Members());
  return language::Usage{input ? *input : *total - std::min(*total, output),
                         number(details["cached_tokens"]).value_or(0), output};
}

bool has_no_choice(const Members& event) {
  return event["choices"] == "null" ||
         event["choices"].find_first_not_of("[] \t") == std::string_view::npos;
}

}  // namespace

std::optional<language::Usage> usage_of(std::string_view answer) {
  return Members::of(answer).and_then(read_usage);
}

Buffer renamed(Buffer answer, const std::string& model) {
  std::optional<Members> members = Members::of(answer.view());
  if (!members || (*members)["model"] == "null" || (*members)["model"] == model) return answer;
  members->set("model", model);
  return Buffer::adopt(members->to_json());
}

Result<engine::Relay::Passed> EventFilter::read(std::string_view bytes, std::string& out) {
  engine::Relay::Passed passed;
  while (!bytes.empty() && !passed.is_done && !passed.failure) {
    const size_t end = bytes.find('\n');
    line_ += bytes.substr(0, end);
    if (line_.size() + fields_.size() + (data_ ? data_->size() : 0) > kLongestEvent) {
      return fail(Code::kInternal, "an event is longer than the limit of {}",
                  to_string(Bytes{kLongestEvent}));
    }
    // OpenVINO Model Server writes a failure as bare JSON, with no line break after it.
    if (line_.starts_with(R"({"error")") && Members::of(line_)) passed.failure = line_;
    if (end == std::string_view::npos || passed.failure) break;
    bytes.remove_prefix(end + 1);
    if (line_.ends_with('\r')) line_.pop_back();
    if (line_.empty()) {
      end_event(passed, out);
    } else if (line_.starts_with("data:")) {
      // The data is JSON, in which a space is as good as a line break.
      (data_ ? * data_ += ' ' : data_.emplace()) += trim(std::string_view(line_).substr(5));
    } else if (line_.starts_with("error:")) {
      // As llama-server used to write it.
      data_ = R"({"error":)" + line_.substr(6) + "}";
    } else {
      fields_.append(line_) += '\n';
    }
    line_.clear();
  }
  return passed;
}

void EventFilter::end_event(engine::Relay::Passed& passed, std::string& out) {
  const std::optional<std::string> data = std::exchange(data_, {});
  const std::string fields = std::exchange(fields_, {});
  if (!data) {
    // A comment, which keeps a connection alive.
    if (!fields.empty()) out.append(fields) += '\n';
    return;
  }
  if (*data == "[DONE]") {
    passed.is_done = true;
    return;
  }
  std::optional<Members> event = Members::of(*data);
  if (event && (*event)["error"] != "null") {
    passed.failure = data;
    return;
  }
  if (event) {
    const std::optional<language::Usage> usage = read_usage(*event);
    if (usage) usage_ = usage;
    if (usage && !shows_usage_ && has_no_choice(*event)) return;
    if (!shows_usage_) event->erase("usage");
    if ((*event)["model"] != "null") event->set("model", model_);
  }
  ++passed.events;
  out.append(fields).append("data: ").append(event ? event->to_json() : *data) += "\n\n";
}

}  // namespace rateio::api::upstream
