#include <cmath>
#include <thread>

#include "checks.h"
#include "device/cuda/cards.h"
#include "device/cuda/nvml.h"
#include "neighbour.h"

namespace rateio::gpu {
namespace {

using device::CardReading;
using device::ManagedCard;
using device::Nvml;
using namespace std::chrono_literals;

ManagedCard find(const Nvml& nvml, const device::Card& card) {
  const std::vector<ManagedCard> known = must(nvml.list());
  const ManagedCard* found = device::find_by_uuid(known, card.uuid);
  require(found != nullptr, "NVML lists the card under the driver's UUID");
  return *found;
}

struct FirstCard {
  CardReading read() const {
    const CardReading reading = nvml.read(card);
    if (reading.lost) throw std::runtime_error("the card is lost: " + *reading.lost);
    return reading;
  }

  Nvml nvml = must(Nvml::open());
  ManagedCard card = find(nvml, must(device::list_cards()).front());
};

std::string text(std::optional<double> figure) {
  return figure ? fmt::format("{:.2f}", *figure) : "absent";
}

}  // namespace

void cards_are_found_in_nvml() {
  const Nvml nvml = must(Nvml::open());
  for (const device::Card& card : must(device::list_cards())) {
    const ManagedCard found = find(nvml, card);
    const CardReading reading = nvml.read(found);
    note("{}: {} ({}), driver {}", card.index, found.uuid, to_string(found.kind),
         nvml.driver_version().value_or("absent"));
    require(!reading.lost, "a working card is not taken for lost");
    require(reading.used && reading.free, "NVML gives its memory");
    const double by_nvml = in_mebibytes((*reading.used + *reading.free).count);
    const double by_driver = in_mebibytes(card.memory.count);
    note("{:.0f} MiB by the driver, {:.0f} used or free by NVML", by_driver, by_nvml);
    require(std::abs(by_nvml - by_driver) <= 0.02 * by_driver, "the two agree within 2%");
  }
}

void readings_follow_the_load() {
  const FirstCard first;
  const std::shared_ptr<void> stream = open_plain_stream();
  launch({.kernels = 80, .block = 50ms}, stream.get());
  std::this_thread::sleep_for(1500ms);
  const CardReading before = first.read();
  std::this_thread::sleep_for(2s);
  const CardReading after = first.read();
  wait_for(stream.get());

  std::optional<double> by_energy;
  if (before.joules && after.joules) by_energy = (*after.joules - *before.joules) / 2;
  note("utilisation {}, power {} W, and {} W by the energy counter", text(after.utilisation),
       text(after.watts), text(by_energy));
  if (!after.utilisation && !after.watts) throw Skipped("this device gives neither figure");
  require(after.utilisation.value_or(1) > 0.5 && after.utilisation <= 1, "a full card is busy");
  if (!after.watts) return;
  require(after.watts > 2 && after.watts < 3000, "power is in watts");
  require(!by_energy || (by_energy > *after.watts / 2 && by_energy < *after.watts * 2),
          "energy agrees with power");
}

void a_neighbours_memory_is_noticed() {
  const FirstCard first;
  const auto used = [&] { return in_mebibytes(first.read().used.value().count); };
  const double before = used();
  {
    const Neighbour neighbour(mebibytes(1024), {.kernels = 0});
    const double taken = used() - before;
    note("a process with 1024 MiB takes {:.0f} MiB, with its context", taken);
    require(taken >= 1024, "all of it is seen");
  }
  for (int tries = 0; tries < 50 && used() > before + 16; ++tries) {
    std::this_thread::sleep_for(100ms);
  }
  require(used() <= before + 16, "it is seen to be free again");
}

}  // namespace rateio::gpu
