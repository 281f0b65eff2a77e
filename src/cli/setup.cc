#include "cli/setup.h"

#include "base/log.h"
#include "cli/commands.h"
#include "engine/devices.h"
#include "net/listener.h"

namespace rateio::cli {

std::expected<Setup, int> set_up(const config::Arguments& arguments) {
  Result<config::Config> config = config::load(arguments);
  if (!config) {
    log::error("{}", config.error().message);
    return std::unexpected(kBadUsage);
  }
  for (const std::string& warning : config->warnings) log::warning("{}", warning);
  for (const net::Address& address : {config->listen.http, config->listen.grpc}) {
    if (config->open && !net::is_loopback(address)) {
      log::warning(
          "no tenants are configured, so anyone who can reach {} may use every model with no key",
          to_string(address));
    }
  }
  auto devices = engine::open_devices(config->devices);
  if (!devices) {
    log::error("{}", devices.error().message);
    return std::unexpected(devices.error().code == Code::kInvalid ? kBadUsage : kFailed);
  }
  return Setup{std::move(*config), std::move(*devices)};
}

}  // namespace rateio::cli
