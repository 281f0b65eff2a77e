// Hands over to the demo, which is in Python and has examples/demo for its source.
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>

#include "base/c_strings.h"
#include "base/log.h"
#include "cli/command.h"
#include "engine/python/environment.h"

namespace rateio::cli {
namespace {

int run_demo(const Given& given) {
  std::error_code error;
  const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe", error);
  const std::filesystem::path script =
      program.parent_path().parent_path() / "share/rateio/demo/demo.py";
  if (!std::filesystem::exists(script, error)) {
    log::error("the demo is not at {}; run rateio from its package or its build folder",
               script.string());
    return kFailed;
  }
  // The user's own Python settings and packages are for another interpreter.
  std::vector<std::string> arguments{engine::python::own_interpreter(), "-EsB", script};
  if (!given.has("--server")) arguments.push_back("--server=" + program.string());
  for (const Option& option : demo_command().options) {
    for (const std::string& value : given.all(option.name)) {
      arguments.push_back(option.value.empty() ? option.name : option.name + "=" + value);
    }
  }
  execv(arguments.front().c_str(), pointers_to(arguments).data());
  log::error("cannot run {}: {}", arguments.front(), std::strerror(errno));
  return kFailed;
}

}  // namespace

Command demo_command() {
  // Of a flag that is repeated, the last counts.
  const auto port = [](const char* name, int usual) {
    return Option{.name = name,
                  .value = "PORT",
                  .help = fmt::format("Default {}, or a free one if that is busy", usual),
                  .repeats = true};
  };
  return {
      .name = "demo",
      .summary = "Show that a batch job and a flood do not hurt an online tenant",
      .options =
          {{.name = "--exit", .help = "Stop the server after the report"},
           {.name = "--cpu", .help = "Use the CPU even if there is a card"},
           {.name = "--seconds", .value = "N", .help = "Of each phase; default 5", .repeats = true},
           {.name = "--format",
            .value = "FORMAT",
            .help = "How to print the report",
            .choices = {"table", "json"},
            .repeats = true},
           {.name = "--server", .value = "FILE", .help = "Another rateio to run", .repeats = true},
           port("--http-port", 8000),
           port("--grpc-port", 8001),
           port("--metrics-port", 8002)},
      .footer =
          "It starts a pool with three real models and four tenants, sends it traffic, says\n"
          "who got what latency at what cost, and keeps serving until Ctrl-C. Its first run\n"
          "downloads 424 MB into $RATEIO_CACHE, by default ~/.cache/rateio.",
      .run = run_demo};
}

}  // namespace rateio::cli
