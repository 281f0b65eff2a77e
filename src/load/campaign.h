// All the runs of one command: on each server, either one run or a search's trials.
#pragma once

#include "load/driver.h"
#include "load/results.h"

namespace rateio::load {

struct SearchOptions {
  // Empty means every open-loop stream.
  std::vector<std::string> streams;
  double precision = 0.05;
};

struct Campaign {
  Scenario scenario;
  // To run the same scenario on, after its own.
  std::vector<net::Url> other_servers;
  std::optional<SearchOptions> search;
  std::function<void(const Progress&)> on_progress;
  // Told of each run that starts and each trial that ends.
  std::function<void(std::string_view)> on_news;
};

// Every server is checked before any is measured. The error is kInvalid where the campaign is at
// fault.
Result<Report> run_campaign(const Campaign& campaign, const Interrupt& interrupt);

}  // namespace rateio::load
