// A subcommand described as data, so that its file need not compile CLI11.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rateio::cli {

inline constexpr int kDone = 0;
inline constexpr int kFailed = 1;
inline constexpr int kBadUsage = 2;

struct Option {
  // "--month", "-c,--config", or for a positional argument "MODEL".
  std::string name;
  // What the help calls its value. A flag with none is a switch.
  std::string value;
  std::string help;
  // Taken in any letter case, and given as they are written here.
  std::vector<std::string> choices;
  bool repeats = false;
  bool is_required = false;
};

// What was typed, by each option's last name: "--config".
struct Given {
  std::map<std::string, std::vector<std::string>, std::less<>> values;

  bool has(std::string_view name) const { return values.contains(name); }
  std::vector<std::string> all(std::string_view name) const {
    const auto found = values.find(name);
    return found == values.end() ? std::vector<std::string>() : found->second;
  }
  std::optional<std::string> one(std::string_view name) const {
    const std::vector<std::string> given = all(name);
    return given.empty() ? std::nullopt : std::optional(given.front());
  }
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Option> options;
  std::string footer;
  // Returns the process's exit status.
  int (*run)(const Given& given) = nullptr;
};

Command demo_command();
Command usage_command();
Command key_command();
Command rollout_command();
Command compare_command();
Command profile_command();
Command plan_command();
Command simulate_command();
Command advise_command();
Command scheduler_command();
Command agent_command();
Command status_command();

}  // namespace rateio::cli
