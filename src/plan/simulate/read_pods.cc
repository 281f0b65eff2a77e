#include "plan/simulate/read_pods.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "cluster/phrases.h"
#include "config/cell.h"
#include "config/names.h"
#include "plan/simulate/read_times.h"

namespace rateio::plan::simulate {
namespace {

using cluster::Ask;
using cluster::Pod;

constexpr uint32_t kLargestAsk = 1'000'000'000;
constexpr size_t kMostModelWarnings = 5;

std::vector<Column> pod_columns(const PodReading& reading) {
  std::vector<Column> columns{{"name", true, {"name", "pod"}},
                              {"cpu_milli", true},
                              {"memory_mib", true},
                              {"num_gpu", true, {"num_gpu", "gpus", "gpu"}},
                              {"gpu_spec", false, {"gpu_spec", "gpu_model", "gpu_type"}},
                              {"creation_time", reading.reads_times}};
  for (const char* name :
       {"gpu_milli", "gpu_memory_mib", "mig_profile", "isolation", "class", "qos", "priority",
        "gang", "nodes", "movable", "max_runtime", "scheduled_time", "deletion_time", "duration"}) {
    columns.push_back({name});
  }
  if (!reading.tenant_column.empty()) {
    columns.push_back({"tenant", true, {reading.tenant_column}});
  } else if (reading.reads_tenants) {
    columns.push_back({"tenant"});
  }
  return columns;
}

std::optional<Class> parse_qos(std::string_view name) {
  const std::string word = config::column_key(name);
  if (word == "ls" || word == "guaranteed") return Class::kOnline;
  if (word == "burstable") return Class::kBatch;
  if (word == "be" || word == "besteffort") return Class::kExperiment;
  return parse_class(name);
}

class PodReader {
 public:
  PodReader(CsvTable table, std::string file, PodReading reading)
      : table_(std::move(table)), file_(std::move(file)), reading_(std::move(reading)) {
    list_.tenants = reading_.tenants;
    for (const cluster::TenantSpec& tenant : list_.tenants) {
      tenants_.emplace(lower(tenant.name), static_cast<TenantId>(tenants_.size()));
      if (tenant.parent) parents_.insert(*tenant.parent);
    }
    for (const cluster::NodeSpec& node : reading_.nodes->nodes) {
      nodes_.emplace(lower(node.name), static_cast<cluster::NodeId>(nodes_.size()));
      if (!node.cards.empty()) models_.insert(lower(node.cards.front().model));
    }
  }

  Result<PodList> read() {
    if (!table_.has("gpu_milli") && !table_.has("gpu_memory_mib") && !table_.has("mig_profile")) {
      return table_.refuse(
          "the header lacks the column gpu_milli (or gpu_memory_mib or mig_profile)");
    }
    if (reading_.reads_times && !table_.has("deletion_time") && !table_.has("duration")) {
      return table_.refuse("a replay needs the column deletion_time or duration");
    }
    TimeReader times;
    while (RATEIO_TRY(table_.next())) {
      if (list_.pods.size() == kMostSimulatedPods) {
        return table_.refuse(fmt::format("is beyond the limit of {} pods", kMostSimulatedPods));
      }
      list_.pods.push_back(RATEIO_TRY(read_pod()));
      RATEIO_TRY(join_job(list_.pods.back()));
      if (reading_.reads_times) RATEIO_TRY(times.add(table_));
    }
    if (list_.pods.empty()) return fail(Code::kInvalid, "{}: has no pods", file_);
    finish(reading_.reads_times ? RATEIO_TRY(times.finish(table_)) : std::vector<Life>());
    return std::move(list_);
  }

 private:
  Result<Pod> read_pod() {
    Pod pod{.id = cluster::PodId{list_.pods.size()}};
    pod.name = RATEIO_TRY(table_.name("name"));
    pod.ask = RATEIO_TRY(read_ask());
    pod.tenant = RATEIO_TRY(read_tenant());
    const std::string_view column = table_.cell("class").empty() ? "qos" : "class";
    if (const std::string_view word = table_.cell(column); !word.empty()) {
      const std::optional<Class> rank = parse_qos(word);
      if (!rank) {
        return table_.refuse(
            column, quote(word) +
                        " is none of online, batch, experiment, LS, Guaranteed, Burstable and BE");
      }
      pod.rank = *rank;
    }
    pod.priority = RATEIO_TRY(read_priority());
    pod.gang = RATEIO_TRY(table_.name("gang"));
    pod.nodes = RATEIO_TRY(read_nodes());
    pod.run_limit = RATEIO_TRY(read_span(table_, "max_runtime"));
    if (pod.run_limit == Duration::zero()) pod.run_limit.reset();
    pod.movable = RATEIO_TRY(read_movable(pod.rank != Class::kOnline));
    return pod;
  }

  Result<Ask> read_ask() {
    Ask ask;
    ask.cpu_milli = RATEIO_TRY(table_.count("cpu_milli", kLargestAsk));
    ask.host_mib = RATEIO_TRY(table_.count("memory_mib", kLargestAsk));
    ask.cards = RATEIO_TRY(table_.count("num_gpu", cluster::kMostCardsOnNode));
    ask.compute_milli = RATEIO_TRY(table_.count("gpu_milli", cluster::kWholeCard));
    ask.card_mib = RATEIO_TRY(table_.count("gpu_memory_mib", kLargestAsk));
    ask.profile = RATEIO_TRY(table_.name("mig_profile"));
    if (ask.cards > 0 && ask.compute_milli + ask.card_mib == 0 && ask.profile.empty() &&
        !table_.cell("gpu_milli").empty()) {
      return table_.refuse("gpu_milli", "is 0, but the pod asks for a card; all of one is 1000");
    }
    if (const std::string_view word = table_.cell("isolation"); !word.empty()) {
      ask.isolation = cluster::parse_isolation(word);
      if (!ask.isolation) {
        return table_.refuse("isolation",
                             quote(word) + " is none of time-slice, mps, mig and whole");
      }
    }
    if (const Result<> valid = check(ask); !valid) {
      return table_.refuse(ask.cards == 0 ? "num_gpu" : "mig_profile",
                           "the pod " + valid.error().message);
    }
    if (ask.cards > 0) RATEIO_TRY(read_models(ask));
    return ask;
  }

  Result<> read_models(Ask& ask) {
    ask.models = table_.list("gpu_spec");
    std::ranges::sort(ask.models);
    ask.models.erase(std::ranges::unique(ask.models).begin(), ask.models.end());
    if (ask.models.size() > cluster::kMostCardKinds) {
      return table_.refuse(
          "gpu_spec", fmt::format("has more than the limit of {} models", cluster::kMostCardKinds));
    }
    for (const std::string& model : ask.models) {
      if (list_.warnings.size() < kMostModelWarnings && models_.insert(lower(model)).second) {
        list_.warnings.push_back(
            table_.refuse("gpu_spec", "no node has " + quote(model)).error().message);
      }
    }
    for (const std::string& model : reading_.nodes->unsized) {
      if (ask.card_mib == 0 || !accepts_model(ask, model)) continue;
      return table_.refuse(
          "gpu_memory_mib",
          fmt::format("the memory of {} is not known; give the nodes a column gpu_memory_mib",
                      quote(model)));
    }
    return {};
  }

  Result<TenantId> read_tenant() {
    if (!table_.has("tenant")) return TenantId{};
    std::string name = RATEIO_TRY(table_.name("tenant"));
    if (name.empty()) name = "default";
    if (const auto known = tenants_.find(lower(name)); known != tenants_.end()) {
      if (!parents_.contains(known->second)) return known->second;
      return table_.refuse("tenant", quote(name) + " has tenants under it; name one of those");
    }
    if (!reading_.tenants.empty()) {
      std::vector<std::string_view> names;
      names.reserve(list_.tenants.size());
      for (const cluster::TenantSpec& tenant : list_.tenants) names.emplace_back(tenant.name);
      return table_.refuse(
          "tenant", "the config has no tenant " + quote(name) + config::suggestion(name, names));
    }
    if (tenants_.size() == cluster::kMostTenants) {
      return table_.refuse("tenant",
                           fmt::format("is beyond the limit of {} tenants", cluster::kMostTenants));
    }
    list_.tenants.push_back({name});
    return tenants_.emplace(lower(name), static_cast<TenantId>(tenants_.size())).first->second;
  }

  Result<int32_t> read_priority() const {
    const std::string_view cell = table_.cell("priority");
    if (cell.empty()) return 0;
    const bool is_negative = cell.starts_with('-');
    const auto size = config::parse_count(cell.substr(is_negative ? 1 : 0), table_.separator());
    if (!size || *size > INT32_MAX) {
      return table_.refuse("priority", "must be a whole number of 32 bits, not " + quote(cell));
    }
    return static_cast<int32_t>(is_negative ? -*size : *size);
  }

  Result<bool> read_movable(bool usual) const {
    const std::string word = lower(table_.cell("movable"));
    if (word.empty()) return usual;
    if (word == "yes" || word == "true" || word == "1") return true;
    if (word == "no" || word == "false" || word == "0") return false;
    return table_.refuse("movable", "must be yes or no, not " + quote(word));
  }

  // Pods that share a list are known to be alike.
  Result<std::shared_ptr<const std::vector<cluster::NodeId>>> read_nodes() {
    if (table_.cell("nodes").empty()) return nullptr;
    auto& shared = node_lists_[std::string(table_.cell("nodes"))];
    if (shared) return shared;
    std::set<cluster::NodeId> ids;
    for (const std::string& name : table_.list("nodes")) {
      const auto known = nodes_.find(lower(name));
      if (known == nodes_.end()) return table_.refuse("nodes", "there is no node " + quote(name));
      ids.insert(known->second);
    }
    return shared = std::make_shared<const std::vector<cluster::NodeId>>(ids.begin(), ids.end());
  }

  Result<> join_job(const Pod& pod) {
    size_t place = list_.jobs.size();
    if (!pod.gang.empty()) place = gangs_.try_emplace({pod.tenant, pod.gang}, place).first->second;
    if (place == list_.jobs.size()) list_.jobs.emplace_back();
    std::vector<uint32_t>& members = list_.jobs[place].pods;
    members.push_back(index_of(pod.id));
    const Pod& first = list_.pods[members.front()];
    if (precedence_of(first) != precedence_of(pod)) {
      return table_.refuse(
          "gang", fmt::format("the pod differs in class or priority from {}, of the same gang",
                              quote(first.name)));
    }
    if (members.size() <= cluster::kLargestGang) return {};
    return table_.refuse("gang",
                         fmt::format("has more than the limit of {} pods", cluster::kLargestGang));
  }

  void warn_of_scattered_gangs(std::span<const Life> lives) {
    for (const Job& job : list_.jobs) {
      const Duration spread = job.arrival - lives[job.pods.front()].arrival;
      if (spread < std::chrono::hours(1)) continue;
      list_.warnings.push_back(
          fmt::format("{}: the pods of gang {} arrive {} apart, and start only with the last; give "
                      "each run a name of its own",
                      file_, quote(list_.pods[job.pods.front()].gang), cluster::span_text(spread)));
      return;
    }
  }

  void finish(std::span<const Life> lives) {
    for (Job& job : list_.jobs) {
      for (const uint32_t index : job.pods) {
        Pod& pod = list_.pods[index];
        pod.gang_size = job.pods.size();
        if (lives.empty()) continue;
        job.arrival = std::max(job.arrival, lives[index].arrival);
        job.run = std::max(job.run, lives[index].run);
      }
      for (const uint32_t index : job.pods) {
        job.run = std::min(job.run, list_.pods[index].run_limit.value_or(job.run));
      }
    }
    if (!lives.empty()) warn_of_scattered_gangs(lives);
    std::ranges::sort(list_.jobs, {}, [](const Job& job) { return job.pods.back(); });
    if (list_.tenants.empty()) list_.tenants.push_back({"default"});
    list_.has_tenants = table_.has("tenant");
    list_.has_isolation = table_.has("class") || table_.has("isolation");
    std::ranges::copy(table_.warnings(), std::back_inserter(list_.warnings));
  }

  CsvTable table_;
  std::string file_;
  PodReading reading_;
  PodList list_;
  // By their names in lower case.
  std::map<std::string, TenantId> tenants_;
  std::map<std::string, cluster::NodeId> nodes_;
  // Those of the nodes, and those that have had their warning.
  std::set<std::string> models_;
  std::set<TenantId> parents_;
  std::map<std::string, std::shared_ptr<const std::vector<cluster::NodeId>>> node_lists_;
  std::map<std::pair<TenantId, std::string>, size_t> gangs_;
};

}  // namespace

Result<PodList> parse_pods(std::string_view text, const std::string& file, PodReading reading) {
  CsvTable table = RATEIO_TRY(CsvTable::open(text, file, pod_columns(reading)));
  return PodReader(std::move(table), file, std::move(reading)).read();
}

}  // namespace rateio::plan::simulate
