// The tables and sentences that the terminal and the HTML page share. All of it is plain text.
#pragma once

#include "load/page.h"
#include "load/results.h"

namespace rateio::load {

// With several servers, each stream has a row for each of them, one under the other.
// Those of tokens are left out where no stream has any.
std::vector<Table> tables_of(const Report& report);

// "A: " for the first of several servers, and so on. Nothing for the only one.
std::string server_prefix(const Report& report, size_t run);

struct Notes {
  // The first error of each kind, and how the generator did.
  std::vector<std::string> facts;
  std::vector<std::string> warnings;
  std::vector<std::string> failures;
};

Notes notes_on(const RunResult& run);

// What each search found, and then the verdict.
std::vector<std::string> conclusions(const Report& report);

}  // namespace rateio::load
