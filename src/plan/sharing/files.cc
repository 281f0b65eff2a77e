#include "plan/sharing/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "config/names.h"
#include "plan/yaml_text.h"

namespace rateio::plan::sharing {
namespace {

std::string path_of(const Service& service) {
  if (!service.workload.path.empty()) return service.workload.path;
  return service.profile.source;
}

std::string device_entry(const Problem& problem, uint32_t index) {
  const Hardware& hardware = problem.hardware;
  const std::string price = fmt::format("price_per_hour: {:.4f}", problem.price());
  if (hardware.is_card)
    return fmt::format("  gpu{0}: {{kind: cuda, id: {0}, {1}}}\n", index, price);
  const std::string last = hardware.lanes > 1 ? fmt::format("-{}", hardware.lanes - 1) : "";
  return fmt::format("  cpu0: {{kind: cpu, cores: [0{}], {}}}\n", last, price);
}

std::string machine_config(const Problem& problem, const Option& option, uint32_t first) {
  const uint32_t cards = std::min(option.cards_per_machine, option.cards - first);
  std::string yaml = fmt::format("# Written by rateio plan: server {} of {}.\n",
                                 first / option.cards_per_machine + 1,
                                 (option.cards - 1) / option.cards_per_machine + 1);
  if (option.needs_a_server_a_card) {
    yaml += "# Choose its card with CUDA_VISIBLE_DEVICES, and give it ports of its own.\n";
  }
  yaml += "devices:\n";
  for (uint32_t i = 0; i < cards; ++i) yaml += device_entry(problem, i);
  yaml += "models:\n";
  for (size_t i = 0; i < problem.services.size(); ++i) {
    std::vector<std::string> devices;
    double share = 0;
    uint32_t batch = 1;
    for (const Replica& replica : option.replicas) {
      if (replica.service != i || replica.card < first || replica.card >= first + cards) continue;
      devices.push_back(
          fmt::format("{}{}", problem.hardware.is_card ? "gpu" : "cpu", replica.card - first));
      share += replica.share;
      batch = replica.row.batch;
    }
    if (devices.empty()) continue;
    const Workload& workload = problem.services[i].workload;
    const std::string path = path_of(problem.services[i]);
    if (cards < option.cards) {
      yaml += fmt::format("  # Send this server {:.1f}% of its requests.\n", 100 * share);
    }
    yaml += fmt::format(
        "  {}:\n    path: {}\n    slo: {:.3f}ms\n    max_batch: {}\n    devices: [{}]\n",
        yaml_text(workload.model),
        yaml_text(path.empty() ? "models/" + workload.model + ".onnx" : path),
        1000 * to_seconds(workload.slo), batch, fmt::join(devices, ", "));
  }
  return yaml;
}

// A DNS label with room for a suffix, and none of those `taken`.
std::string label_of(std::string_view model, std::set<std::string>& taken) {
  constexpr size_t kLongestStem = 40;
  std::string stem;
  for (const char c : lower(model.substr(0, kLongestStem))) {
    const bool is_plain = (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9');
    if (is_plain || (!stem.empty() && stem.back() != '-')) stem += is_plain ? c : '-';
  }
  if (stem.empty() || stem.front() <= '9') stem.insert(0, "model-");
  if (stem.back() == '-') stem.pop_back();
  std::string label = stem;
  for (int i = 2; !taken.insert(label).second; ++i) label = fmt::format("{}-{}", stem, i);
  return label;
}

// Kubernetes would otherwise put a variable's value in place of "$(NAME)".
std::string variable_entry(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char c : value) escaped.append(c == '$' ? 2 : 1, c);
  return fmt::format("            - {{name: {}, value: {}}}\n", name, yaml_text(escaped));
}

std::string deployment_text(const Problem& problem, const Option& option, const Replica& replica,
                            std::string_view image) {
  std::string annotations = fmt::format("        rateio.dev/isolation: {}\n",
                                        replica.is_whole ? "whole" : name_of(option.strategy));
  std::string limits = "rateio.dev/gpu: 1";
  if (replica.instance) {
    annotations += fmt::format("        rateio.dev/mig-profile: {}\n", replica.instance->name);
  } else if (!replica.is_whole) {
    limits += fmt::format(", rateio.dev/gpu-memory: {}Mi, rateio.dev/gpu-compute: {}",
                          (replica.memory.count + (1 << 20) - 1) >> 20, replica.percent);
  }
  if (const auto card = cluster::find_card_model(problem.hardware.name)) {
    const std::string_view family =
        card->name.ends_with("GB") ? card->name.substr(0, card->name.find('-')) : card->name;
    annotations += fmt::format("        rateio.dev/gpu-model: {}\n", family);
  }
  const Service& service = problem.services[replica.service];
  std::string variables = variable_entry("MODEL_NAME", service.workload.model);
  if (!path_of(service).empty()) variables += variable_entry("MODEL_PATH", path_of(service));
  variables += variable_entry("MAX_BATCH", std::to_string(replica.row.batch)) +
               variable_entry("PROCESSES", std::to_string(replica.row.processes)) +
               variable_entry("TRAFFIC_SHARE", fmt::format("{:.4f}", replica.share));
  return fmt::format(R"(      annotations:
        rateio.dev/class: online
{}    spec:
      containers:
        - name: server
          image: {}
          env:
{}          ports: [{{name: http, containerPort: 8000}}]
          resources:
            limits: {{{}}}
)",
                     annotations, yaml_text(image), variables, limits);
}

}  // namespace

Result<std::vector<std::string>> pool_configs(const Problem& problem, const Option& option,
                                              std::vector<std::string>& warnings) {
  size_t pathless = 0;
  for (const Service& service : problem.services) {
    if (const Result<> valid = config::check_name(service.workload.model); !valid) {
      return fail(Code::kInvalid, "the pool cannot serve a model named {}: {}",
                  quote(service.workload.model), valid.error().message);
    }
    if (path_of(service).empty()) ++pathless;
  }
  if (pathless > 0) {
    warnings.push_back(
        fmt::format("{} of the models have no \"path\" among the workloads, and are taken to be in "
                    "models/NAME.onnx",
                    pathless));
  }
  std::vector<std::string> configs;
  for (uint32_t first = 0; first < option.cards; first += option.cards_per_machine) {
    configs.push_back(machine_config(problem, option, first));
  }
  return configs;
}

std::string manifests(const Problem& problem, const Option& option, std::string_view image) {
  std::string yaml =
      "# Written by rateio plan. Each pod's server must heed its variables, and a balancer must\n"
      "# give it TRAFFIC_SHARE of its model's requests.\n";
  std::set<std::string> services;
  std::set<std::string> deployments;
  for (size_t i = 0; i < problem.services.size(); ++i) {
    const std::string label = label_of(problem.services[i].workload.model, services);
    yaml += fmt::format(R"(---
apiVersion: v1
kind: Service
metadata: {{name: "{0}"}}
spec:
  selector: {{app.kubernetes.io/name: "{0}"}}
  ports: [{{name: http, port: 8000}}]
)",
                        label);
    std::map<std::string, uint32_t> kinds;
    for (const Replica& replica : option.replicas) {
      if (replica.service == i) ++kinds[deployment_text(problem, option, replica, image)];
    }
    for (const auto& [pod, count] : kinds) {
      yaml += fmt::format(R"(---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: "{1}"}}
spec:
  replicas: {2}
  # The plan has no room for a pod beside the one that it replaces.
  strategy: {{rollingUpdate: {{maxSurge: 0, maxUnavailable: 1}}}}
  selector:
    matchLabels: {{app.kubernetes.io/instance: "{1}"}}
  template:
    metadata:
      labels: {{app.kubernetes.io/name: "{0}", app.kubernetes.io/instance: "{1}"}}
{3})",
                          label, label_of(label, deployments), count, pod);
    }
  }
  return yaml;
}

}  // namespace rateio::plan::sharing
