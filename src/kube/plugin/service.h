// Answers the kubelet's calls on one socket. A kubelet that restarts gets a new one.
#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "kube/plugin/slot_files.h"
#include "net/http_server.h"

namespace rateio::kube {

class PluginService final : net::HttpHandler {
 public:
  // What is passed by reference must outlive it.
  PluginService(net::Listener listener, const PluginOptions& options,
                const DevicePlugin::Prepare& prepare, SlotFiles& files, uint32_t slots);
  // Waits for the calls of Prepare that have begun.
  ~PluginService() override;

  void set_slots(uint32_t slots);
  // A kubelet watches for as long as it takes the plugin to be registered.
  bool is_watched();

 private:
  using Exchange = std::shared_ptr<net::HttpExchange>;

  struct Start {
    Slots slots;
    SlotFiles::Ticket ticket;
    Exchange exchange;
  };

  void handle(net::HttpRequest request, const Exchange& exchange) override;
  net::HttpResponse explain(const net::HttpProblem& problem) override;

  Result<> watch(const Exchange& exchange);
  Result<std::string> allocate(std::string_view message);
  Result<> queue_start(std::string_view message, const Exchange& exchange);
  void run_starts(const std::stop_token& stop);
  Result<> start(const Slots& slots, SlotFiles::Ticket ticket);

  const PluginOptions& options_;
  const DevicePlugin::Prepare& prepare_;
  SlotFiles& files_;

  std::mutex mutex_;
  std::condition_variable_any has_starts_;
  uint32_t slots_;
  std::vector<Exchange> watchers_;
  std::deque<Start> starts_;
  bool is_stopping_ = false;

  std::vector<std::jthread> starters_;
  net::HttpServer server_;
};

}  // namespace rateio::kube
