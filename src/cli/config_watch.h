#pragma once

#include <thread>

#include "config/load.h"

namespace rateio::cli {

class Reloader;

// Asks for a reload when the config, a key file, a repository or a model's file has changed.
class ConfigWatch {
 public:
  // Differs whenever a reload would find something new. Fails for a config that is a pipe.
  static Result<Sha256> look(const config::Arguments& arguments);

  // `first` is from before the config in force was read, so that no change is missed.
  ConfigWatch(config::Arguments arguments, Sha256 first, Duration between_looks,
              Reloader& reloader);

 private:
  void watch(Sha256 judged, const std::stop_token& stop);

  const config::Arguments arguments_;
  const Duration between_looks_;
  Reloader& reloader_;
  std::jthread thread_;
};

}  // namespace rateio::cli
