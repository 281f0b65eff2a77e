// A model calls a tool by writing this, and may follow it with a line break and another call:
//
//   <tool_call>
//   {"name": "NAME", "arguments": {...}}
//   </tool_call>
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::language {

inline constexpr std::string_view kCallOpens = "<tool_call>";
inline constexpr std::string_view kCallCloses = "</tool_call>";

// Parts one sequence's output into text and calls, as it arrives. The output must have been held to
// constrain_to_tools(). However it is cut into pieces, the deltas add up to the same.
class ToolCallReader {
 public:
  struct Delta {
    // A call's first delta is its whole name. The text of its arguments follows.
    enum class Kind { kContent, kName, kArguments };

    Kind kind = Kind::kContent;
    // Of the call, from 0.
    uint32_t index = 0;
    // Whole UTF-8 characters, and never empty.
    std::string text;
  };

  ToolCallReader() = default;
  // Pass whether the constraint has a trigger. Without one, calls come first or not at all, and
  // kCallOpens in an answer's strings is only text.
  explicit ToolCallReader(bool has_trigger) : has_trigger_(has_trigger) {}

  // `text` is whole UTF-8 characters. What may be the start of a call is held back.
  std::vector<Delta> read(std::string_view text);
  // At the end of the output: what was held back. A call that was cut short before the end of its
  // name is dropped, and one that was cut later keeps the arguments that it had.
  std::vector<Delta> finish();

  // How many have had their name.
  uint32_t calls() const { return calls_; }

 private:
  // kFrame is all of a call but its name and arguments, and what lies between calls.
  enum class Part { kText, kAnswer, kFrame, kName, kArguments };

  void read_text(char c, std::vector<Delta>& deltas);
  void read_frame(char c, std::vector<Delta>& deltas);
  void read_arguments(char c, std::vector<Delta>& deltas);
  void emit(Delta::Kind kind, std::string_view text, std::vector<Delta>& deltas) const;

  bool has_trigger_ = true;
  Part part_ = Part::kText;
  uint32_t calls_ = 0;
  // In kText, whitespace and then the first `matched_` bytes of kCallOpens. In kName, the name.
  std::string held_;
  size_t matched_ = 0;
  // In this call's frame.
  uint32_t quotes_ = 0;
  // In its arguments.
  size_t open_braces_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace rateio::language
