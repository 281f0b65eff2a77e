#include "load/event_reader.h"

#include <algorithm>
#include <utility>

namespace rateio::load {

Result<std::vector<Event>> EventReader::read(std::string_view bytes) {
  std::vector<Event> events;
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.front() == '\n') bytes.remove_prefix(1);
    const size_t end = std::min(bytes.find_first_of("\r\n"), bytes.size());
    if (event_.data.size() + line_.size() + end > kLongestEvent) {
      return fail(Code::kTooLarge, "an event is over the limit of {} bytes", kLongestEvent);
    }
    line_ += bytes.substr(0, end);
    if (end == bytes.size()) break;
    after_return_ = bytes[end] == '\r';
    bytes.remove_prefix(end + 1);
    end_line(events);
    line_.clear();
  }
  return events;
}

void EventReader::end_line(std::vector<Event>& events) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view line = line_;
  if (std::exchange(is_first_line_, false) && line.starts_with(kByteOrderMark)) {
    line.remove_prefix(kByteOrderMark.size());
  }
  if (line.empty()) {
    Event event = std::exchange(event_, {});
    if (event.data.empty()) return;
    event.data.pop_back();
    events.push_back(std::move(event));
    return;
  }
  // A comment is a field with no name.
  const std::string_view field = line.substr(0, line.find(':'));
  std::string_view value = line.substr(std::min(field.size() + 1, line.size()));
  if (value.starts_with(' ')) value.remove_prefix(1);
  if (field == "event") event_.type = value;
  // The standard has no field "error", but older builds of llama-server send one.
  if (field == "error") event_.type = field;
  if (field == "data" || field == "error") event_.data.append(value).push_back('\n');
}

}  // namespace rateio::load
