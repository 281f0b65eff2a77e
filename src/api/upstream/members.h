#pragma once

#include <list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rateio::api::upstream {

// The members of a JSON object as they were written, so that a few can be changed while the rest
// keep every byte. Values are not checked, and the text must outlive this.
class Members {
 public:
  // Absent where the text is no object.
  static std::optional<Members> of(std::string_view json);

  // The JSON of the last of that name, or "null".
  std::string_view operator[](std::string_view name) const;

  // Each also removes those that some parser would take for that name, which needs no escape:
  // repeats, and other letter cases.
  void set(std::string_view name, std::string json);
  void erase(std::string_view name);

  std::string to_json() const;

 private:
  struct Member {
    // Without quotes, and as written unless it names the same as one that needs no escape.
    std::string_view name;
    std::string_view value;
  };

  std::string_view plain_name(std::string_view quoted);

  std::vector<Member> members_;
  std::list<std::string> owned_;
};

}  // namespace rateio::api::upstream
