// bench_load: sends prepared requests over and over to a server on this machine.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <sstream>

#include "load/closed_loop.h"

int main(int argc, char** argv) {
  namespace bench = rateio::bench;
  constexpr double kNearlyFullCore = 0.9;

  bench::Load load;
  std::vector<std::string> files;
  bool grpc = false;
  std::string method = "/inference.GRPCInferenceService/ModelInfer";
  double seconds = 5;
  double warmup = 0.2;
  double patience = 20;
  const CLI::Range some_time(0.001, bench::kLongestSeconds);

  CLI::App app("Closed-loop load on 127.0.0.1. Prints JSON, with times in seconds.");
  app.option_defaults()->always_capture_default();
  app.add_option("request", files,
                 "Whole HTTP/1.1 requests, to be sent in turn; or with --grpc one protobuf message")
      ->required()
      ->check(CLI::ExistingFile);
  app.add_option("--port", load.port)->required();
  app.add_flag("--grpc", grpc, "Make unary gRPC calls");
  app.add_option("--method", method, "The gRPC method");
  app.add_option("--connections", load.connections, "Each has one request in flight")
      ->check(CLI::Range(1, 10'000));
  app.add_option("--seconds", seconds, "How long to measure")->check(some_time);
  app.add_option("--warmup", warmup, "Seconds of load before that")
      ->check(CLI::Range(0.0, bench::kLongestSeconds));
  app.add_option("--patience", patience, "Fail after this many seconds with no answer")
      ->check(some_time);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }

  std::vector<std::string> requests;
  for (const std::string& file : files) {
    std::ostringstream contents;
    if (!(contents << std::ifstream(file, std::ios::binary).rdbuf())) {
      fmt::println(stderr, "error: {} is empty or cannot be read", file);
      return 2;
    }
    requests.push_back(std::move(contents).str());
  }
  if (grpc && requests.size() > 1) {
    fmt::println(stderr, "error: --grpc takes one request");
    return 2;
  }
  size_t sent = 0;
  const auto next = [&] { return std::string_view(requests[sent++ % requests.size()]); };
  const std::string authority = fmt::format("127.0.0.1:{}", load.port);
  load.length = bench::from_seconds(seconds);
  load.warmup = bench::from_seconds(warmup);
  load.patience = bench::from_seconds(patience);
  load.make_client = [&] {
    return grpc ? bench::make_grpc_client(authority, method, requests.front())
                : bench::make_http_client(next);
  };

  const auto outcome = bench::run_closed_loop(load);
  if (!outcome) {
    fmt::println(stderr, "error: {}: {}", authority, outcome.error().message);
    return 1;
  }
  if (outcome->cpu > kNearlyFullCore) {
    fmt::println(stderr, "warning: the load used {:.0f}% of a core, so the server may be faster",
                 100 * outcome->cpu);
  }
  fmt::println(R"({{{}, "load_cpu": {:.3f}}})", outcome->window.json_members(), outcome->cpu);
  return 0;
}
