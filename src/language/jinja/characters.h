// Python counts a string in code points. These do so on UTF-8, and stay in bounds on anything else.
#pragma once

#include <string>
#include <string_view>

namespace rateio::language::jinja {

inline bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

// Both are empty only if `text` is.
inline std::string_view first_character(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && size < 4 && continues_character(text[size])) ++size;
  return text.substr(0, size);
}
inline std::string_view last_character(std::string_view text) {
  if (text.empty()) return text;
  size_t size = 1;
  while (size < text.size() && size < 4 && continues_character(text[text.size() - size])) ++size;
  return text.substr(text.size() - size);
}

// `character` is not empty.
inline char32_t code_point(std::string_view character) {
  char32_t code = static_cast<unsigned char>(character[0]);
  if (character.size() > 1) code &= 0x7FU >> character.size();
  for (const char byte : character.substr(1)) code = code << 6 | (byte & 0x3F);
  return code;
}

inline void append_character(std::string& out, char32_t code) {
  const int more = int{code >= 0x80} + int{code >= 0x800} + int{code >= 0x10000};
  out += static_cast<char>(more == 0 ? code : (0xFF80U >> more) | code >> (6 * more));
  for (int i = more - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
}

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
inline bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

inline bool is_space(std::string_view character) {
  if (character.empty()) return false;
  const char32_t c = code_point(character);
  if (c < 0x80) return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
  return c == 0x85 || c == 0xA0 || c == 0x1680 || (c >= 0x2000 && c <= 0x200A) || c == 0x2028 ||
         c == 0x2029 || c == 0x202F || c == 0x205F || c == 0x3000;
}

inline std::string_view without_leading_space(std::string_view text) {
  while (is_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}
inline std::string_view without_trailing_space(std::string_view text) {
  while (is_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

}  // namespace rateio::language::jinja
