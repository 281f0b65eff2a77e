// Checks on a real card what the stand-ins assume. docs/cards.md lists the checks.
#include <algorithm>
#include <array>

#include "checks.h"
#include "device/cuda/cards.h"
#include "neighbour.h"

namespace rateio::gpu {

#ifdef RATEIO_WITHOUT_NVML
void cards_are_found_in_nvml() {
  throw Skipped("this toolkit has no nvml.h; name a folder that has in CMAKE_INCLUDE_PATH");
}
void readings_follow_the_load() { cards_are_found_in_nvml(); }
void a_neighbours_memory_is_noticed() { cards_are_found_in_nvml(); }
void boards_are_described() { cards_are_found_in_nvml(); }
void mig_places_are_as_the_scheduler_assumes() { cards_are_found_in_nvml(); }
void a_process_is_listed_with_its_memory() { cards_are_found_in_nvml(); }
#endif

namespace {

enum Status { kPassed = 0, kFailed = 1, kBadUsage = 2, kSkipped = 77 };

struct Check {
  std::string_view name;
  void (*make)();
};

constexpr auto kChecks = std::to_array<Check>({
    {"discovery", cards_are_found_in_nvml},
    {"readings", readings_follow_the_load},
    {"neighbour-memory", a_neighbours_memory_is_noticed},
    {"boards", boards_are_described},
    {"mig-places", mig_places_are_as_the_scheduler_assumes},
    {"processes", a_process_is_listed_with_its_memory},
    {"baseline", memory_returns_to_its_baseline},
    {"out-of-memory", a_failed_allocation_is_survived},
    {"wipe", reused_memory_is_wiped},
    {"priority", priority_overtakes_waiting_blocks},
    {"neighbour-kernels", a_neighbours_kernels_do_not_starve_ours},
});

Status run(const Check& check) {
  const std::string_view name = check.name;
  try {
    const auto cards = device::list_cards();
    if (!cards || cards->empty()) throw Skipped(cards ? "there is no card" : cards.error().message);
    std::cout << fmt::format("{}, on {}\n", name, cards->front().product);
    check.make();
    std::cout << fmt::format("PASSED   {}\n", name);
    return kPassed;
  } catch (const Skipped& reason) {
    std::cout << fmt::format("SKIPPED  {}: {}\n", name, reason.what());
    return kSkipped;
  } catch (const std::exception& error) {
    std::cout << fmt::format("FAILED   {}: {}\n", name, error.what());
    return kFailed;
  }
}

Status run_all(std::span<char*> names) {
  std::vector<Check> chosen;
  if (names.empty()) chosen.assign(kChecks.begin(), kChecks.end());
  for (const char* name : names) {
    const auto* const check = std::ranges::find(kChecks, name, &Check::name);
    if (check == kChecks.end()) {
      std::string known;
      for (const Check& each : kChecks) known.append(" ").append(each.name);
      std::cerr << fmt::format("there is no check \"{}\"; there are:{}\n", name, known);
      return kBadUsage;
    }
    chosen.push_back(*check);
  }
  std::vector<Status> results(chosen.size());
  std::ranges::transform(chosen, results.begin(), run);
  if (std::ranges::count(results, kFailed) > 0) return kFailed;
  return std::ranges::count(results, kSkipped) > 0 ? kSkipped : kPassed;
}

}  // namespace
}  // namespace rateio::gpu

int main(int count, char** values) try {
  using rateio::gpu::Neighbour;
  std::cout << std::unitbuf;
  const std::span arguments(values + 1, count - 1);
  if (arguments.empty() || arguments[0] != Neighbour::kFlag) return rateio::gpu::run_all(arguments);
  Neighbour::act(arguments.subspan(1));
  return 0;
} catch (const std::exception& error) {
  std::cerr << fmt::format("{}\n", error.what());
  return 1;
}
