#include "config/sandbox.h"

#include "config/loading.h"

namespace rateio::config {
namespace {

// A busy machine alone can keep a sound worker silent for less than this.
constexpr Duration kShortestLimit = std::chrono::milliseconds(100);

Result<Duration> read_limit(const Setting& setting) {
  const Duration limit = RATEIO_TRY(setting.duration());
  if (limit < kShortestLimit) return setting.refuse("must be at least 100ms");
  return limit;
}

}  // namespace

Result<Sandboxes> read_sandboxes(const Setting& section) {
  const Section keys =
      RATEIO_TRY(section.section({"mps", "strict", "hang_limit", "run_limit", "overhead"}));
  Sandboxes sandboxes;
  if (const Setting* mps = keys["mps"]) sandboxes.mps = RATEIO_TRY(mps->boolean());
  if (const Setting* strict = keys["strict"]) sandboxes.strict = RATEIO_TRY(strict->boolean());
  if (const Setting* time = keys["hang_limit"])
    sandboxes.hang_limit = RATEIO_TRY(read_limit(*time));
  if (const Setting* time = keys["run_limit"]) sandboxes.run_limit = RATEIO_TRY(read_limit(*time));
  if (const Setting* size = keys["overhead"]) {
    sandboxes.overhead = RATEIO_TRY(size->size_limit(kMemoryBound));
  }
  return sandboxes;
}

}  // namespace rateio::config
