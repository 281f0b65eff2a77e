// A model that lives in another server. docs/upstreams.md describes the keys.
#pragma once

#include <map>

#include "config/config.h"
#include "config/setting.h"

namespace rateio::config {

inline constexpr size_t kMostUrls = 64;
inline constexpr uint32_t kHighestConcurrency = 10'000;

// One URL, with the settings that all models on it share.
struct Site {
  bool tls = false;
  net::Address address;
  // What comes before "/v1" and "/v2".
  std::string prefix;
  // PEM. Absent means the system's authorities.
  std::optional<std::string> authorities;
  std::optional<bool> each_address;
  // For each address.
  std::optional<uint32_t> concurrency;
  std::optional<uint32_t> max_concurrency;
  std::optional<Money> price_per_hour;

  // "vllm:8000", which tells sites apart.
  std::string name() const { return to_string(address) + prefix; }
  bool operator==(const Site&) const = default;
};

struct Upstream {
  enum class Protocol { kOpenai, kKserve, kRateio };

  Protocol protocol = Protocol::kOpenai;
  // Never empty, and distinct.
  std::vector<Site> sites;
  // What OpenAI's routes follow.
  std::string openai_root = "/v1";
  // As the upstream knows it. An empty version leaves the choice to the upstream.
  std::string model;
  std::string version;
  // The client's choice goes on, and the upstream's version comes back.
  bool passes_versions = false;
  std::string key;
  bool names_tenants = false;
  Duration connect_timeout = std::chrono::seconds(2);
  Duration idle_timeout = std::chrono::minutes(10);
  Duration health_interval = std::chrono::seconds(1);
  Bytes max_reply = mebibytes(256);

  bool takes_text() const { return protocol != Protocol::kKserve; }
  bool takes_tensors() const { return protocol != Protocol::kOpenai; }
  // "/v2/models/NAME", with its version if it has one. `asked` is the client's.
  std::string kserve_root(std::string_view asked = {}) const;
  bool operator==(const Upstream&) const = default;
};

// Makes `model`, which has its name, an upstream one.
Result<> read_upstream(const Setting& section, Model& model);

// Refuses those of an upstream model's keys that only a local one can have.
Result<> refuse_local_keys(const Section& keys);

// By name, those of the models that are being served. What one model sets holds for all on that
// URL, and it fails where two disagree.
Result<std::map<std::string, Site>> gather_sites(const Config& config);

}  // namespace rateio::config
