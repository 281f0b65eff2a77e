// bench_scale: the CPU time that the pool takes for each request. bench/scale_rows.py drives it.
#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include "scale/crowd.h"

int main(int argc, char** argv) {
  using rateio::bench::Crowd;
  const std::map<std::string, Crowd::Load> loads = {{"idle", Crowd::Load::kIdle},
                                                    {"busy", Crowd::Load::kBusy},
                                                    {"backlogged", Crowd::Load::kBacklogged},
                                                    {"overloaded", Crowd::Load::kOverloaded}};
  Crowd crowd{.requests = 30'000};
  std::string load = "idle";

  CLI::App app("The scheduler on a simulated clock. Prints JSON, with times in seconds.");
  app.option_defaults()->always_capture_default();
  app.add_option("--models", crowd.models)->check(CLI::Range(1, 100'000));
  app.add_option("--tenants", crowd.tenants)->check(CLI::Range(1, 100'000));
  app.add_flag("--mixed", crowd.is_mixed, "Any tenant asks for any model");
  app.add_option("--cards", crowd.cards)->check(CLI::Range(1, 64));
  app.add_option("--load", load)->check(CLI::IsMember(loads));
  app.add_option("--requests", crowd.requests, "How many to count")
      ->check(CLI::Range(1, 10'000'000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  crowd.load = loads.at(load);

  const rateio::bench::CrowdCost cost = play(crowd);
  fmt::println(R"({{"cpu": {}, "answered": {}, "served": {}, "on_time": {}, "runs": {}}})",
               rateio::to_seconds(cost.cpu_time), cost.answered, cost.served, cost.on_time,
               cost.runs);
  return 0;
}
