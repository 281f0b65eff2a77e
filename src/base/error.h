#pragma once

#include <fmt/base.h>

#include <chrono>
#include <expected>
#include <string>

namespace rateio {

// Why something failed. api/status.h maps each to HTTP and gRPC.
enum class Code {
  kInvalid,
  kUnauthenticated,
  kNotFound,
  kTooLarge,
  kUnsupported,
  kOverloaded,
  kOverQuota,
  kUnavailable,
  kTimeout,
  kCancelled,
  kInternal,
};

struct Error {
  Code code = Code::kInternal;
  // For a person: names the object, the limit, the request and the remedy.
  std::string message;
  // With kOverloaded and kOverQuota, when trying again is worthwhile.
  std::chrono::seconds retry_after{0};
};

template <typename T = void>
using Result = std::expected<T, Error>;

Error make_error(Code code, fmt::string_view format, fmt::format_args args);

// return fail(Code::kInvalid, "input {} is missing", quote(name));
template <typename... Args>
std::unexpected<Error> fail(Code code, fmt::format_string<const Args&...> format,
                            const Args&... args) {
  return std::unexpected(make_error(code, format.get(), fmt::make_format_args(args...)));
}

}  // namespace rateio

// Returns the error of a failed Result from the enclosing function, or else yields its value.
#define RATEIO_TRY(...) RATEIO_TRY_AS(RATEIO_JOIN(tried_, __COUNTER__), __VA_ARGS__)
// NOLINTBEGIN(bugprone-macro-parentheses): `name` is an identifier
#define RATEIO_TRY_AS(name, ...)                                            \
  __extension__({                                                           \
    auto name = (__VA_ARGS__);                                              \
    if (!name.has_value()) return std::unexpected(std::move(name).error()); \
    *std::move(name);                                                       \
  })
// NOLINTEND(bugprone-macro-parentheses)
#define RATEIO_JOIN(a, b) RATEIO_JOIN_EXPANDED(a, b)
#define RATEIO_JOIN_EXPANDED(a, b) a##b
