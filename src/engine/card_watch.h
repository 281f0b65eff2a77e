#pragma once

#include <functional>
#include <thread>

#include "base/ids.h"
#include "device/cuda/nvml.h"
#include "device/device.h"
#include "telemetry/card_metrics.h"

namespace rateio::engine {

class Engine;

// Reads the cards among `devices` through NVML, on a thread of its own, and keeps their metrics.
// With no card it does nothing. Where NVML is absent or does not know a card, it warns, and that
// card has only its info series.
class CardWatch {
 public:
  // Both are called on the watch's thread, and never after its destruction.
  struct Listener {
    // A reading that says that the card is lost is that card's last.
    std::function<void(DeviceId, const device::CardReading&)> on_reading;
    // How many rows the device has answered so far.
    std::function<uint64_t(DeviceId)> inferences;
  };

  CardWatch(const std::vector<device::Device>& devices, prometheus::Registry& registry,
            Listener listener, Duration period = std::chrono::seconds(1));
  // Tells `engine` of used memory and lost cards. End this before stopping that.
  CardWatch(const std::vector<device::Device>& devices, Engine& engine,
            Duration period = std::chrono::seconds(1));

 private:
  struct Watched {
    DeviceId device{};
    int cuda_index = 0;
    device::ManagedCard card;
    telemetry::CardMetrics metrics;
    bool lost = false;
  };

  void poll(Watched& watched);

  const Listener listener_;
  std::optional<device::Nvml> nvml_;
  // The thread's, once that has started.
  std::vector<Watched> watched_;
  std::jthread thread_;
};

}  // namespace rateio::engine
