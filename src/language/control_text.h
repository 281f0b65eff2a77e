#pragma once

#include <array>
#include <string>
#include <vector>

#include "language/ask.h"
#include "wire/json.h"

namespace rateio::language {

// Tells the control tokens that a chat template writes from the same text typed by a client. The
// client's are marked before the template sees them, with a code point that Unicode keeps for such
// use, and the marks are taken out again as the prompt is split.
class ControlText {
 public:
  struct Control {
    std::string text;
    Token token = 0;
    // It takes the white space on that side with it.
    bool strips_left = false;
    bool strips_right = false;
  };
  // Plain text, and then the control token after it, if any.
  struct Part {
    std::string text;
    std::optional<Token> control;
  };

  explicit ControlText(std::vector<Control> controls);

  // Every string in it, names included. A template that cuts text out could still join a token
  // together. `thorough` rules that out, but hides "</think>" and the like from the template.
  void mark(wire::Json& json, bool thorough = false) const;

  std::vector<Part> split(std::string_view prompt) const;

 private:
  std::string marked(std::string_view text, bool thorough) const;
  // The longest that `text` starts with, or null.
  const Control* control_at(std::string_view text) const;
  bool begins_a_control(std::string_view text) const;

  // Sorted by text, and none is empty.
  std::vector<Control> controls_;
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace rateio::language
