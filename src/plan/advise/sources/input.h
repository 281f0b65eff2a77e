// A text file of any size, read from start to end through a window.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/units.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's

namespace rateio::plan::advise::sources {

inline constexpr Bytes kLongestLine = mebibytes(1);
// Of a file in UTF-16 or UTF-32, or with the line ends of old Macs, which is converted whole.
inline constexpr Bytes kLargestConverted = mebibytes(256);

// Reads pipes too, and undoes gzip. A failure ends the text early, and status() then tells of it.
class Input {
 public:
  // "-" is standard input.
  static Result<Input> open(const std::string& path);

  // Fit for a message.
  const std::string& name() const { return name_; }

  // What is read and not yet consumed: at first a megabyte, or all of a smaller file.
  std::string_view window() const { return {buffer_.data() + start_, end_ - start_}; }
  void consume(size_t count) { start_ += count; }
  // Lengthens the window, and moves it. False at the end.
  bool read_more();

  // Without its line end. It is valid until the next call.
  bool next_line(std::string_view& line);
  // Of the line last given, from 1.
  size_t line_number() const { return line_number_; }
  // Whether the file stopped in that line.
  bool is_cut_short() const { return is_cut_short_; }

  Result<> status() const;

 private:
  Input() = default;
  Result<> convert_whole();

  std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file_{nullptr, nullptr};
  std::string name_;
  std::string buffer_;
  size_t start_ = 0;
  size_t end_ = 0;
  size_t line_number_ = 0;
  bool is_cut_short_ = false;
  std::string failure_;
};

// Counts the lines that could not be read. A long log has a few, from crashes and restarts.
class Rejects {
 public:
  void accept() { ++accepted_; }
  void reject(size_t line, std::string_view why);

  // Fails if over one in twenty were rejected. Otherwise it gives a warning, or nothing.
  Result<std::string> verdict(const Input& input) const;

 private:
  size_t accepted_ = 0;
  size_t rejected_ = 0;
  size_t first_line_ = 0;
  std::string first_reason_;
};

}  // namespace rateio::plan::advise::sources
