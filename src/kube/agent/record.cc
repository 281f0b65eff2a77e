#include "kube/agent/record.h"

#include "base/log.h"

namespace rateio::kube::agent {

Record::Record(const fs::path& run) : file_(run / "agent.json") {
  const std::optional<std::string> text = read_text(file_);
  if (!text) return;
  Result<Inventory> read = decode_inventory(*text);
  if (!read) {
    log::warning("{} {}; MIG instances that no pod has will count as foreign", file_.string(),
                 read.error().message);
    return;
  }
  cards = std::move(read->cards);
  claims = std::move(read->instances);
  saved_ = *text;
}

Result<> Record::save() {
  std::string text = encode(Inventory{.cards = cards, .instances = claims});
  if (text == saved_) return {};
  RATEIO_TRY(write_text(file_, text));
  saved_ = std::move(text);
  return {};
}

}  // namespace rateio::kube::agent
