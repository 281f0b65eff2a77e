#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rateio::language {

// Lets a sequence's bytes through as whole UTF-8 characters, up to its first stop string. Bytes
// that are no character become U+FFFD. However the bytes are cut into pieces, the text is the same.
class StopScanner {
 public:
  // No stop is empty.
  explicit StopScanner(std::vector<std::string> stops = {}) : stops_(std::move(stops)) {}

  // The text that is now known to come before any stop. Requires that it has not stopped.
  std::string add(std::string_view bytes);
  bool has_stopped() const { return has_stopped_; }
  // At the end of the output: what was held back.
  std::string finish();

 private:
  std::string release();

  std::vector<std::string> stops_;
  // Whole characters that may begin a stop, and then the bytes of an unfinished one.
  std::string held_;
  std::string unfinished_;
  bool has_stopped_ = false;
};

}  // namespace rateio::language
