#include "plan/advise/manifests.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "plan/yaml_text.h"

namespace rateio::plan::advise {
namespace {

// A file's name may have 255 bytes, which a long workload's name with its kind would pass.
constexpr size_t kLongestStem = 150;

struct Template {
  std::string_view kind;
  std::string_view version;
  // The keys down to the pod's template.
  std::string_view path;
};

constexpr auto kTemplates = std::to_array<Template>({
    {"Deployment", "apps/v1", "spec template"},
    {"StatefulSet", "apps/v1", "spec template"},
    {"DaemonSet", "apps/v1", "spec template"},
    {"CronJob", "batch/v1", "spec jobTemplate spec template"},
});

// A share that is in place may have been asked for in any of these forms.
constexpr auto kShareResources = std::to_array<std::string_view>(
    {"nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores",
     "volcano.sh/vgpu-number", "volcano.sh/vgpu-memory", "volcano.sh/vgpu-memory-percentage",
     "volcano.sh/vgpu-cores", "rateio.dev/gpu-memory", "rateio.dev/gpu-memory-milli",
     "rateio.dev/gpu-compute"});
constexpr auto kShareAnnotations =
    std::to_array<std::string_view>({"gpu-fraction", "gpu-memory", "rateio.dev/mig-profile"});

// Values are already YAML.
using Entries = std::map<std::string, std::string>;

const Template* template_of(std::string_view kind) {
  const auto* found = std::ranges::find(kTemplates, kind, &Template::kind);
  return found == kTemplates.end() ? nullptr : found;
}

bool is_profile_name(std::string_view profile) {
  return is_dns_name(profile.substr(0, profile.find("+me"))) &&
         (!profile.contains('+') || profile.substr(profile.find('+')) == "+me");
}

std::string yaml_of(const Entries& entries, size_t indent) {
  std::string yaml;
  for (const auto& [key, value] : entries) {
    yaml += fmt::format("{:{}}{}: {}\n", "", indent, key, value);
  }
  return yaml;
}

// What a patch takes out. Kubernetes wants a device's request to equal its limit, so both go.
Entries old_resources(const Workload& workload) {
  Entries old{{"nvidia.com/gpu", "null"}};
  if (workload.held.isolation == Isolation::kWhole) return old;
  for (const std::string_view name : kShareResources) old.emplace(name, "null");
  if (std::string profile = workload.held.profile; !profile.empty()) {
    std::ranges::replace(profile, '+', '.');
    old.emplace("nvidia.com/mig-" + profile, "null");
  }
  return old;
}

Entries new_limits(const Workload& workload, const Size& size) {
  Entries limits{{"rateio.dev/gpu", fmt::format("\"{}\"", workload.cards)}};
  if (size.isolation == Isolation::kWhole || !size.profile.empty()) return limits;
  if (size.mib > 0) limits["rateio.dev/gpu-memory"] = fmt::format("{}Mi", size.mib);
  if (size.compute_milli >= 10) {
    limits["rateio.dev/gpu-compute"] = fmt::format("\"{}\"", size.compute_milli / 10);
  }
  return limits;
}

// The containers of one owner.
class Patch {
 public:
  Patch(const Advice& advice, std::vector<size_t> containers)
      : advice_(&advice),
        containers_(std::move(containers)),
        owner_(advice.census.workloads[containers_.front()].owner) {}

  const Owner& owner() const { return owner_; }

  std::pair<uint32_t, uint32_t> bulk() const {
    const Workload& workload = advice_->census.workloads[containers_.front()];
    return {workload.cards, charge_of(advice_->verdicts[containers_.front()].sizing.size,
                                      advice_->census.models[workload.models.front()])};
  }

  std::string for_kubectl(const Template& form) const {
    std::string yaml = heading();
    yaml += fmt::format("apiVersion: {}\nkind: {}\nmetadata:\n  name: {}\n  namespace: {}\n",
                        form.version, form.kind, yaml_text(owner_.name), yaml_text(owner_.space));
    size_t indent = 0;
    for (const auto key : std::views::split(form.path, ' ')) {
      yaml += fmt::format("{:{}}{}:\n", "", indent, std::string_view(key));
      indent += 2;
    }
    return yaml + pod(indent);
  }

  std::string for_reader() const {
    return heading() +
           "# Its pods cannot be patched. Merge this into the pod or the pod's template in its\n"
           "# manifest, leave out what is null here, and submit it again.\n" +
           pod(0);
  }

 private:
  std::string heading() const {
    std::string text;
    if (owner_.is_guess) text += "# Its kind and name are guessed from the names of its pods.\n";
    for (const size_t i : containers_) {
      const Sizing& sizing = advice_->verdicts[i].sizing;
      text += fmt::format("# {}: {}.\n", printable(to_string(sizing.size)), ascii(sizing.reason));
      for (const std::string& caution : sizing.cautions)
        text += fmt::format("# Mind: {}.\n", caution);
    }
    return text;
  }

  // YAML has line breaks outside ASCII too, which would end a comment.
  static std::string ascii(std::string text) {
    std::ranges::replace_if(text, [](char c) { return c < ' ' || c > '~'; }, '?');
    return text;
  }

  Entries annotations() const {
    const Verdict& first = advice_->verdicts[containers_.front()];
    Entries entries{{"rateio.dev/class", std::string(to_string(first.classed.rank))},
                    {"rateio.dev/isolation", std::string(to_string(first.sizing.size.isolation))}};
    std::set<std::string> models;
    bool knows_all = true;
    std::vector<std::string> profiles;
    for (const size_t i : containers_) {
      const Workload& workload = advice_->census.workloads[i];
      for (const uint32_t model : workload.models) {
        models.insert(advice_->census.models[model].name);
        knows_all = knows_all && advice_->census.models[model].is_known;
      }
      if (const std::string& profile = advice_->verdicts[i].sizing.size.profile; !profile.empty()) {
        profiles.push_back(workload.container + "=" + profile);
      }
      if (workload.held.isolation == Isolation::kWhole) continue;
      for (const std::string_view name : kShareAnnotations) entries.emplace(name, "null");
    }
    // A size holds only for the cards that it was measured on.
    if (knows_all)
      entries["rateio.dev/gpu-model"] = yaml_text(fmt::format("{}", fmt::join(models, ",")));
    if (!profiles.empty()) {
      entries["rateio.dev/mig-profile"] = yaml_text(fmt::format("{}", fmt::join(profiles, ",")));
    }
    return entries;
  }

  std::string pod(size_t indent) const {
    const std::string margin(indent, ' ');
    std::string yaml =
        fmt::format("{0}metadata:\n{0}  annotations:\n{1}{0}spec:\n{0}  containers:\n", margin,
                    yaml_of(annotations(), indent + 4));
    for (const size_t i : containers_) {
      const Workload& workload = advice_->census.workloads[i];
      const Entries old = old_resources(workload);
      Entries limits = new_limits(workload, advice_->verdicts[i].sizing.size);
      limits.insert(old.begin(), old.end());
      yaml += fmt::format(
          "{0}    - name: {1}\n{0}      resources:\n{0}        limits:\n{2}"
          "{0}        requests:\n{3}",
          margin, yaml_text(workload.container), yaml_of(limits, indent + 10),
          yaml_of(old, indent + 10));
    }
    return yaml;
  }

  const Advice* advice_;
  std::vector<size_t> containers_;
  Owner owner_;
};

std::vector<Patch> gather_patches(const Advice& advice) {
  const std::vector<Workload>& workloads = advice.census.workloads;
  std::vector<Patch> patches;
  for (size_t first = 0, end = 0; first < workloads.size(); first = end) {
    std::vector<size_t> containers;
    for (; end < workloads.size() && workloads[end].has_owner_of(workloads[first]); ++end) {
      if (patching_of(workloads[end], advice.verdicts[end]) <= Patching::kByHand) {
        containers.push_back(end);
      }
    }
    if (!containers.empty()) patches.emplace_back(advice, std::move(containers));
  }
  // A scheduler that has seen no large pod yet spreads small ones over the cards that it would
  // need.
  std::ranges::stable_sort(patches, std::greater(), &Patch::bulk);
  return patches;
}

std::string tenants_yaml(const Advice& advice) {
  const auto cards = [](int64_t milli) { return to_string(cluster::Amount{1000 * milli}); };
  std::string yaml;
  for (const Quota& quota : advice.quotas) {
    yaml += fmt::format(
        "{}apiVersion: rateio.dev/v1alpha1\nkind: Tenant\nmetadata:\n  name: {}\nspec:\n"
        "  namespaces: [{}]\n  limit: {}\n",
        yaml.empty() ? "" : "---\n", yaml_text(quota.tenant),
        fmt::join(quota.spaces | std::views::transform(yaml_text), ", "), cards(quota.limit));
    std::string models;
    for (const auto& [model, milli] : quota.guarantees) {
      if (model.empty()) {
        yaml += fmt::format("  guarantee: {}\n", cards(milli));
      } else {
        models +=
            fmt::format("    - {{name: {}, guarantee: {}}}\n", yaml_text(model), cards(milli));
      }
    }
    if (!models.empty()) yaml += "  models:\n" + models;
  }
  return yaml;
}

constexpr std::string_view kScriptHead = R"(#!/bin/sh
# Applies the quotas, opts their namespaces in, and patches the workloads, which restarts their pods.
# It takes the largest first and waits for each, so that small pods fill the gaps that those leave.
# Its arguments go to kubectl, as in --context prod. It goes on after a patch that is refused, and
# then exits 1. It stops at a workload that does not come back, and can be run again.
here=$(dirname "$0")
status=0
stop() {
  echo "$1 has not rolled out, so no more is patched. See its pods, or use kubectl rollout undo." >&2
  exit 1
}
kubectl "$@" apply -f "$here/tenants.yaml" || exit 1
)";

std::string commands_for(const Owner& owner, const std::string& path) {
  const std::string kubectl = "kubectl \"$@\" -n " + owner.space;
  const std::string object = lower(owner.kind) + " " + owner.name;
  const std::string patch =
      fmt::format(R"({} patch {} --patch-file "$here/{}")", kubectl, object, path);
  if (owner.kind == "CronJob") return patch + " || status=1\n";
  return fmt::format(
      "if {}; then\n  {} rollout status {} --timeout 10m || stop {}/{}\nelse\n  status=1\nfi\n",
      patch, kubectl, object, owner.space, owner.name);
}

}  // namespace

Patching patching_of(const Workload& workload, const Verdict& verdict) {
  if (verdict.is_excluded || workload.use != Use::kPod) return Patching::kNone;
  const Owner& owner = workload.owner;
  if (!is_dns_label(owner.space) || !is_dns_name(owner.name) || !is_dns_label(lower(owner.kind)) ||
      !is_dns_label(workload.container) ||
      !(workload.held.profile.empty() || is_profile_name(workload.held.profile))) {
    return Patching::kUnnamed;
  }
  return template_of(owner.kind) ? Patching::kScript : Patching::kByHand;
}

std::vector<Manifest> make_manifests(const Advice& advice) {
  if (advice.quotas.empty()) return {};
  std::vector<Manifest> files{{"tenants.yaml", tenants_yaml(advice)}};
  // Every name in it has been checked, and none has a character that means something to a shell.
  std::string script(kScriptHead);
  for (const Quota& quota : advice.quotas) {
    script += fmt::format(
        "kubectl \"$@\" label namespace {} rateio.dev/share=true --overwrite || status=1\n",
        fmt::join(quota.spaces, " "));
  }
  for (const Patch& patch : gather_patches(advice)) {
    const Owner& owner = patch.owner();
    const Template* form = template_of(owner.kind);
    const std::string stem = owner.name.size() <= kLongestStem
                                 ? owner.name
                                 : fmt::format("{:.{}}_{}", owner.name, kLongestStem, files.size());
    const std::string path = fmt::format("{}/{}/{}.{}.yaml", form ? "patches" : "by-hand",
                                         owner.space, stem, lower(owner.kind));
    files.push_back({path, form ? patch.for_kubectl(*form) : patch.for_reader()});
    if (form) script += commands_for(owner, path);
  }
  files.push_back({"apply.sh", script + "exit $status\n"});
  return files;
}

}  // namespace rateio::plan::advise
