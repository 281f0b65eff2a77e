#include "base/log.h"
#include "cli/commands.h"
#include "engine/sandbox/sandbox.h"

namespace rateio::cli {

int worker() {
  log::error("{}", engine::run_worker_process().message);
  return kBadUsage;
}

}  // namespace rateio::cli
