#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "config/control.h"

namespace rateio::api::kserve {

// Finds which models the config and its repositories have now, on a thread of its own. Those who
// ask meanwhile share the next look. Safe from any thread.
class Surveyor {
 public:
  // Null where they cannot be read.
  using Done = std::move_only_function<void(std::shared_ptr<const config::Audiences>)>;

  explicit Surveyor(config::Arguments arguments)
      : arguments_(std::move(arguments)),
        thread_([this](const std::stop_token& stop) { work(stop); }) {}

  Result<> ask(Done done);

 private:
  void work(const std::stop_token& stop);

  const config::Arguments arguments_;
  std::mutex mutex_;
  std::condition_variable_any asked_;
  std::vector<Done> waiting_;  // Guarded by `mutex_`.
  std::jthread thread_;
};

}  // namespace rateio::api::kserve
