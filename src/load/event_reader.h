// Server-sent events, from bytes that are cut anywhere.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace rateio::load {

inline constexpr size_t kLongestEvent = size_t{1} << 20;

struct Event {
  // Empty unless the server named it.
  std::string type;
  std::string data;

  friend bool operator==(const Event&, const Event&) = default;
};

class EventReader {
 public:
  // The events that `bytes` complete. After an error it is beyond use.
  Result<std::vector<Event>> read(std::string_view bytes);

 private:
  void end_line(std::vector<Event>& events);

  std::string line_;
  // Each line of its data is followed by a line break.
  Event event_;
  bool is_first_line_ = true;
  // The last line ended in CR, to which an LF may yet belong.
  bool after_return_ = false;
};

}  // namespace rateio::load
