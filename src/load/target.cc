#include "load/target.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "load/outcome.h"
#include "load/samples.h"
#include "net/client.h"

namespace rateio::load {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kService = "/inference.GRPCInferenceService/";
constexpr size_t kLargestMetadata = size_t{4} << 20;
// For what is not measured: connecting, the metadata, and a model's first run.
constexpr Duration kPatience = 10s;
constexpr int kMostProbes = 5;
constexpr Duration kProbingTime = 500ms;

// Makes one call at a time. Its requests must outlive it.
class Caller {
 public:
  Caller(const net::Peer& peer, const Interrupt& interrupt)
      : client_(peer, 1, 1), interrupt_(interrupt) {}

  // Nothing, if the time ran out.
  std::optional<net::ClientReply> call(const net::ClientRequest& request, Duration patience) {
    const Time deadline = now() + patience;
    client_.send(0, ++call_, request);
    std::vector<net::ClientReply> replies;
    while (now() < deadline && !interrupt_) {
      client_.poll(std::min(deadline, now() + kLongestSleep), replies);
      if (!replies.empty() && replies.back().call == call_) return std::move(replies.back());
    }
    client_.cancel(call_);
    return std::nullopt;
  }

 private:
  net::Client client_;
  const Interrupt& interrupt_;
  net::CallId call_ = 0;
};

std::string model_path(const wire::ModelName& model) {
  return "/v2/models/" + net::percent_encode(model.name) +
         (model.version.empty() ? "" : "/versions/" + net::percent_encode(model.version));
}

Result<std::vector<TensorSpec>> fetch_inputs(const net::Peer& peer, const Stream& stream,
                                             const Interrupt& interrupt) {
  const net::Url& url = peer.url;
  net::ClientRequest request =
      url.grpc
          ? net::make_grpc_request(url, std::string(kService) + "ModelMetadata", stream.headers,
                                   wire::encode_proto_metadata_request(stream.model))
          : net::make_http_request(url, model_path(stream.model), stream.headers, "");
  request.keep = kLargestMetadata;
  const auto reply = Caller(peer, interrupt).call(request, kPatience);
  std::string cause = "no answer within " + to_string(kPatience);
  if (reply && reply->succeeded()) {
    auto inputs =
        (url.grpc ? wire::decode_proto_metadata : wire::decode_json_metadata)(reply->text);
    if (inputs) return inputs;
    cause = describe({.text = inputs.error().message}, stream.headers);
  } else if (reply) {
    cause = describe(*reply, stream.headers);
    if (reply->kind == net::ClientReply::Kind::kBroken && !cause.contains(';')) {
      cause += fmt::format("; is this the server's {} port?", url.grpc ? "gRPC" : "HTTP");
    }
  }
  return fail(Code::kUnavailable, "cannot get model {} from {}: {}", quote(stream.model.name),
              net::to_string(url), cause);
}

Result<net::ClientRequest> encode(const net::Url& url, const Stream& stream,
                                  const wire::InferRequest& sample) {
  if (url.grpc) {
    return net::make_grpc_request(
        url, std::string(kService) + "ModelInfer", stream.headers,
        wire::encode_proto_request(stream.model, sample, stream.parameters));
  }
  const auto [body, json_size] =
      RATEIO_TRY(wire::encode_json_request(sample, stream.parameters, stream.binary));
  net::ClientHeaders headers = stream.headers;
  headers.emplace_back("content-type",
                       stream.binary ? "application/octet-stream" : "application/json");
  if (stream.binary) {
    headers.emplace_back("inference-header-content-length", std::to_string(json_size));
  }
  return net::make_http_request(url, model_path(stream.model) + "/infer", headers, body);
}

Result<std::vector<net::ClientRequest>> make_requests(const Scenario& scenario,
                                                      const Stream& stream,
                                                      const std::vector<TensorSpec>& model) {
  Random random = make_random(scenario.seed, stream.name, "values");
  const Inputs& inputs = stream.inputs;
  auto samples = inputs.file_text ? parse_samples(model, *inputs.file_text)
                                  : generate_samples(model, inputs, random);
  if (!samples) {
    return fail(Code::kInvalid, "{}{}{}", inputs.file, inputs.file_text ? ": " : "",
                samples.error().message);
  }
  std::vector<net::ClientRequest> requests;
  for (wire::InferRequest& sample : *samples) {
    requests.push_back(RATEIO_TRY(encode(scenario.url, stream, std::exchange(sample, {}))));
  }
  return requests;
}

// The median of a few requests sent one at a time. A server that is only busy is not an error.
Result<std::optional<Duration>> probe(const Scenario& scenario, const Stream& stream,
                                      const Target& target, const Interrupt& interrupt) {
  const std::vector<net::ClientRequest>& requests = target.requests.back();
  Random random = make_random(scenario.seed, stream.name, "probes");
  Caller caller(target.peer, interrupt);
  std::vector<Duration> latencies;
  const Time end = now() + kProbingTime;
  for (int i = 0; i < kMostProbes && now() < end; ++i) {
    const Time start = now();
    const auto reply = caller.call(requests[random() % requests.size()], scenario.timeout);
    if (reply && outcome_of(*reply) == kError) {
      return fail(Code::kUnavailable, "{} failed a trial request: {}", net::to_string(scenario.url),
                  describe(*reply, stream.headers));
    }
    if (!reply || !reply->succeeded()) break;
    latencies.push_back(reply->at - start);
  }
  if (latencies.empty()) return std::nullopt;
  std::ranges::sort(latencies);
  return latencies[(latencies.size() - 1) / 2];
}

Result<> add_stream(Target& target, const Scenario& scenario, const Stream& stream,
                    const Interrupt& interrupt) {
  const std::vector<TensorSpec> model = RATEIO_TRY(fetch_inputs(target.peer, stream, interrupt));
  target.requests.push_back(RATEIO_TRY(make_requests(scenario, stream, model)));
  target.lone_latencies.push_back(RATEIO_TRY(probe(scenario, stream, target, interrupt)));
  return {};
}

}  // namespace

Result<Target> prepare(const Scenario& scenario, const Interrupt& interrupt) {
  Target target{.peer = RATEIO_TRY(net::find_peer(scenario.url, kPatience))};
  for (const Stream& stream : scenario.streams) {
    const Result<> added = add_stream(target, scenario, stream, interrupt);
    if (interrupt) return fail(Code::kCancelled, "interrupted before anything was measured");
    if (!added) {
      return fail(added.error().code == Code::kUnavailable ? Code::kUnavailable : Code::kInvalid,
                  "stream {}: {}", quote(stream.name), added.error().message);
    }
  }
  return target;
}

void settle(const Scenario& scenario, const Target& target, const Interrupt& interrupt) {
  Caller caller(target.peer, interrupt);
  for (const std::vector<net::ClientRequest>& requests : target.requests) {
    caller.call(requests.front(), scenario.timeout);
  }
}

}  // namespace rateio::load
