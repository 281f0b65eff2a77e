// What comes from the Kubernetes API, and the files that Rateio reads on a node.
#include "engine/fraction.h"
#include "kube/agent/origin.h"
#include "kube/agent/pod.h"
#include "kube/agent/stance.h"
#include "kube/client/access.h"
#include "kube/client/credentials.h"
#include "kube/objects/names.h"
#include "kube/plugin/cdi.h"
#include "kube/status/report.h"
#include "kube/webhook/pod_edit.h"
#include "kube/webhook/review.h"
#include "target.h"

namespace rateio::fuzz {
namespace {

kube::NodeObject node_with(const std::string& name, const kube::CardReport& card) {
  kube::NodeObject node{name, {{std::string(kube::kShareLabel), "true"}}, {}, 64'000, 262'144,
                        true};
  node.inventory.emplace();
  for (const char* suffix : {"-0", "-1"})
    node.inventory->cards.emplace_back(card).uuid = name + suffix;
  return node;
}

std::vector<kube::NodeObject> two_nodes() {
  return {node_with("plain", {.model = "L4", .mib = 24'576}),
          node_with("mig", {.model = "A100-40GB",
                            .mib = 40'192,
                            .profiles = {{"1g.5gb", 1, 1, 0x7f, 4864},
                                         {"3g.20gb", 3, 4, 0x11, 19'968},
                                         {"7g.40gb", 7, 8, 0x01, 40'192}}})};
}

bool has_namesakes(wire::Json pod) {
  std::set<std::string_view> names;
  return std::ranges::any_of(kube::containers_of(pod), [&](const wire::Json* container) {
    return !names.insert(kube::Field(*container)["name"].text()).second;
  });
}

Result<> admission_review(std::string_view input) {
  static const kube::Rules rules;
  static const kube::PodDefaults defaults{"nvidia"};
  static kube::Vetting vetting(two_nodes(), {}, rules);
  const kube::Terms terms{vetting, rules, defaults};
  const wire::Json review = RATEIO_TRY(wire::parse_json(input));
  if (!kube::is_review(review)) return fail(Code::kInvalid, "it is no review");
  sure(wire::parse_json(to_string(kube::answer_review(review, terms).body)));

  // The API server may ask again, and the scheduler must be able to read what is stored.
  const kube::Verdict first =
      kube::admit_pod(*kube::Field(review)["request"]["object"].json(), "team", terms);
  if (!first.refusal.empty()) return fail(Code::kInvalid, "the pod {}", first.refusal);
  if (has_namesakes(first.pod)) return fail(Code::kInvalid, "the API server refuses it next");
  RATEIO_CHECK(kube::admit_pod(first.pod, "team", terms).pod == first.pod);
  RATEIO_CHECK(kube::read_pod(first.pod).malformed.empty());
  return {};
}

// An annotation that holds JSON may be written without its quotes, which is easier to mutate.
void quote_annotations(wire::Json& object) {
  auto* annotations =
      kube::member(kube::member(object, "metadata"), "annotations").as<wire::Json::Object>();
  if (annotations == nullptr) return;
  for (wire::Json& value : *annotations | std::views::values) {
    if (value.as<std::string>() == nullptr) value = {to_string(value)};
  }
}

// A list of Nodes, Tenants and Pods, as the scheduler, the agent and `rateio status` see them.
Result<> cluster_objects(std::string_view input) {
  wire::Json list = RATEIO_TRY(wire::parse_json(input));
  if (list.as<wire::Json::Array>() == nullptr) return fail(Code::kInvalid, "it is no list");
  kube::status::Snapshot snapshot{.now = Time(std::chrono::years(57)), .nodes = two_nodes()};
  kube::agent::Pods local;
  for (wire::Json& item : *list.as<wire::Json::Array>()) {
    quote_annotations(item);
    const std::string_view kind = kube::Field(item)["kind"].text();
    if (kind == "Node") {
      snapshot.nodes.push_back(kube::read_node(item));
      kube::agent::take_stance(kube::agent::read_own_node(item), {}, {});
    } else if (kind == "Tenant") {
      snapshot.tenants.push_back(kube::read_tenant(item));
    } else {
      snapshot.pods.push_back(kube::read_pod(item));
      local.push_back(kube::agent::read_local_pod(item));
    }
  }
  kube::agent::tenancies_of(local);
  const kube::status::Overview overview = make_overview(std::move(snapshot));
  to_text(overview, true);
  sure(wire::parse_json(to_json(overview)));
  return {};
}

// An inventory, a list of MIG instances, a pod's cards, or a quantity or a time in quotes.
Result<> kube_values(std::string_view input) {
  if (const auto inventory = kube::decode_inventory(input); passes(inventory)) {
    RATEIO_CHECK(sure(kube::decode_inventory(encode(*inventory))) == *inventory);
  }
  if (const auto instances = kube::decode_instances(input); passes(instances)) {
    RATEIO_CHECK(sure(kube::decode_instances(kube::encode(*instances))) == *instances);
  }
  if (const auto cards = kube::decode_assignment(input); passes(cards)) {
    RATEIO_CHECK(sure(kube::decode_assignment(encode(*cards))) == *cards);
    annotations_of(*cards);
  }
  const wire::Json json = RATEIO_TRY(wire::parse_json(input));
  for (const kube::Field item : kube::Field(json).items()) {
    if (const auto millis = kube::read_millis(item); passes(millis)) RATEIO_CHECK(*millis >= 0);
    if (const auto time = item.timestamp()) kube::to_timestamp(*time, true);
  }
  return {};
}

Result<> kubeconfig(std::string_view input) {
  const kube::Access access =
      RATEIO_TRY(kube::read_kubeconfig(std::array{write("kubeconfig", input)}, {}));
  for (const std::string& header : access.headers) {
    RATEIO_CHECK(header.find_first_of("\r\n") == std::string::npos);
  }
  if (access.user.plugin) sure(wire::parse_json(to_string(access.user.plugin->cluster)));
  return {};
}

Result<> plugin_output(std::string_view input) {
  RATEIO_TRY(kube::read_plugin_output(input, "client.authentication.k8s.io/v1"));
  return {};
}

// The variables that tell a container its part of a card.
Result<> card_limits(std::string_view input) {
  const auto [mib, mps] = parts<2>(input);
  const device::Card card{.uuid = "5fd4", .memory = mebibytes(40'960)};
  const Bytes memory =
      RATEIO_TRY(engine::memory_within({std::string(mib), std::string(mps)}, card));
  RATEIO_CHECK(memory > Bytes{} && memory <= card.memory);
  return {};
}

Result<> scheduler_rules(std::string_view input) {
  const kube::Vetting vetting(two_nodes(), {}, RATEIO_TRY(kube::parse_rules(input, "rules.yaml")));
  return {};
}

// The toolkit's CDI spec, and a process's cgroups.
Result<> node_files(std::string_view input) {
  const auto [spec, cgroups] = parts<2>(input);
  kube::agent::read_origin(cgroups);
  kube::parse_slot(cgroups);
  const auto driver = RATEIO_TRY(kube::read_toolkit_spec(spec, "nvidia.yaml"));
  if (!driver) return fail(Code::kInvalid, "it is another's");
  sure(wire::parse_json(kube::cdi_spec(1, {.uuids = {"GPU-1"}}, *driver)));
  return {};
}

}  // namespace

std::vector<Target> kube_targets() {
  return {{"admission_review", admission_review}, {"cluster_objects", cluster_objects},
          {"kube_values", kube_values},           {"kubeconfig", kubeconfig},
          {"scheduler_rules", scheduler_rules},   {"node_files", node_files},
          {"plugin_output", plugin_output},       {"card_limits", card_limits}};
}

}  // namespace rateio::fuzz
