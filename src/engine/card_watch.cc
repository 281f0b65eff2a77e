#include "engine/card_watch.h"

#include <algorithm>
#include <condition_variable>
#include <utility>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "device/cuda/cards.h"
#include "device/cuda/context.h"
#include "engine/engine.h"
#include "engine/fraction.h"

namespace rateio::engine {
namespace {

using device::ManagedCard;

// CUDA and NVML number the cards differently, and agree only on their UUIDs.
std::string uuid_of(int cuda_index) {
  const auto cards = device::list_cards();
  return cards && std::cmp_less(cuda_index, cards->size()) ? (*cards)[cuda_index].uuid : "";
}

CardWatch::Listener listener_for(Engine& engine) {
  const auto tell = [&engine](DeviceId device, const device::CardReading& reading) {
    if (reading.lost) engine.lose_device(device, *reading.lost);
    const Bytes own = engine.devices()[index_of(device)].total_memory;
    if (const auto used = used_within(own, reading)) engine.note_memory_used(device, *used);
  };
  return {tell, [&engine](DeviceId device) { return engine.inferences_on(device); }};
}

}  // namespace

CardWatch::CardWatch(const std::vector<device::Device>& devices, Engine& engine, Duration period)
    : CardWatch(devices, engine.metrics().registry(), listener_for(engine), period) {}

CardWatch::CardWatch(const std::vector<device::Device>& devices, prometheus::Registry& registry,
                     Listener listener, Duration period)
    : listener_(std::move(listener)) {
  const auto is_card = [](const device::Device& device) { return device.cuda_index.has_value(); };
  if (std::ranges::none_of(devices, is_card)) return;
  const Result<device::Nvml> nvml = device::Nvml::open();
  const Result<std::vector<ManagedCard>> known = nvml.and_then(&device::Nvml::list);

  for (size_t id = 0; id < devices.size(); ++id) {
    const device::Device& device = devices[id];
    if (!is_card(device)) continue;
    telemetry::CardMetrics::Identity identity{.device = device.name,
                                              .product = device.description,
                                              .uuid = uuid_of(*device.cuda_index),
                                              .kind = "unknown"};
    const ManagedCard* card = known ? device::find_by_uuid(*known, identity.uuid) : nullptr;
    if (card == nullptr) {
      log::warning(
          "device {} is not watched, so neither other processes' memory nor a fault will be "
          "noticed: {}",
          quote(device.name), known ? "NVML does not list it" : known.error().message);
      const telemetry::CardMetrics info_only(registry, identity);
      continue;
    }
    identity.uuid = card->uuid;
    identity.board = card->board_uuid;
    identity.kind = to_string(card->kind);
    identity.driver = nvml->driver_version().value_or("unknown");
    identity.shares_board = card->kind != device::CardKind::kWhole;
    log::info("device {} is {} ({}), with driver {}", device.name, identity.uuid, identity.kind,
              identity.driver);
    watched_.push_back(
        {static_cast<DeviceId>(id), *device.cuda_index, *card, {registry, identity}});
  }
  if (watched_.empty()) return;

  nvml_ = *nvml;
  thread_ = std::jthread([this, period](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    while (!stop.stop_requested()) {
      for (Watched& watched : watched_) poll(watched);
      std::condition_variable_any().wait_for(lock, stop, period, [] { return false; });
    }
  });
}

void CardWatch::poll(Watched& watched) {
  if (watched.lost) return;
  device::CardReading reading = nvml_->read(watched.card);
  // To NVML such a card is healthy.
  if (auto error = reading.lost ? std::nullopt : device::OnCard::fatal_error(watched.cuda_index)) {
    reading = {.lost = std::move(error)};
  }
  watched.lost = reading.lost.has_value();
  watched.metrics.record({.time = now(),
                          .used = reading.used,
                          .free = reading.free,
                          .utilisation = reading.utilisation,
                          .watts = reading.watts,
                          .most_watts = reading.most_watts,
                          .joules = reading.joules,
                          .inferences = listener_.inferences(watched.device),
                          .lost = watched.lost});
  listener_.on_reading(watched.device, reading);
}

}  // namespace rateio::engine
