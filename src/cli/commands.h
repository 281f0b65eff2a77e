// The subcommands. Each returns the process's exit status.
#pragma once

#include "cli/command.h"
#include "config/load.h"
#include "load/flags.h"

namespace rateio::cli {

enum class Format { kTable, kJson };

// What only `serve` takes, as typed.
struct ServeArguments {
  bool watch = false;
  uint32_t poll_seconds = 15;
  std::optional<std::string> drain_delay;
  std::string pool;
};

struct LoadArguments {
  std::string scenario;
  load::FlagValues flags;
  std::vector<std::string> compare;
  bool search = false;
  std::vector<std::string> scale;
  std::string precision = "5%";
  std::string html;
};

// As typed.
struct FitArguments {
  std::string model;
  std::vector<std::string> memory;
  std::vector<std::string> cards;
  bool cpu = false;
  std::optional<std::string> reserve;
  std::optional<std::string> context;
  std::optional<std::string> sequences;
  std::optional<std::string> kv_size;
  std::optional<std::string> kv_tokens;
  std::string kv_type = "f16";
};

int serve(const config::Arguments& arguments, const ServeArguments& own);
int check(const config::Arguments& arguments, Format format);
int fit(const FitArguments& arguments, Format format);
int run_load(const LoadArguments& arguments, Format format);
// A sandbox's process, which only the server starts.
int worker();

}  // namespace rateio::cli
