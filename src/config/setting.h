// Reads typed values from a config file. Every error starts with "FILE:LINE: KEY.PATH: ".
#pragma once

#include <filesystem>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/units.h"
#include "config/yaml.h"

namespace rateio::config {

// What the settings of one file share. It and the file's tree must outlive them.
struct Document {
  std::string name;
  // Where relative paths start.
  std::filesystem::path folder;
  // False for the value of a flag.
  bool has_lines = true;
  std::vector<std::string> warnings;
  std::set<std::string, std::less<>> warned_of;
  std::vector<std::filesystem::path> key_files;
};

class Section;

using Words = std::initializer_list<std::string_view>;

// One value, and where it stands.
class Setting {
 public:
  Setting(Document& document, const YamlNode& root) : document_(&document), node_(&root) {}

  const YamlNode& node() const { return *node_; }
  // In lower case where a section defines it, and as written where it is a name.
  const std::string& key() const { return key_; }
  const std::filesystem::path& folder() const { return document_->folder; }
  // Nothing follows the key, or only "[]" or "{}".
  bool empty() const { return node_->kind != YamlNode::Kind::kText && node_->children.empty(); }

  // "rateio.yaml:12: models.embed.slo"
  std::string where() const;

  std::unexpected<Error> refuse(std::string_view why) const;

  // Puts where() before the error of `result`, if it has one.
  template <typename T>
  Result<T> locate(Result<T> result) const {
    if (!result) return refuse(result.error().message);
    return result;
  }

  // Warns, unless another key of the same name has given the same warning.
  void warn(std::string_view why) const;

  void note_key_file(std::filesystem::path file) const {
    document_->key_files.push_back(std::move(file));
  }

  // Never empty.
  Result<std::string> text() const;
  Result<bool> boolean() const;
  Result<uint32_t> integer(uint32_t least, uint32_t most) const;
  Result<double> number(double least, double most) const;
  // "50%" is 0.5, and so are the bounds written.
  Result<double> percent(double least, double most) const;
  // Finite and not negative.
  Result<> check_number() const;
  // Above zero.
  Result<Duration> duration() const;
  Result<Bytes> size() const;
  // At least 256 bytes, and less than `bound`.
  Result<Bytes> size_limit(Bytes bound) const;
  Result<std::filesystem::path> path() const;
  // The one of `choices` that it spells, in any letter case.
  Result<std::string_view> choice(Words choices) const;

  // Anything that is not a list is a list of one.
  std::vector<Setting> items() const;
  // A map from some of `keys`, in any letter case. It may be empty.
  Result<Section> section(Words keys) const;
  // A map from names that the operator chose. It may be empty.
  Result<std::vector<Setting>> named() const;
  // The values of a map, whatever its keys.
  std::vector<Setting> entries() const;

 private:
  Setting child(const YamlNode::Child& child, std::string_view key) const;
  std::unexpected<Error> refuse_key(const YamlNode::Child& child, Words keys) const;

  Document* document_;
  const YamlNode* node_;
  int line_ = 1;
  std::string key_;
  std::string path_;
};

class Section {
 public:
  // Null where the file does not have the key.
  const Setting* operator[](std::string_view key) const {
    const auto found = settings_.find(key);
    return found == settings_.end() ? nullptr : &found->second;
  }

 private:
  friend class Setting;

  std::map<std::string, Setting, std::less<>> settings_;
};

// Reads a flag as the config reads a value, and names the flag in an error. A relative path starts
// at `folder`.
auto read_flag_value(std::string flag, std::string text, const auto& read,
                     std::filesystem::path folder = {}) {
  Document document{.name = std::move(flag), .folder = std::move(folder), .has_lines = false};
  const YamlNode node{.kind = YamlNode::Kind::kText, .text = std::move(text)};
  return read(Setting(document, node));
}

}  // namespace rateio::config
