#include "engine/sandbox/sandbox.h"

#include <sys/prctl.h>

#include <algorithm>
#include <future>
#include <set>

#include "base/log.h"
#include "engine/entries.h"
#include "engine/sandbox/supervisor.h"

namespace rateio::engine {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

Result<sandbox::Confinement> try_a_worker(sandbox::Terms terms) {
  terms.cache.size = {};
  const auto process = RATEIO_TRY(sandbox::Process::start(terms));
  const Result<sandbox::Confinement> confinement = process->greet(30s);
  process->kill();
  process->reap(5s);
  return confinement;
}

// Nobody else would ever trim the cache of a tenant that has left the config. One that was written
// lately may be another server's.
void remove_abandoned_caches(const config::Config& config, const fs::path& parent) {
  std::set<fs::path> kept;
  for (const SandboxId id : sandboxes_of(config)) kept.insert(cache_of(config, id).folder);
  const auto long_ago = fs::file_time_type::clock::now() - 24h;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const bool is_ours =
        name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (is_ours && !kept.contains(entry->path()) && entry->last_write_time(error) < long_ago) {
      fs::remove_all(entry->path(), error);
    }
  }
}

}  // namespace

Result<> prepare_sandboxes(const config::Config& config, const Permits& permits,
                           const std::vector<device::Device>& devices) {
  const std::vector<SandboxId> ids = sandboxes_of(config);
  if (ids.empty()) return {};
  const sandbox::Terms terms = sandbox::terms_for(config, permits, ids.front(), devices);
  const Result<sandbox::Confinement> given = try_a_worker(terms);
  if (!given) return fail(Code::kUnavailable, "a trial sandbox {}", given.error().message);

  const std::vector<std::string> gaps = gaps_in(*given);
  if (gaps.empty()) {
    log::info("sandboxes are fully confined, by seccomp and Landlock version {}", given->landlock);
  } else if (config.sandboxes.strict) {
    return fail(Code::kUnavailable, "sandbox.strict is set, but this system has {}", gaps.front());
  }
  for (const std::string& gap : gaps) {
    log::warning("sandboxes are NOT fully confined: this system has {}", gap);
  }
  // Landlock keeps a worker out of the server's memory and environment. Without it, this does.
  if (given->landlock == 0) prctl(PR_SET_DUMPABLE, 0);
  if (config.sandboxes.mps) {
    log::warning("with sandbox.mps, a fault on a card reaches every sandbox that uses that card");
  }
  if (!terms.is_for_one_model) remove_abandoned_caches(config, terms.cache.folder.parent_path());
  return {};
}

std::unique_ptr<Worker> make_sandbox(std::shared_ptr<const Edition> edition, SandboxId id,
                                     std::vector<device::Device> devices, Worker::Reporter report) {
  return std::make_unique<sandbox::Supervisor>(std::move(edition), id, std::move(devices),
                                               std::move(report));
}

LoadReport load_in_sandbox(Edition edition, SandboxId id, std::vector<device::Device> devices,
                           LoadOrder order) {
  std::promise<LoadReport> answer;
  std::future<LoadReport> answered = answer.get_future();
  const auto sandbox = make_sandbox(std::make_shared<const Edition>(std::move(edition)), id,
                                    std::move(devices), [&](Report report) {
                                      if (auto* load = std::get_if<LoadReport>(&report))
                                        answer.set_value(std::move(*load));
                                    });
  sandbox->send(std::move(order));
  return answered.get();
}

}  // namespace rateio::engine
