#include "plan/advise/sources/input.h"

#include <fmt/format.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstring>

#include "base/text.h"
#include "config/text_file.h"

namespace rateio::plan::advise::sources {
namespace {

constexpr size_t kBlock = size_t{1} << 20;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool needs_converting(std::string_view head) {
  return head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF") ||
         head.substr(0, 4).contains('\0') || (!head.contains('\n') && head.contains('\r'));
}

}  // namespace

Result<Input> Input::open(const std::string& path) {
  Input input;
  input.name_ = path == "-" ? "standard input" : printable(path);
  input.file_ = {path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rbe"),
                 gzclose};
  if (!input.file_) {
    const std::string_view cause = std::strerror(errno);
    return fail(Code::kInvalid, "{}: cannot be read: {}", input.name_, cause);
  }
  input.read_more();
  if (needs_converting(input.window())) RATEIO_TRY(input.convert_whole());
  while (input.window().starts_with(kByteOrderMark)) input.consume(kByteOrderMark.size());
  RATEIO_TRY(input.status());
  return input;
}

Result<> Input::convert_whole() {
  while (read_more()) {
    if (end_ <= kLargestConverted.count) continue;
    return fail(Code::kInvalid, "{}: is over {}, so it must be in UTF-8, with line feeds", name_,
                to_string(kLargestConverted));
  }
  Result<std::string> text = config::decode_text(window());
  if (!text) return fail(Code::kUnsupported, "{}: {}", name_, text.error().message);
  buffer_ = *std::move(text);
  start_ = 0;
  end_ = buffer_.size();
  return {};
}

bool Input::read_more() {
  if (!file_) return false;
  if (start_ > 0) std::memmove(buffer_.data(), buffer_.data() + start_, end_ - start_);
  end_ -= std::exchange(start_, 0);
  if (buffer_.size() < end_ + kBlock) {
    buffer_.resize_and_overwrite(end_ + kBlock, [](char* /*data*/, size_t size) { return size; });
  }
  const int count = gzread(file_.get(), buffer_.data() + end_, kBlock);
  if (count > 0) end_ += static_cast<size_t>(count);
  // A cut stream is reported with its last bytes, and not again.
  int code = Z_OK;
  gzerror(file_.get(), &code);
  if (code != Z_OK) {
    failure_ = fmt::format("cannot be read: {}",
                           code == Z_ERRNO ? std::strerror(errno) : "its gzip is cut or damaged");
  }
  if (count <= 0 || code != Z_OK) file_.reset();
  return count > 0;
}

bool Input::next_line(std::string_view& line) {
  size_t length = window().find('\n');
  while (length == std::string_view::npos && window().size() <= kLongestLine.count && read_more()) {
    length = window().find('\n');
  }
  if (window().empty()) return false;
  ++line_number_;
  is_cut_short_ = length == std::string_view::npos;
  line = window().substr(0, length);
  if (line.size() > kLongestLine.count) {
    failure_ = fmt::format("line {} is longer than the limit of {}", line_number_,
                           to_string(kLongestLine));
    return false;
  }
  consume(line.size() + (is_cut_short_ ? 0 : 1));
  while (line.ends_with('\r') || line.ends_with('\x1A')) line.remove_suffix(1);
  // Files that were joined keep their marks.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  return true;
}

Result<> Input::status() const {
  if (failure_.empty()) return {};
  return fail(Code::kInvalid, "{}: {}", name_, failure_);
}

void Rejects::reject(size_t line, std::string_view why) {
  if (rejected_++ > 0) return;
  first_line_ = line;
  first_reason_ = why;
}

Result<std::string> Rejects::verdict(const Input& input) const {
  if (rejected_ == 0) return "";
  const bool is_only_the_end =
      accepted_ > 0 && input.is_cut_short() && first_line_ == input.line_number();
  if (rejected_ * 19 > accepted_ && !is_only_the_end) {
    return fail(Code::kInvalid, "{}: line {}: {}", input.name(), first_line_, first_reason_);
  }
  return fmt::format("{}: left out {} of {} lines, first line {}: {}", input.name(), rejected_,
                     rejected_ + accepted_, first_line_, first_reason_);
}

}  // namespace rateio::plan::advise::sources
