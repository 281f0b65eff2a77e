#pragma once

#include <source_location>

namespace rateio {

[[noreturn]] void check_failed(const char* condition,
                               std::source_location where = std::source_location::current());

}  // namespace rateio

// Aborts when an invariant of our own is broken, in every build. Never use it on outside input.
#define RATEIO_CHECK(condition) ((condition) ? void() : ::rateio::check_failed(#condition))
