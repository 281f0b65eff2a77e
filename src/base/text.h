#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace rateio {

bool is_utf8(std::string_view text);

// One line of valid UTF-8: control characters and stray bytes become \xNN.
std::string printable(std::string_view text);

// Someone else's text, fit for a message: printable, cut to 100 bytes, and in double quotes.
std::string quote(std::string_view text);

std::string_view trim(std::string_view text);

// Both know only ASCII's letters.
std::string lower(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);

// The candidate that `word` is most likely a misspelling of, if any is close.
std::optional<std::string_view> nearest(std::string_view word,
                                        std::span<const std::string_view> candidates);

}  // namespace rateio
