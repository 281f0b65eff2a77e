// The part of Jinja that chat templates use, set up as Hugging Face's transformers sets it up.
// Neither a template nor its variables need be trusted. The other headers here are its insides.
#pragma once

#include <ctime>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "wire/json.h"

namespace rateio::language::jinja {

inline constexpr size_t kLongestSource = size_t{256} << 10;
inline constexpr size_t kLongestName = 100;
// Of tags in tags and expressions in expressions, as written.
inline constexpr size_t kDeepestSyntax = 100;
inline constexpr size_t kMostArguments = 256;

// These hold for one rendering. A step is a tag, an operation, an item, or a few bytes of text.
inline constexpr size_t kMostSteps = 50'000'000;
// All that it ever allocates for values, the variables' lists and objects included.
inline constexpr size_t kMostMemory = size_t{128} << 20;
// Of the output, and of any one string.
inline constexpr size_t kLongestText = size_t{32} << 20;
// Of tags, expressions, macro calls and nested values together.
inline constexpr size_t kDeepestRecursion = 400;
inline constexpr size_t kLongestRange = 100'000;

struct Program;

struct Variable {
  std::string_view name;
  const wire::Json* value = nullptr;
};

// Fails with kInvalid, naming what it does not understand and its line.
Result<std::shared_ptr<const Program>> parse(std::string_view source);

// Of variables with one name, the last counts. `now` is for strftime_now(). Fails with kTooLarge
// beyond a limit, and otherwise with kInvalid.
Result<std::string> render(const Program& program, std::span<const Variable> variables,
                           std::time_t now);

}  // namespace rateio::language::jinja
