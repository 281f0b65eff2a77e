#include "cli/usage/ledgers.h"

#include "base/log.h"
#include "base/text.h"
#include "config/billing.h"
#include "config/load.h"
#include "usage/records.h"

namespace rateio::cli {
namespace {

namespace fs = std::filesystem;
using usage::Ledger;

fs::path find_ledger(const fs::path& given) {
  std::error_code error;
  if (!fs::is_directory(given, error)) return given;
  const fs::path records = usage::records_folder({given});
  return (fs::exists(records, error) ? records : given) / usage::kLedgerName;
}

Result<> add_config(const std::string& file, Ledgers& sources) {
  const config::Config config = RATEIO_TRY(config::load_site({.file = file}));
  if (config.state.folder.empty()) {
    return fail(Code::kInvalid, "a config that comes through a pipe needs \"state\"");
  }
  sources.timezones.insert(config.billing->timezone);
  sources.currency = config.billing->currency;
  const fs::path ledger = usage::records_folder(config.state) / usage::kLedgerName;
  if (std::error_code error; !fs::exists(ledger, error) && !error) {
    log::warning("nothing has been recorded for {}: there is no {}", file, ledger.string());
    return {};
  }
  sources.ledgers.push_back(RATEIO_TRY(Ledger::open_to_read(ledger)));
  return {};
}

}  // namespace

Result<Ledgers> open_ledgers(const Given& given) {
  const size_t count = given.all("--config").size() + given.all("LEDGER").size();
  if (count == 0)
    return fail(Code::kInvalid,
                "give --config FILE, a state folder or a ledger, or --prometheus URL");
  if (count > usage::kMostLedgers) {
    return fail(Code::kInvalid, "{} ledgers are more than the limit of {}", count,
                usage::kMostLedgers);
  }
  Ledgers sources;
  for (const std::string& file : given.all("--config")) RATEIO_TRY(add_config(file, sources));
  for (const std::string& path : given.all("LEDGER")) {
    if (lower(path).ends_with(".yaml") || lower(path).ends_with(".yml")) {
      return fail(Code::kInvalid, "{} is a config; put --config before it", printable(path));
    }
    sources.ledgers.push_back(RATEIO_TRY(Ledger::open_to_read(find_ledger(path))));
    const Ledger::Heading& heading = sources.ledgers.back().heading();
    if (sources.currency.empty()) sources.currency = heading.currency;
    if (!given.has("--config") && !heading.timezone.empty()) {
      sources.timezones.insert(heading.timezone);
    }
  }
  const Ledger* first = nullptr;
  for (const Ledger& ledger : sources.ledgers) {
    if (!ledger.is_priced()) continue;
    if (first == nullptr) first = &ledger;
    sources.currency = first->heading().currency;
    if (ledger.heading().currency == sources.currency) continue;
    return fail(Code::kInvalid, "{} is in {} and {} is in {}; report on each currency apart",
                first->name(), sources.currency, ledger.name(), ledger.heading().currency);
  }
  return sources;
}

}  // namespace rateio::cli
