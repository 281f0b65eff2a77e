#include "load/target.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/clock.h"
#include "base/text.h"
#include "load/openai_target.h"
#include "load/outcome.h"
#include "load/samples.h"

namespace rateio::load {
namespace {

constexpr std::string_view kService = "/inference.GRPCInferenceService/";
constexpr size_t kMostNamedModels = 5;

std::string model_path(const wire::ModelName& model) {
  return "/v2/models/" + net::percent_encode(model.name) +
         (model.version.empty() ? "" : "/versions/" + net::percent_encode(model.version));
}

// The error is kNotFound where the server answered, but not with the metadata.
Result<std::vector<TensorSpec>> fetch_inputs(const net::Peer& peer, const Stream& stream,
                                             const Interrupt& interrupt) {
  const net::Url& url = peer.url;
  net::ClientRequest request =
      url.grpc
          ? net::make_grpc_request(url, fmt::format("{}ModelMetadata", kService), stream.headers,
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
  const bool was_answered = reply && reply->kind != net::ClientReply::Kind::kBroken;
  return fail(was_answered ? Code::kNotFound : Code::kUnavailable,
              "cannot get model {} from {}: {}", quote(stream.model.name), net::to_string(url),
              cause);
}

Result<net::ClientRequest> encode(const net::Url& url, const Stream& stream,
                                  const wire::InferRequest& sample) {
  if (url.grpc) {
    return net::make_grpc_request(
        url, fmt::format("{}ModelInfer", kService), stream.headers,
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

// The inputs of a KServe model. None for a language model: one that the stream's keys say is one,
// or that has no inputs to tell of and is in the list of OpenAI's API.
Result<std::optional<std::vector<TensorSpec>>> identify(const net::Peer& peer, const Stream& stream,
                                                        const Interrupt& interrupt) {
  if (stream.api() != Api::kKserve) return std::nullopt;
  Result<std::vector<TensorSpec>> inputs = fetch_inputs(peer, stream, interrupt);
  const bool may_differ = inputs ? inputs->empty() : inputs.error().code == Code::kNotFound;
  if (!may_differ || stream.apis.size() == 1 || peer.url.grpc) return inputs;
  Caller caller(peer, interrupt);
  const std::vector<std::string> names = list_openai_models(stream, caller, peer.url);
  if (std::ranges::contains(names, stream.model.name)) return std::nullopt;
  for (size_t i = 0; !inputs && i < std::min(names.size(), kMostNamedModels); ++i) {
    inputs.error().message += (i == 0 ? "; /v1/models lists " : ", ") + quote(names[i]);
  }
  return inputs;
}

Result<> add_stream(Target& target, const Scenario& scenario, Stream& stream,
                    const Interrupt& interrupt) {
  const auto model = RATEIO_TRY(identify(target.peer, stream, interrupt));
  target.requests.emplace_back();
  target.recipes.emplace_back();
  if (model) {
    stream.apis = {Api::kKserve};
    target.requests.back() = RATEIO_TRY(make_requests(scenario, stream, *model));
    target.lone_latencies.push_back(RATEIO_TRY(probe(scenario, stream, target, interrupt)));
    return {};
  }
  std::erase(stream.apis, Api::kKserve);
  Caller caller(target.peer, interrupt);
  const OpenAiTarget found = RATEIO_TRY(prepare_openai(scenario, stream, caller));
  target.recipes.back() = found.recipe;
  target.lone_latencies.push_back(found.lone_latency);
  return {};
}

}  // namespace

Result<Target> prepare(Scenario& scenario, const Interrupt& interrupt) {
  Target target{.peer = RATEIO_TRY(net::find_peer(scenario.url, kPatience))};
  for (Stream& stream : scenario.streams) {
    const Result<> added = add_stream(target, scenario, stream, interrupt);
    if (interrupt) return fail(Code::kCancelled, "interrupted before anything was measured");
    if (!added) {
      const Code code = added.error().code;
      return fail(code == Code::kUnavailable || code == Code::kNotFound ? Code::kUnavailable
                                                                        : Code::kInvalid,
                  "stream {}: {}", quote(stream.name), added.error().message);
    }
  }
  return target;
}

void settle(const Scenario& scenario, const Target& target, const Interrupt& interrupt) {
  Caller caller(target.peer, interrupt);
  for (size_t i = 0; i < scenario.streams.size(); ++i) {
    if (scenario.streams[i].api() == Api::kKserve) {
      caller.call(target.requests[i].front(), scenario.timeout);
    } else {
      await_openai(scenario, scenario.streams[i], target.recipes[i], caller);
    }
  }
}

}  // namespace rateio::load
