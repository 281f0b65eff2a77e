#include "kube/status/snapshot.h"

#include <algorithm>

#include "base/text.h"
#include "kube/scheduler/queries.h"
#include "net/url.h"

namespace rateio::kube::status {
namespace {

constexpr size_t kMostEvents = 5;

Result<> find_scheduler(Client& client, Snapshot& snapshot) {
  std::optional<Json> config;
  RATEIO_TRY(client.list(
      {"/api/v1/configmaps", "app.kubernetes.io/name=rateio,app.kubernetes.io/component=scheduler"},
      [&](const Json& item) { config = item; }));
  if (!config) return fail(Code::kNotFound, "no ConfigMap has its labels");
  const Field map(*config);
  const Reply lease =
      client.call({.path = "/apis/coordination.k8s.io/v1/namespaces/" +
                           net::percent_encode(map["metadata"]["namespace"].text()) + "/leases/" +
                           std::string(kSchedulerName)});
  if (lease.succeeded() || lease.status == 404) {
    const Field spec = Field(lease.body)["spec"];
    const std::string_view holder = spec["holderIdentity"].text();
    snapshot.leader = holder.substr(0, holder.rfind('_'));
    snapshot.renewed = spec["renewTime"].timestamp().value_or(Duration());
  }
  snapshot.rules = RATEIO_TRY(parse_rules(map["data"]["rateio.yaml"].text(), "rateio.yaml"));
  return {};
}

Result<> read_subject(Client& client, const PodName& pod, Snapshot& snapshot) {
  const Reply reply = client.call({.path = pod.path()});
  if (!reply.succeeded()) {
    return fail(Code::kNotFound, "could not read pod {}: {}", quote(pod.text()), reply.message);
  }
  snapshot.subject = read_pod(reply.body);
  const Query query{"/api/v1/namespaces/" + net::percent_encode(pod.space) + "/events", "",
                    "involvedObject.uid=" + snapshot.subject->id.uid};
  const Result<> listed = client.list(query, [&](const Json& item) {
    const Field event(item);
    const Field time = event["lastTimestamp"] ? event["lastTimestamp"] : event["eventTime"];
    snapshot.events.emplace_back(time.timestamp().value_or(Duration()), event["reason"].string(),
                                 event["message"].string());
  });
  if (!listed) snapshot.warnings.push_back("could not read its events: " + listed.error().message);
  std::ranges::stable_sort(snapshot.events, {}, &PodEvent::time);
  if (snapshot.events.size() > kMostEvents) {
    snapshot.events.erase(snapshot.events.begin(), snapshot.events.end() - kMostEvents);
  }
  return {};
}

}  // namespace

Result<Snapshot> take_snapshot(Client& client, const std::optional<Rules>& rules,
                               const std::optional<PodName>& pod) {
  Snapshot snapshot{Time(std::chrono::system_clock::now().time_since_epoch())};
  RATEIO_TRY(client.list(nodes_query(),
                         [&](const Json& item) { snapshot.nodes.push_back(read_node(item)); }));
  const Result<> tenants = client.list(
      tenants_query(), [&](const Json& item) { snapshot.tenants.push_back(read_tenant(item)); });
  if (!tenants) {
    return fail(tenants.error().code, "{}; is Rateio's chart installed?", tenants.error().message);
  }
  if (pod) RATEIO_TRY(read_subject(client, *pod, snapshot));
  RATEIO_TRY(client.list(pods_query(),
                         [&](const Json& item) { snapshot.pods.push_back(read_pod(item)); }));
  if (const Result<> found = find_scheduler(client, snapshot); !found && !rules) {
    snapshot.warnings.push_back(
        "the reasons assume the default rules, since the scheduler's config could not be read (" +
        found.error().message + "); --config gives it");
  }
  if (rules) snapshot.rules = *rules;
  return snapshot;
}

}  // namespace rateio::kube::status
