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

  // `text` is whole UTF-8 characters. What may be the start of a call is held back.
  std::vector<Delta> read(std::string_view text);
  // At the end of the output: what was held back.
  std::vector<Delta> finish();

  // How many have had their name.
  uint32_t calls() const;
};

}  // namespace rateio::language
