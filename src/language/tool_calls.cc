#include "language/tool_calls.h"

#include <utility>

namespace rateio::language {

std::vector<ToolCallReader::Delta> ToolCallReader::read(std::string_view text) {
  std::vector<Delta> deltas;
  for (const char c : text) {
    if (part_ == Part::kText && !has_trigger_ && held_.empty() && c != kCallOpens[0]) {
      part_ = Part::kAnswer;
    }
    switch (part_) {
      case Part::kText:
        read_text(c, deltas);
        break;
      case Part::kAnswer:
        emit(Delta::Kind::kContent, {&c, 1}, deltas);
        break;
      case Part::kFrame:
      case Part::kName:
        read_frame(c, deltas);
        break;
      case Part::kArguments:
        read_arguments(c, deltas);
        break;
    }
  }
  return deltas;
}

std::vector<ToolCallReader::Delta> ToolCallReader::finish() {
  std::vector<Delta> deltas;
  // Without a trigger, what is held can only be the start of a call.
  if (part_ == Part::kText && has_trigger_) emit(Delta::Kind::kContent, held_, deltas);
  held_.clear();
  matched_ = 0;
  return deltas;
}

void ToolCallReader::read_text(char c, std::vector<Delta>& deltas) {
  // The first character of kCallOpens is nowhere else in it, so a failed match starts afresh.
  if (matched_ > 0 && c != kCallOpens[matched_]) {
    emit(Delta::Kind::kContent, std::exchange(held_, {}), deltas);
    matched_ = 0;
  }
  held_ += c;
  if (c != kCallOpens[matched_]) {
    if (!std::string_view(" \t\r\n").contains(c)) {
      emit(Delta::Kind::kContent, std::exchange(held_, {}), deltas);
    }
  } else if (++matched_ == kCallOpens.size()) {
    held_.clear();
    part_ = Part::kFrame;
  }
}

// The grammar fixes the frame, so its quotes tell the place: {"name": "NAME", "arguments": {
void ToolCallReader::read_frame(char c, std::vector<Delta>& deltas) {
  if (c == '"') ++quotes_;
  if (part_ == Part::kName && c != '"') {
    held_ += c;
  } else if (part_ == Part::kName && held_.empty()) {
    // A sandbox need not have kept to the grammar, and arguments must follow a name.
    quotes_ = 0;
    part_ = Part::kFrame;
  } else if (part_ == Part::kName) {
    ++calls_;
    emit(Delta::Kind::kName, std::exchange(held_, {}), deltas);
    part_ = Part::kFrame;
  } else if (quotes_ == 3) {
    part_ = Part::kName;
  } else if (quotes_ == 6 && c == '{') {
    quotes_ = 0;
    part_ = Part::kArguments;
    read_arguments(c, deltas);
  }
}

void ToolCallReader::read_arguments(char c, std::vector<Delta>& deltas) {
  emit(Delta::Kind::kArguments, {&c, 1}, deltas);
  if (std::exchange(is_escaped_, false)) return;
  if (c == '"') {
    is_in_string_ = !is_in_string_;
  } else if (is_in_string_) {
    is_escaped_ = c == '\\';
  } else if (c == '{') {
    ++open_braces_;
  } else if (c == '}' && --open_braces_ == 0) {
    part_ = Part::kFrame;
  }
}

void ToolCallReader::emit(Delta::Kind kind, std::string_view text,
                          std::vector<Delta>& deltas) const {
  if (text.empty()) return;
  const uint32_t index = calls_ == 0 ? 0 : calls_ - 1;
  if (deltas.empty() || deltas.back().kind != kind || deltas.back().index != index) {
    deltas.push_back({kind, index, {}});
  }
  deltas.back().text += text;
}

}  // namespace rateio::language
