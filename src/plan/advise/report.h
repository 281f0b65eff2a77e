// The advice, for a terminal, a program and a browser.
#pragma once

#include "plan/advise/advice.h"

namespace rateio::plan::advise {

// The table and the page show the workloads that hold the most cards, and JSON has all.
inline constexpr size_t kMostWorkloadsShown = 200;

std::string to_text(const History& history, const Advice& advice);
std::string to_json(const History& history, const Advice& advice);
std::string to_html(const History& history, const Advice& advice);

}  // namespace rateio::plan::advise
