#include "kube/plugin/kubelet.h"

#include <algorithm>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "kube/objects/names.h"
#include "kube/plugin/kubelet.pb.h"
#include "net/client.h"
#include "net/local_socket.h"

namespace rateio::kube {
namespace {

constexpr std::chrono::seconds kKubeletPatience{5};
constexpr Bytes kLargestAnswer = mebibytes(16);
// The pod-resources API takes 10 calls at once and 100 a second, from all its clients together.
constexpr int kRateLimited = 8;

Result<std::string> call_kubelet(const std::filesystem::path& socket, std::string_view method,
                                 std::string_view message) {
  net::Peer peer = RATEIO_TRY(net::local_peer(socket));
  net::ClientRequest request = net::make_grpc_request(peer.url, method, {}, message);
  request.keep = kLargestAnswer.count + 1;
  net::Client client(std::move(peer), 1, 1);
  const Time deadline = now() + kKubeletPatience;
  for (Duration pause = std::chrono::milliseconds(10);; pause += pause / 2) {
    client.send(0, 0, request);
    std::vector<net::ClientReply> replies;
    while (replies.empty() && now() < deadline) client.poll(deadline, replies);
    if (replies.empty()) {
      return fail(Code::kTimeout, "the kubelet did not answer on {} within {} s", socket.native(),
                  kKubeletPatience.count());
    }
    net::ClientReply& reply = replies.front();
    if (reply.text.size() > kLargestAnswer.count) {
      return fail(Code::kTooLarge, "the kubelet's answer on {} is over {}", socket.native(),
                  to_string(kLargestAnswer));
    }
    if (reply.succeeded()) return std::move(reply.text);
    if (reply.status != kRateLimited || now() + 2 * pause >= deadline) {
      return fail(Code::kUnavailable, "the call to the kubelet on {} failed: {}", socket.native(),
                  printable(reply.text));
    }
    std::this_thread::sleep_for(pause);
  }
}

template <typename Answer>
Result<Answer> ask_pod_resources(const std::filesystem::path& root, std::string_view method) {
  const std::filesystem::path socket = root / "pod-resources/kubelet.sock";
  const std::string path = std::string("/v1.PodResourcesLister/").append(method);
  Answer answer;
  if (!answer.ParseFromString(RATEIO_TRY(call_kubelet(socket, path, {})))) {
    return fail(Code::kInternal, "the kubelet's answer on {} is malformed", socket.native());
  }
  return answer;
}

// One holding for each resource, though the kubelet may list each device apart.
void gather(const Holder& holder, const auto& groups, std::vector<Holding>& holdings) {
  const auto first = std::ssize(holdings);
  for (const kubelet::Devices& group : groups) {
    auto found = std::ranges::find(holdings.begin() + first, holdings.end(), group.resource(),
                                   &Holding::resource);
    if (found == holdings.end()) found = holdings.insert(found, {holder, group.resource()});
    found->devices.insert(found->devices.end(), group.ids().begin(), group.ids().end());
  }
}

}  // namespace

std::filesystem::path plugin_folder(const std::filesystem::path& kubelet) {
  return kubelet / "device-plugins";
}

std::filesystem::path registration_socket(const std::filesystem::path& kubelet) {
  return plugin_folder(kubelet) / "kubelet.sock";
}

std::filesystem::path plugin_socket(const std::filesystem::path& kubelet) {
  return plugin_folder(kubelet) / "rateio.sock";
}

Result<> register_plugin(const std::filesystem::path& kubelet) {
  kubelet::Registration request;
  request.set_version("v1beta1");
  request.set_socket(plugin_socket(kubelet).filename().native());
  request.set_resource(kCardsLimit);
  request.mutable_wishes()->set_pre_start(true);
  RATEIO_TRY(call_kubelet(registration_socket(kubelet), "/v1beta1.Registration/Register",
                          request.SerializeAsString()));
  return {};
}

Result<std::vector<Holding>> list_holdings(const std::filesystem::path& kubelet) {
  const auto answer = RATEIO_TRY(ask_pod_resources<kubelet::Pods>(kubelet, "List"));
  std::vector<Holding> holdings;
  for (const auto& pod : answer.pods()) {
    for (const auto& container : pod.containers()) {
      gather({pod.space(), pod.name(), container.name()}, container.devices(), holdings);
    }
  }
  return holdings;
}

Result<std::vector<Holding>> list_allocatable(const std::filesystem::path& kubelet) {
  const auto answer =
      RATEIO_TRY(ask_pod_resources<kubelet::Allocatable>(kubelet, "GetAllocatableResources"));
  std::vector<Holding> offers;
  gather({}, answer.devices(), offers);
  return offers;
}

}  // namespace rateio::kube
