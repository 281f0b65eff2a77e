// The `tls` section.
#pragma once

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

// Only names its files, since whoever reads the config may not be allowed to read the key.
struct Tls {
  // Absolute paths of PEM files. The certificate may be followed by its chain.
  std::filesystem::path certificate;
  std::filesystem::path key;
  // The authorities of which one must have signed a client's certificate. Empty asks for none.
  std::filesystem::path client_ca;
  // The listeners that it covers: at least one.
  bool http = true;
  bool grpc = true;
  bool metrics = true;

  bool operator==(const Tls&) const = default;
};

Result<Tls> read_tls(const Setting& section);

}  // namespace rateio::config
