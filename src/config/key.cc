#include "config/key.h"

#include <algorithm>

#include "base/text.h"
#include "config/names.h"
#include "config/text_file.h"

namespace rateio::config {
namespace {

constexpr size_t kLongestKey = 4096;

Result<std::string> read_variable(const std::string& name) {
  // Anything but a conventional name may be a key that was pasted after "env:".
  const auto conventional = [](char c) {
    return (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
  };
  const std::string holder = std::ranges::all_of(name, conventional)
                                 ? "the environment variable " + name
                                 : "the environment variable named after env:";
  if (name.starts_with('$')) return fail(Code::kInvalid, "write env:NAME with no \"$\"");
  if (!std::getenv(name.c_str())) return fail(Code::kInvalid, "{} is not set", holder);
  return check_key(environment_variable(name), holder);
}

}  // namespace

Result<std::string> check_key(std::string_view key, std::string_view holder) {
  if (key.empty()) return fail(Code::kInvalid, "{} is empty", holder);
  if (key.starts_with("key ") && key.contains("\nhash ")) {
    return fail(Code::kInvalid, "{} holds all that \"rateio key\" printed; keep only the key",
                holder);
  }
  // Nothing else can travel as gRPC metadata.
  const auto visible = [](char c) { return c >= ' ' && c <= '~'; };
  if (key.size() > kLongestKey || !std::ranges::all_of(key, visible)) {
    return fail(Code::kInvalid, "{} must hold one key: a line of at most {} ASCII characters",
                holder, kLongestKey);
  }
  return std::string(key);
}

Result<KeySource> read_key_source(const Setting& item) {
  const YamlNode& node = item.node();
  std::string written = node.text;
  // With a space after its colon, "env: NAME" is a map to YAML.
  if (node.kind == YamlNode::Kind::kMap && node.children.size() == 1) {
    written = node.children[0].key + ":" + node.children[0].value->text;
  }
  const std::string_view text = written;
  if (const size_t colon = text.find(':'); colon != std::string_view::npos) {
    KeySource source{lower(trim(text.substr(0, colon))), std::string(trim(text.substr(colon + 1)))};
    const bool known =
        source.scheme == "env" || source.scheme == "file" || source.scheme == "sha256";
    if (source.scheme == "file") {
      if (const auto path = resolve_path(source.argument, item.folder())) item.note_key_file(*path);
    }
    if (known && !source.argument.empty()) return source;
  }
  return item.refuse("a key is written env:NAME, file:PATH or sha256:HEX, and never as itself");
}

Result<std::string> read_secret(const KeySource& source, const std::filesystem::path& folder) {
  if (source.scheme == "env") return read_variable(source.argument);
  const std::filesystem::path path = RATEIO_TRY(resolve_path(source.argument, folder));
  const std::string text = RATEIO_TRY(read_text_file(path));
  return check_key(trim(text), "the file " + printable(path.string()));
}

}  // namespace rateio::config
