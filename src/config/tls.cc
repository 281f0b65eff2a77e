#include "config/tls.h"

namespace rateio::config {
namespace {

Result<std::filesystem::path> read_file_name(const Setting& setting) {
  // An error about a missing file would show its name. The second is PEM's start in Base64.
  const std::string text = RATEIO_TRY(setting.text());
  if (text.contains("-----BEGIN") || text.starts_with("LS0tLS1CRUdJT")) {
    return setting.refuse("must be the path of a PEM file, not its contents");
  }
  return setting.path();
}

}  // namespace

Result<Tls> read_tls(const Setting& section) {
  const Section keys =
      RATEIO_TRY(section.section({"certificate", "key", "client_ca", "listeners"}));
  if (!keys["certificate"] || !keys["key"]) {
    return section.refuse(R"(needs both "certificate" and "key", each the path of a PEM file)");
  }
  Tls tls;
  tls.certificate = RATEIO_TRY(read_file_name(*keys["certificate"]));
  tls.key = RATEIO_TRY(read_file_name(*keys["key"]));
  section.note_key_file(tls.key);
  if (const Setting* file = keys["client_ca"]) tls.client_ca = RATEIO_TRY(read_file_name(*file));
  if (const Setting* list = keys["listeners"]) {
    if (list->empty()) return list->refuse("is empty; name a listener, or remove it to cover all");
    tls.http = tls.grpc = tls.metrics = false;
    for (const Setting& item : list->items()) {
      const std::string_view name = RATEIO_TRY(item.choice({"http", "grpc", "metrics"}));
      if (name == "http") tls.http = true;
      if (name == "grpc") tls.grpc = true;
      if (name == "metrics") tls.metrics = true;
    }
  }
  return tls;
}

}  // namespace rateio::config
