// The words and tables that the reports share. All of it is plain text.
#pragma once

#include "load/page.h"
#include "plan/advise/advice.h"

namespace rateio::plan::advise {

// Of all models.
struct Totals {
  uint32_t cards = 0;
  uint32_t held = 0;
  uint32_t after = 0;
  // For a month, of the models that have a price. None where none has.
  std::optional<double> cost;
  std::optional<double> held_cost;
  std::optional<double> cost_after;
  // The part of the held cards' time in which they worked, where that was measured.
  std::optional<double> busy_part;
};

Totals totals_of(const Advice& advice);

// "2026-01-05 00:00".
std::string time_at(const History& history, uint32_t step);
// What was read.
std::string scope_of(const History& history, const Advice& advice);
// Sentences, the most important first.
std::vector<std::string> findings_of(const Advice& advice);
std::vector<std::string> steps_of(const Advice& advice);

// Places in the census, in its order, of at most kMostWorkloadsShown.
std::vector<size_t> shown_workloads(const Advice& advice);
// With its container, where its pods have several with cards.
std::string label_of(const Advice& advice, size_t workload);
// Sentences on its class, its size and what to mind.
std::string explain(const History& history, const Advice& advice, size_t workload);

load::Table use_table(const Advice& advice, std::span<const size_t> shown);
load::Table size_table(const Advice& advice, std::span<const size_t> shown);
load::Table card_table(const Advice& advice);
load::Table quota_table(const Advice& advice);

}  // namespace rateio::plan::advise
