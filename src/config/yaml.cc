#include "config/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <sstream>
#include <stdexcept>

#include "base/text.h"

namespace rateio::config {
namespace {

using Kind = YamlNode::Kind;
using NodePointer = std::shared_ptr<const YamlNode>;

// The only way to stop yaml-cpp's parser from a handler.
struct Refusal : std::runtime_error {
  Refusal(int at, const std::string& why) : std::runtime_error(why), line(at) {}
  int line;
};

// YAML::Load keeps duplicate keys, ignores merges and sets no bound on aliases, so the tree is
// built from the parser's events instead.
class TreeBuilder final : public YAML::EventHandler {
 public:
  NodePointer root() const { return root_; }
  int line() const { return line_; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    line_ = mark.line + 1;
    anchors_.clear();
    // A stray "," makes yaml-cpp report empty documents for ever.
    if (++documents_ > 8) throw Refusal(line_, "not valid YAML: unexpected text");
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    open(mark, "", anchor, Kind::kNull);
    close();
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    open(mark, tag, anchor, Kind::kText);
    open_.back().node.text = value;
    count(value.size() / 64);
    close();
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    line_ = mark.line + 1;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw Refusal(line_, "an alias stands inside its own anchor");
    count(found->second.values);
    attach(found->second, line_);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, Kind::kList);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open(mark, tag, anchor, Kind::kMap);
  }
  void OnMapEnd() override { close(); }

 private:
  struct Finished {
    NodePointer node;
    size_t values;
    size_t height;
  };

  struct Open {
    YamlNode node;
    int line;
    YAML::anchor_t anchor;
    size_t values_before;
    size_t height = 0;
    // In a map: a key that awaits its value, the line of every key, and the maps to merge in.
    std::optional<YamlNode::Child> key;
    std::map<std::string, int> lines;
    std::vector<NodePointer> merged;
  };

  void count(size_t values) {
    values_ += values;
    if (values_ <= kMostYamlValues) return;
    throw Refusal(line_, fmt::format("with its aliases written out, the file has more than the "
                                     "limit of {} values",
                                     kMostYamlValues));
  }

  void check_depth(size_t below) const {
    if (open_.size() + below <= kDeepestYaml) return;
    throw Refusal(line_, fmt::format("nested deeper than the limit of {} levels", kDeepestYaml));
  }

  void open(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor, Kind kind) {
    line_ = mark.line + 1;
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      throw Refusal(line_, "a value that starts with \"!\" is a YAML tag, and none is supported");
    }
    check_depth(1);
    open_.push_back({{.kind = kind}, line_, anchor, values_});
    count(1);
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    // A map's own keys win over merged ones, and earlier merges over later ones.
    for (const NodePointer& source : closed.merged) {
      for (const YamlNode::Child& child : source->children) {
        if (closed.lines.emplace(child.key, child.line).second) {
          closed.node.children.push_back(child);
        }
      }
    }
    const Finished finished{std::make_shared<YamlNode>(std::move(closed.node)),
                            values_ - closed.values_before, closed.height + 1};
    if (closed.anchor != YAML::NullAnchor) anchors_[closed.anchor] = finished;
    attach(finished, closed.line);
  }

  void attach(const Finished& finished, int line) {
    check_depth(finished.height);
    const NodePointer& node = finished.node;
    if (open_.empty()) {
      if (node->kind == Kind::kNull) return;
      if (root_->kind != Kind::kNull) {
        throw Refusal(line, "a second YAML document starts here; the file may hold only one");
      }
      root_ = node;
      return;
    }
    Open& parent = open_.back();
    parent.height = std::max(parent.height, finished.height);
    if (parent.node.kind == Kind::kList) {
      parent.node.children.push_back({"", line, node});
    } else if (parent.key) {
      parent.key->value = node;
      add_entry(parent, *std::exchange(parent.key, std::nullopt));
    } else if (node->kind == Kind::kText) {
      parent.key = {node->text, line};
    } else {
      throw Refusal(line, R"(a key must be text; check for a stray ",", ":" or "{{")");
    }
  }

  void add_entry(Open& map, YamlNode::Child entry) const {
    if (entry.key == "<<") {
      const bool many = entry.value->kind == Kind::kList;
      for (const YamlNode::Child& source : many ? entry.value->children : std::vector{entry}) {
        if (source.value->kind != Kind::kMap) {
          throw Refusal(entry.line, "\"<<\" takes the alias of a section, or a list of them");
        }
        map.merged.push_back(source.value);
      }
      return;
    }
    const auto [first, added] = map.lines.emplace(entry.key, entry.line);
    if (!added) {
      std::string path;
      for (const Open& outer : open_) path += outer.key ? printable(outer.key->key) + "." : "";
      // A word with no value may be a tenant's key that strayed.
      path += entry.value->kind == Kind::kNull ? "..." : printable(entry.key);
      throw Refusal(entry.line,
                    fmt::format("{}: duplicate key; the first is on line {}", path, first->second));
    }
    map.node.children.push_back(std::move(entry));
  }

  NodePointer root_ = std::make_shared<YamlNode>();
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Finished> anchors_;
  size_t values_ = 0;
  int documents_ = 0;
  int line_ = 1;
};

std::string_view indentation_of(std::string_view line) {
  return line.substr(0, line.find_first_not_of(" \t"));
}

// yaml-cpp trips on tabs that YAML allows, on blank lines and before comments.
std::vector<std::string_view> tidy_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (const auto piece : std::views::split(text, '\n')) {
    const std::string_view line(piece);
    const bool blank = trim(line).empty() || trim(line).starts_with('#');
    const size_t end = line.find_last_not_of(" \t") + 1;
    lines.push_back(line.substr(0, blank && indentation_of(line).contains('\t') ? 0 : end));
  }
  return lines;
}

// The number of the first line from `first` to `last` that passes `test`.
template <typename Test>
std::optional<int> find_line(std::span<const std::string_view> lines, int first, int last,
                             Test test) {
  for (int line = std::max(first, 1); line <= last && line <= std::ssize(lines); ++line) {
    if (test(lines[line - 1])) return line;
  }
  return std::nullopt;
}

// Text pasted from a web page has these, and YAML would take them for part of a key or a value.
bool has_odd_space(std::string_view line) {
  line = trim(line.substr(0, line.find('#')));
  return std::ranges::any_of(std::array{"\u00A0", "\u3000"}, [&](const std::string& space) {
    return line.starts_with(space) || line.ends_with(space) || line.contains(":" + space) ||
           line.contains(space + ":");
  });
}

// Says what a person did wrong, where the parser says what it was doing. `reached` is the line of
// the last value that it read.
Refusal explain(const YAML::Exception& error, std::span<const std::string_view> lines,
                int reached) {
  namespace message = YAML::ErrorMsg;
  const int line = std::clamp(error.mark.line + 1, 1, std::max(1, static_cast<int>(lines.size())));
  const auto has_tab = [](std::string_view text) { return indentation_of(text).contains('\t'); };
  if (const auto tab = find_line(lines, line, line, has_tab)) {
    return {*tab, "this line is indented with a tab; YAML allows only spaces"};
  }
  const auto is_fence = [](std::string_view text) { return text.starts_with("```"); };
  if (const auto fence = find_line(lines, 1, line, is_fence)) {
    return {*fence, "this line is a Markdown code fence; remove it"};
  }
  if (error.msg == message::EOF_IN_SCALAR || error.msg == message::DOC_IN_SCALAR) {
    const auto has_odd_quote = [](std::string_view text) {
      return !trim(text).starts_with('#') &&
             (std::ranges::count(text, '"') % 2 == 1 || std::ranges::count(text, '\'') % 2 == 1);
    };
    return {find_line(lines, reached, line, has_odd_quote).value_or(line),
            "not valid YAML: a quote is never closed"};
  }
  if (error.msg == message::END_OF_MAP_FLOW || error.msg == message::END_OF_SEQ_FLOW) {
    return {std::min(line, reached),
            fmt::format(R"(not valid YAML: a "," or a closing "{}" is missing)",
                        error.msg == message::END_OF_MAP_FLOW ? '}' : ']')};
  }
  // What follows a colon in the parser's message is text from the file.
  const std::string cause = error.msg.substr(0, error.msg.find(": "));
  const bool layout = cause == message::END_OF_MAP || cause == message::END_OF_SEQ ||
                      cause == message::MAP_VALUE || cause == message::BLOCK_ENTRY;
  return {line,
          fmt::format("not valid YAML: {}{}", cause,
                      layout ? "; check the indentation, and the \": \" after each key" : "")};
}

}  // namespace

Result<NodePointer> parse_yaml(std::string_view text, std::string_view file) {
  const auto refuse = [&](const Refusal& refusal) {
    return fail(Code::kInvalid, "{}:{}: {}", file, refusal.line, refusal.what());
  };
  const std::vector<std::string_view> lines = tidy_lines(text);
  if (const auto line = find_line(lines, 1, static_cast<int>(lines.size()), has_odd_space)) {
    return refuse({*line, "this line has a no-break or wide space where YAML needs a plain one"});
  }

  std::stringstream stream;
  for (const std::string_view line : lines) stream << line << '\n';
  // yaml-cpp overlooks an unclosed quote when the text ends with a newline.
  stream << '#';
  TreeBuilder builder;
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const Refusal& refusal) {
    return refuse(refusal);
  } catch (const YAML::Exception& error) {
    return refuse(explain(error, lines, builder.line()));
  }
  return builder.root();
}

}  // namespace rateio::config
