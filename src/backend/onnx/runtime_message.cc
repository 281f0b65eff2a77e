#include "backend/onnx/runtime_message.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace rateio::backend::onnx {
namespace {

constexpr size_t kLongestMessage = 1000;

// How much of `text` is "PATH.cc:LINE SIGNATURE ", if it starts with such a thing.
size_t location_length(std::string_view text) {
  const std::string_view word = text.substr(0, text.find(' '));
  if (!word.contains(".cc:") && !word.contains(".h:")) return 0;
  size_t end = word.size();
  if (const size_t open = text.find('(', end);
      open != std::string_view::npos && text.substr(end, open - end).contains("onnxruntime::")) {
    int depth = 0;
    for (end = open; end < text.size() && (end == open || depth > 0); ++end) {
      depth += int{text[end] == '('} - int{text[end] == ')'};
    }
    if (text.substr(end).starts_with(" const")) end += 6;
    if (text.substr(end).starts_with(" [with "))
      end = std::min(text.find("] ", end), text.size() - 1) + 1;
  }
  return std::min(end + 1, text.size());
}

}  // namespace

std::string readable(std::string_view message) {
  std::string out;
  for (message = trim(message); !message.empty() && out.size() < kLongestMessage;) {
    size_t length = location_length(message);
    if (length == 0) {
      length = std::min({message.find(' '), message.size() - 1, kLongestMessage}) + 1;
      out += message.substr(0, length);
    }
    message.remove_prefix(length);
  }
  std::ranges::replace(out, '\n', ' ');
  return printable(trim(out));
}

bool blames_the_device(std::string_view message) {
  constexpr auto kSigns = std::to_array<std::string_view>(
      {"Failed to allocate", "bad_alloc", "CUDA failure", "CUDA error", "CUBLAS failure",
       "CUDNN failure", "CUDNN_FE failure", "CUFFT failure"});
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return message.contains(sign); });
}

bool is_out_of_memory(std::string_view message) {
  constexpr auto kSigns = std::to_array<std::string_view>(
      {"Failed to allocate", "bad_alloc", "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED"});
  return std::ranges::any_of(kSigns, [&](std::string_view sign) { return message.contains(sign); });
}

}  // namespace rateio::backend::onnx
