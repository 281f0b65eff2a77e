// A worker that does not hold models itself, but prepares its process and becomes an interpreter.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace rateio::engine::sandbox {

// The first and only thing that such a worker is told. The interpreter inherits its channel.
struct Launch {
  // As in Terms.
  std::string name;
  std::string title;
  // The interpreter's path, and its arguments.
  std::vector<std::string> command;
  std::vector<std::string> environment;
  // Its standard input.
  std::string program;
  std::filesystem::path working_folder;
  // Empty means the server's.
  std::vector<int> cores;
  // It makes way for runs, as a load does.
  bool is_lowly = false;
  // The most that it may hold.
  Bytes memory;
  // It is then held to reading these real paths and the system's libraries, or does not start.
  bool is_confined = false;
  std::vector<std::filesystem::path> readable;
  // The CPU time that it may then use between two runs.
  Duration most_unbilled{};
};

// Returns only if that has failed.
Error become(const Launch& launch);

}  // namespace rateio::engine::sandbox
