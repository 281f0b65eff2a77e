#include "cli/setup.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "cli/commands.h"
#include "config/control.h"
#include "config/ensemble_steps.h"
#include "device/cpu/cores.h"
#include "engine/devices.h"
#include "engine/entries.h"
#include "engine/rollout_file.h"
#include "engine/sandbox/sandbox.h"
#include "engine/text/parts.h"
#include "engine/triton/migration.h"
#include "net/listener.h"

namespace rateio::cli {
namespace {

void log_dedicated_devices(const Setup& setup) {
  for (size_t id = 0; id < setup.config.tenants.size(); ++id) {
    const config::Tenant& tenant = setup.config.tenants[id];
    if (!tenant.dedicated) continue;
    for (const DeviceId device : setup.permits.tenants[id]) {
      log::info("device {} is dedicated to tenant {}", quote(setup.devices[index_of(device)].name),
                quote(tenant.name));
    }
  }
}

}  // namespace

Result<engine::Permits> allot(config::Config& config, const std::vector<device::Device>& devices) {
  RATEIO_TRY(engine::keep_stable_versions(config));
  config::link_ensembles(config);
  engine::text::add_parts(config);
  RATEIO_TRY(engine::split_by_sandbox(config));
  engine::Permits permits = RATEIO_TRY(engine::permit_devices(config, devices));
  engine::give_own_workers(config, devices, permits);
  engine::warn_of_ignored_fields(config, devices, permits);
  return permits;
}

void choose_log_format(const config::Arguments& arguments, const config::Config& config) {
  log::use_json(arguments.log_format ? *arguments.log_format == "json" : config.logs_json);
}

std::expected<Setup, int> set_up(const config::Arguments& arguments) {
  choose_log_format(arguments, {});
  Result<config::Config> config = config::load(arguments);
  if (!config) {
    log::error("{}", config.error().message);
    return std::unexpected(kBadUsage);
  }
  choose_log_format(arguments, *config);
  if (const Result<> started = config::start_control(arguments.control, *config); !started) {
    log::error("{}", started.error().message);
    return std::unexpected(kBadUsage);
  }
  config::Config known = *config;
  config::select_models(*config);
  for (const std::string& warning : config->warnings) log::warning("{}", warning);
  const size_t warned = config->warnings.size();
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
  const auto is_card = [](const device::Device& device) { return device.cuda_index.has_value(); };
  if (config->parked_memory > Bytes{} && std::ranges::none_of(*devices, is_card)) {
    log::warning("parked_memory has no effect, since only cards park their models");
  }
  auto permits = allot(*config, *devices);
  if (!permits) {
    log::error("{}", permits.error().message);
    return std::unexpected(kBadUsage);
  }
  for (const std::string& warning : std::span(config->warnings).subspan(warned)) {
    log::warning("{}", warning);
  }
  if (const auto risk = engine::why_quota_hurts_online_work(*config, *devices, device::cpu_quota(),
                                                            device::allowed_cores().size())) {
    log::warning("{}", *risk);
  }
  if (const Result<> prepared = engine::prepare_sandboxes(*config, *permits, *devices); !prepared) {
    log::error("{}", prepared.error().message);
    return std::unexpected(kFailed);
  }
  Setup setup{std::move(*config), std::move(*devices), std::move(*permits), std::move(known)};
  log_dedicated_devices(setup);
  return setup;
}

}  // namespace rateio::cli
