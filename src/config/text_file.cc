#include "config/text_file.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <optional>

#include "base/text.h"

namespace rateio::config {
namespace {

using namespace std::string_view_literals;

struct WideEncoding {
  std::string_view mark;
  size_t width;
  bool big_endian;
};

// UTF-32 comes first because its little-endian mark starts like that of UTF-16.
constexpr auto kWideEncodings = std::to_array<WideEncoding>({
    {"\xFF\xFE\0\0"sv, 4, false},
    {"\0\0\xFE\xFF"sv, 4, true},
    {"\xFF\xFE"sv, 2, false},
    {"\xFE\xFF"sv, 2, true},
});

uint32_t first_unit(std::string_view bytes, const WideEncoding& encoding) {
  uint32_t unit = 0;
  for (size_t i = 0; i < encoding.width; ++i) {
    unit =
        unit << 8 | static_cast<uint8_t>(bytes[encoding.big_endian ? i : encoding.width - 1 - i]);
  }
  return unit;
}

// With no mark, a file is taken to start with an ASCII character.
const WideEncoding* detect(std::string_view bytes) {
  for (const WideEncoding& encoding : kWideEncodings) {
    if (bytes.size() < encoding.width) continue;
    const uint32_t unit = first_unit(bytes, encoding);
    if (bytes.starts_with(encoding.mark) || (unit > 0 && unit < 0x80)) return &encoding;
  }
  return nullptr;
}

void append_utf8(std::string& text, uint32_t point) {
  const int trailing = int{point >= 0x80} + int{point >= 0x800} + int{point >= 0x10000};
  constexpr std::array<uint32_t, 4> kLead = {0, 0xC0, 0xE0, 0xF0};
  text += static_cast<char>(kLead[trailing] | point >> 6 * trailing);
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (point >> 6 * i & 0x3F));
}

// Not iconv, whose tables are missing from slim containers.
std::optional<std::string> to_utf8(std::string_view bytes, const WideEncoding& encoding) {
  if (bytes.size() % encoding.width != 0) return std::nullopt;
  const auto take = [&] {
    const uint32_t unit = first_unit(bytes, encoding);
    bytes.remove_prefix(encoding.width);
    return unit;
  };
  std::string text;
  while (!bytes.empty()) {
    uint32_t point = take();
    if (point >> 10 == 0x36 && !bytes.empty()) {
      const uint32_t low = take();
      if (low >> 10 != 0x37) return std::nullopt;
      point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
    }
    if (point > 0x10FFFF) return std::nullopt;
    append_utf8(text, point);
  }
  return text;
}

}  // namespace

Result<std::string> decode_text(std::string_view bytes) {
  const WideEncoding* wide = detect(bytes);
  const std::optional<std::string> decoded = wide ? to_utf8(bytes, *wide) : std::string(bytes);
  if (!decoded || decoded->contains('\0')) return fail(Code::kInvalid, "is not a text file");

  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  std::string_view rest = *decoded;
  while (rest.starts_with(kMark)) rest.remove_prefix(kMark.size());
  if (rest.ends_with('\x1A')) rest.remove_suffix(1);  // The end-of-file byte of DOS.
  std::string text;
  for (size_t i = 0; i < rest.size(); ++i) {
    if (!rest.substr(i).starts_with("\r\n")) text += rest[i] == '\r' ? '\n' : rest[i];
  }
  return text;
}

Result<std::string> read_text_file(const std::filesystem::path& path, Bytes limit) {
  const std::string name = printable(path.string());
  const auto close = [](FILE* opened) { (void)std::fclose(opened); };
  const std::unique_ptr<FILE, decltype(close)> file(std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  std::array<char, 4096> block{};
  while (file && !std::feof(file.get()) && !std::ferror(file.get())) {
    bytes.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
    if (bytes.size() > limit.count) {
      return fail(Code::kInvalid, "{}: is larger than the limit of {}", name, to_string(limit));
    }
  }
  if (!file || std::ferror(file.get())) {
    const std::string_view cause = std::strerror(errno);
    return fail(Code::kInvalid, "{}: cannot be read: {}", name, cause);
  }
  Result<std::string> text = decode_text(bytes);
  if (!text) return fail(Code::kInvalid, "{}: {}", name, text.error().message);
  return text;
}

}  // namespace rateio::config
