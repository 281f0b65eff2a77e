#include "cli/completion.h"

#include <fmt/ranges.h>

namespace rateio::cli {
namespace {

enum class Offer { kNothing, kChoices, kFiles, kFolders };

bool is_positional(const Option& option) { return !option.name.starts_with('-'); }

Offer offer_for(const Option& option) {
  if (!option.choices.empty()) return Offer::kChoices;
  if (option.value == "DIR") return Offer::kFolders;
  const bool is_file = option.value == "FILE" || option.value == "PATH" ||
                       (option.value.empty() && is_positional(option));
  return is_file ? Offer::kFiles : Offer::kNothing;
}

std::vector<std::string_view> names_of(const Option& option) {
  std::vector<std::string_view> names;
  for (const auto name : std::views::split(option.name, ',')) names.emplace_back(name);
  return names;
}

std::string with_backslashes(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (special.contains(c)) escaped += '\\';
    escaped += c == '\n' ? ' ' : c;
  }
  return escaped;
}

// bash

// It needs nothing of the bash-completion package.
constexpr std::string_view kBashBody = R"sh(
_rateio() {
  local line=${COMP_LINE:0:COMP_POINT} words word waiting='' offer='' place=0
  local flags='' places=() rest=''
  local -A values=()
  # COMP_WORDS is cut at each = and :, so the line is read again. $2 is what bash will replace.
  # shellcheck disable=SC2162
  read -a words <<<"$line."
  local current=${words[-1]%.}
  COMPREPLY=()
  if ((${#words[@]} == 2)); then
    _rateio_command ''
  else
    _rateio_command "${words[1]}"
    for word in "${words[@]:2:${#words[@]}-3}"; do
      if [[ $waiting ]]; then
        waiting=
      elif [[ $word != -* ]]; then
        place=$((place + 1))
      elif [[ ${values[$word]-} ]]; then
        waiting=$word
      fi
    done
  fi

  if [[ $waiting ]]; then
    offer=${values[$waiting]}
  elif [[ $current == --*=* ]]; then
    offer=${values[${current%%=*}]-}
  elif [[ $current == -* ]]; then
    offer="words $flags"
  else
    offer=${places[place]-$rest}
    [[ $offer || $current ]] || offer="words $flags"
  fi
  case $offer in
    words*) mapfile -t COMPREPLY < <(compgen -W "${offer#words}" -- "$2") ;;
    files) compopt -o default ;;
    folders) compopt -o dirnames ;;
  esac
}

complete -F _rateio rateio
)sh";

std::string bash_offer(const Option& option) {
  switch (offer_for(option)) {
    case Offer::kChoices:
      return fmt::format("'words {}'", fmt::join(option.choices, " "));
    case Offer::kFiles:
      return "files";
    case Offer::kFolders:
      return "folders";
    case Offer::kNothing:
      break;
  }
  return "nothing";
}

std::string bash_case(const Command& command) {
  std::vector<std::string_view> flags;
  std::vector<std::string> values;
  std::vector<std::string> places;
  std::string rest;
  for (const Option& option : command.options) {
    if (is_positional(option)) {
      places.push_back(bash_offer(option));
      if (option.repeats) rest = places.back();
      continue;
    }
    for (const std::string_view name : names_of(option)) {
      flags.push_back(name);
      if (!option.value.empty()) values.push_back(fmt::format("[{}]={}", name, bash_offer(option)));
    }
  }
  return fmt::format(
      "    {})\n      flags='{}'\n      values=({})\n      places=({}) rest={}\n      ;;\n",
      command.name, fmt::join(flags, " "), fmt::join(values, " "), fmt::join(places, " "),
      rest.empty() ? "''" : rest);
}

std::string bash_script(std::span<const Command> commands) {
  return fmt::format(
      "# shellcheck shell=bash\n_rateio_command() {{\n  case $1 in\n"
      "    '') flags='--help --version' places=('words {}') ;;\n{}  esac\n}}\n{}",
      fmt::join(commands | std::views::transform(&Command::name), " "),
      fmt::join(commands | std::views::transform(bash_case), ""), kBashBody);
}

// zsh

std::string zsh_word(std::string_view text) {
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? "'\\''" : std::string(1, c);
  return word + "'";
}

std::string zsh_action(const Option& option) {
  switch (offer_for(option)) {
    case Offer::kChoices:
      return fmt::format("({})", fmt::join(option.choices, " "));
    case Offer::kFiles:
      return "_files";
    case Offer::kFolders:
      return "_files -/";
    case Offer::kNothing:
      break;
  }
  return " ";
}

std::string zsh_case(const Command& command) {
  constexpr std::string_view kSpecial = "\\[]:";
  std::vector<std::string> specs;
  for (const Option& option : command.options) {
    const std::string_view repeats = option.repeats ? "*" : "";
    const std::string help = with_backslashes(option.help, kSpecial);
    if (is_positional(option)) {
      specs.push_back(fmt::format("{}:{}:{}", repeats, help, zsh_action(option)));
      continue;
    }
    for (const std::string_view name : names_of(option)) {
      if (option.value.empty()) {
        specs.push_back(fmt::format("{}[{}]", name, help));
        continue;
      }
      specs.push_back(fmt::format("{}{}{}[{}]:{}:{}", repeats, name,
                                  name.starts_with("--") ? "=" : "+", help,
                                  with_backslashes(option.value, kSpecial), zsh_action(option)));
    }
  }
  return fmt::format("    {})\n      _arguments -S \\\n        {}\n      ;;\n", command.name,
                     fmt::join(specs | std::views::transform(zsh_word), " \\\n        "));
}

std::string zsh_script(std::span<const Command> commands) {
  const auto entry = [](const Command& command) {
    return zsh_word(command.name + ":" + command.summary);
  };
  return fmt::format(R"sh(#compdef rateio

_rateio() {{
  if ((CURRENT == 2)); then
    local -a subcommands=(
      {}
    )
    _arguments '--help[Print the help]' '--version[Print the version]' \
      ':subcommand:{{_describe subcommand subcommands}}'
    return
  fi
  local curcontext=${{curcontext%:*:*}}:rateio-$words[2]:
  shift words
  ((CURRENT--))
  case $words[1] in
{}  esac
}}

# Found on fpath, or else sourced.
if [[ $funcstack[1] == _rateio ]]; then _rateio "$@"; else compdef _rateio rateio; fi
)sh",
                     fmt::join(commands | std::views::transform(entry), "\n      "),
                     fmt::join(commands | std::views::transform(zsh_case), ""));
}

// fish

constexpr std::string_view kFishHead = R"sh(function __rateio_in
    set -l words (commandline -opc)
    test "$words[2]" = "$argv[1]"
end

# __rateio_at -eq|-ge PLACE FLAG... compares the cursor's place among the positional arguments.
# The flags are those that take a value.
function __rateio_at
    set -l words (commandline -opc)
    set -l place 0
    set -l is_value false
    for word in $words[3..]
        if $is_value
            set is_value false
        else if contains -- $word $argv[3..]
            set is_value true
        else if not string match -q -- '-*' $word
            set place (math $place + 1)
        end
    end
    not $is_value; and not string match -q -- '-*' (commandline -ct)
    and test $place $argv[1] $argv[2]
end

complete -c rateio -f
complete -c rateio -n __rateio_in -l help -d 'Print the help'
complete -c rateio -n __rateio_in -l version -d 'Print the version'
)sh";

std::string fish_word(std::string_view text) { return "'" + with_backslashes(text, "\\'") + "'"; }

std::string fish_action(const Option& option) {
  switch (offer_for(option)) {
    case Offer::kChoices:
      return fmt::format(" -f -a '{}'", fmt::join(option.choices, " "));
    case Offer::kFiles:
      return " -F";
    case Offer::kFolders:
      return " -f -a '(__fish_complete_directories)'";
    case Offer::kNothing:
      break;
  }
  return " -f";
}

std::string fish_lines(const Command& command) {
  const std::string start = "complete -c rateio -n '__rateio_in " + command.name;
  std::string text = fmt::format("\ncomplete -c rateio -n __rateio_in -a {} -d {}\n", command.name,
                                 fish_word(command.summary));
  std::string with_values;
  for (const Option& option : command.options) {
    if (is_positional(option)) continue;
    text += start + "'";
    for (const std::string_view name : names_of(option)) {
      const bool is_long = name.starts_with("--");
      text += fmt::format(" {} {}", is_long ? "-l" : "-s", name.substr(is_long ? 2 : 1));
      if (!option.value.empty()) with_values += fmt::format(" {}", name);
    }
    if (!option.value.empty()) text += " -r" + fish_action(option);
    text += " -d " + fish_word(option.help) + "\n";
  }
  int place = 0;
  for (const Option& option : command.options | std::views::filter(is_positional)) {
    text += fmt::format("{}; and __rateio_at {} {}{}'{}\n", start, option.repeats ? "-ge" : "-eq",
                        place++, with_values, fish_action(option));
  }
  return text;
}

}  // namespace

std::string completion_script(std::string_view shell, std::span<const Command> commands) {
  if (shell == "bash") return bash_script(commands);
  if (shell == "zsh") return zsh_script(commands);
  return fmt::format("{}{}", kFishHead,
                     fmt::join(commands | std::views::transform(fish_lines), ""));
}

}  // namespace rateio::cli
