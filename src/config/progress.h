// How far a download has come, on standard error.
#pragma once

#include <optional>
#include <string>

#include "base/units.h"

namespace rateio::config {

// On a terminal it is a bar, which a log line overwrites and which is erased at the end. Elsewhere
// it is a log line every five seconds.
class Progress {
 public:
  explicit Progress(std::string name);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(Bytes done, std::optional<Bytes> total);

 private:
  std::string name_;
  bool on_terminal_;
  Time next_;
};

}  // namespace rateio::config
