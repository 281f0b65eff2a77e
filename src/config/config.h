// What the operator asked for, parsed and checked. A Config is a snapshot: nothing changes it once
// it is loaded. docs/configuration.md describes each key.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/ids.h"
#include "base/money.h"
#include "base/sha256.h"
#include "base/signature.h"
#include "base/units.h"
#include "base/work_class.h"
#include "net/address.h"

namespace rateio::config {

// Each stands beside its reader, so that only its users are rebuilt when it changes.
struct Billing;
struct Canary;
struct Encoder;
struct Ensemble;
struct ModelControl;
struct Python;
struct Tls;
struct Tracing;
struct TritonOptions;
struct Upstream;

struct Listen {
  net::Address http{.port = 8000};
  net::Address grpc{.port = 8001};
  net::Address metrics{.port = 8002};

  bool operator==(const Listen&) const = default;
};

// Every limit on queued bytes is below this.
inline constexpr Bytes kQueuedSizeBound = mebibytes(uint64_t{4096} * 1024);

struct Limits {
  // One HTTP body or gRPC message, both as sent and once inflated.
  Bytes request_size = mebibytes(64);
  // For each tenant: its waiting requests, and separately the replies that it has not read.
  Bytes queued_size = mebibytes(1024);
  // Open connections on one listener.
  uint32_t connections = 10'000;

  bool operator==(const Limits&) const = default;
};

struct Device {
  enum class Kind { kCpu, kCuda };

  std::string name;
  Kind kind = Kind::kCpu;
  // kCpu: a lane is pinned to each. Empty means as many lanes as the process has cores, unpinned.
  std::vector<int> cores;
  // kCuda: an index, or a GPU or MIG UUID.
  std::string id = "0";
  // What its models may take, before the reserve. Absent means all that it has.
  std::optional<Bytes> memory;
  std::optional<Bytes> reserve;
  std::optional<Money> price_per_hour;

  bool operator==(const Device&) const = default;
};

// Limits that hold even on an idle device.
struct Quota {
  std::optional<double> requests_per_second;
  // Requests that may arrive at once. At least 1 wherever requests_per_second is set.
  uint32_t burst = 0;
  // A part of the devices that the tenant may use: above 0, and at most 1.
  std::optional<double> device_time;
  // Of its waiting requests.
  std::optional<Bytes> queued_size;
  // Of the models that it holds and of its runs, on all devices together.
  std::optional<Bytes> memory;
  // Read and written by language models.
  std::optional<uint64_t> tokens_per_minute;
  std::optional<Money> monthly_budget;
  // Past the budget it is refused, rather than only warned of.
  bool refuses_over_budget = true;

  bool operator==(const Quota&) const = default;
};

struct Tenant {
  std::string name;
  // Only the digests of its keys are kept. No two tenants have the same one.
  std::vector<Sha256> keys;
  // Gets the requests that carry no key. At most one tenant does.
  bool anonymous = false;
  // Its weight on a contended device. Above 0.
  double share = 1;
  Class highest_class = Class::kOnline;
  // No other tenant may use its devices.
  bool dedicated = false;
  // Its models run in a process of its own.
  bool sandboxed = false;
  // As written; engine/permits.h resolves them. Empty means all, or one if it is dedicated.
  std::vector<std::string> devices;
  Quota quota;
  // A reload has removed it, or has yet to bring it in. It has no keys. See engine/edition.h.
  bool is_retired = false;
  // A reload may replace its sandbox: the number of the present one, and of the latest to be tried.
  uint32_t sandbox_generation = 0;
  uint32_t sandboxes_tried = 0;
};

// hf://OWNER/REPO[@REVISION][/FILE]
struct HubFile {
  std::string repository;  // "OWNER/REPO"
  std::string revision = "main";
  std::string file;  // Relative, with no "." or ".." in it.

  bool operator==(const HubFile&) const = default;
};

// A local path is absolute.
using Source = std::variant<std::filesystem::path, HubFile>;

// What a Triton config.pbtxt says about a model.
struct TritonConfig {
  // Absent where the file leaves batching to the model, by naming neither a size nor any tensor.
  std::optional<uint32_t> max_batch_size;
  // With max_batch_size above 0, each shape starts with the batch axis, as kDynamic. An empty list
  // leaves those tensors to the model.
  Signature signature;
  // The whole file as a serialised inference.ModelConfig, for clients that ask for it.
  std::string message;
  // What else it asks for. Never null in a loaded Config.
  std::shared_ptr<const TritonOptions> options;
};

// How requests of different lengths share a run.
struct Padding {
  struct Tensor {
    std::string name;
    // Those that have the request's length. Distinct, and never empty or 0.
    std::vector<uint32_t> axes{1};
    // What an input is padded with, as written.
    std::string value;

    bool operator==(const Tensor&) const = default;
  };

  // Never empty.
  std::vector<Tensor> inputs;
  // To be trimmed.
  std::vector<Tensor> outputs;
  bool left = false;

  bool operator==(const Padding&) const = default;
};

// What only a GGUF model has. Its SLO on the first token is the model's `slo`, and the most
// sequences that it runs at once are its `max_batch`.
struct Language {
  enum class CacheType { kF16, kQ8, kQ4 };

  std::optional<Duration> next_token;
  // The most tokens in one sequence.
  std::optional<uint32_t> context;
  // Of the KV cache. At most one of the two is set.
  std::optional<Bytes> cache_size;
  std::optional<uint32_t> cache_tokens;
  CacheType cache_type = CacheType::kF16;
  // The most cores in one run.
  std::optional<uint32_t> threads;
  // In place of the model's own, at most one of: Jinja, and the name of a template in libllama.
  std::string template_source;
  std::string template_name;
  // Whether it has a process of its own. Absent means where it may run on a card.
  std::optional<bool> worker;

  bool operator==(const Language&) const = default;
};

// One version of a model. Versions of one model differ only in their files and in `canary`.
struct Model {
  enum class Overload { kShed, kQueue };
  // A loaded Config has no kDefault.
  enum class Load { kDefault, kOnDemand, kPreload, kPinned };
  // Only a live one can be asked for. See engine/edition.h.
  enum class Standing { kLive, kStaged, kRetired };

  std::string name;
  int64_t version = 1;
  Source source;
  // Names of configured tenants. Empty means all of them.
  std::vector<std::string> tenants;
  // As written; engine/permits.h resolves them. Empty means all.
  std::vector<std::string> devices;
  Class highest_class = Class::kOnline;
  // For a request that names none. As in Triton, 1 is the highest and 0 is unset.
  uint32_t default_priority = 0;
  // A request that runs below the model's class has none.
  std::optional<Duration> slo;
  std::optional<Duration> timeout;
  Overload overload = Overload::kShed;
  // Whether a quicker online run may overtake one of its own.
  bool interruptible = true;
  // Rows in one run. Absent means config.pbtxt's max_batch_size, or else the default.
  std::optional<uint32_t> max_batch;
  // Requests that may wait, for each tenant and class apart.
  uint32_t max_queue = 4096;
  Load load = Load::kDefault;
  // Without a request for this long, it leaves memory.
  std::optional<Duration> unload_after;
  // The process that it runs in, unless that is the server's. See engine/entries.h.
  std::optional<SandboxId> sandbox;
  // Set for a GGUF file, and only then.
  std::optional<Language> language;
  std::optional<Padding> padding;
  std::optional<TritonConfig> triton;
  // At most one of these is set, and none beside `language`.
  std::shared_ptr<const Encoder> encoder;
  std::shared_ptr<const Ensemble> ensemble;
  std::shared_ptr<const Python> python;
  std::shared_ptr<const Upstream> upstream;
  // It is a part of another model, such as its tokenizer, so no client can ask for it.
  bool is_part = false;
  // The most runs that it has at once on one device. Absent means one for each lane.
  std::optional<uint32_t> instances;
  // Why it cannot be served, where that is known without loading it. It then fails alone.
  std::optional<std::string> problem;
  // On a version that is being tried: the version that it is to replace, which is served too, and
  // on what terms. A repository's model that awaits a newer version has only the terms.
  std::optional<int64_t> replaces;
  std::shared_ptr<const Canary> canary;
  // Tells a local file from another that stood at its path before.
  std::string stamp;
  Standing standing = Standing::kLive;
  // For the length of a reload it may be evicted, even if it is pinned.
  bool may_give_way = false;
};

// Where the ledger, the audit log and the rollouts are kept.
struct State {
  // Empty where there is no config file to tell one server's from another's.
  std::filesystem::path folder;
  // By `state`, rather than by default.
  bool is_chosen = false;

  bool operator==(const State&) const = default;
};

// Where optimised graphs are kept.
struct GraphCache {
  std::filesystem::path folder;
  // Zero keeps none.
  Bytes size = mebibytes(uint64_t{20} * 1024);
};

// For every sandboxed tenant.
struct Sandboxes {
  // Workers share a card through MPS, rather than take turns.
  bool mps = false;
  // The server does not start where the kernel cannot confine them fully.
  bool strict = false;
  // How long a worker may stay silent, or go on with work that was cancelled.
  Duration hang_limit = std::chrono::seconds(10);
  // The device time that one run may take.
  Duration run_limit = std::chrono::minutes(10);
  // What a worker may use beside its models and their runs. Absent means the default.
  std::optional<Bytes> overhead;
  // What no worker is given, whatever its models name: the config file and the key files.
  std::vector<std::filesystem::path> secrets;
};

struct Config {
  Listen listen;
  Limits limits;
  State state;
  // Digests, like a tenant's. With none, the admin API is closed and the metrics port is open.
  std::vector<Sha256> admin_keys;
  std::vector<Sha256> metrics_keys;
  // Whoever has one of these speaks for the tenant that it names.
  std::vector<Sha256> gateway_keys;
  // Only the first is never null in a loaded Config.
  std::shared_ptr<const Billing> billing;
  std::shared_ptr<const Tls> tls;
  std::shared_ptr<const Tracing> tracing;
  std::shared_ptr<const ModelControl> control;
  bool logs_json = false;
  // Where files from the hub are kept.
  std::filesystem::path hub_cache;
  GraphCache graph_cache;
  // For one load, and for a request's wait for one.
  Duration load_timeout = std::chrono::minutes(5);
  // How long a model waits for busy ones to fall idle, before they are made to give way.
  Duration max_wait = std::chrono::seconds(2);
  // Host memory for models taken off a card.
  Bytes parked_memory;
  Sandboxes sandboxes;
  // Empty means every CUDA device, or else the CPU.
  std::vector<Device> devices;
  // By class: the part of a device's time that it gets even when higher classes want it all.
  // Together at most 0.5, and 0 for online.
  std::array<double, kClassCount> floor{};
  // Never empty: with none configured it is one anonymous tenant, "default", and `open` is set.
  std::vector<Tenant> tenants;
  // No tenants are configured, so keys are ignored.
  bool open = false;
  // Sorted by name, then by version, until a reload adds to it. Empty only under model control.
  std::vector<Model> models;
  // For the operator, once: keys that have no effect, folders that were passed over.
  std::vector<std::string> warnings;
};

}  // namespace rateio::config
