#include "kube/plugin/service.h"

#include "base/log.h"
#include "base/text.h"
#include "kube/plugin/cdi.h"
#include "kube/plugin/kubelet.pb.h"
#include "net/grpc_reader.h"
#include "net/url.h"

namespace rateio::kube {
namespace {

// So that containers which wait for a broken MPS daemon do not hold up the others.
constexpr size_t kStartsAtOnce = 16;
constexpr size_t kMostWaitingStarts = 512;
// Clients refuse trailers much beyond 8 KiB, and a byte may take three.
constexpr size_t kLongestReason = 2000;

using Piece = net::HttpResponse::Part;

net::HttpResponse grpc_ending(int status) {
  return {.headers = {{"content-type", "application/grpc"}},
          .trailers = {{"grpc-status", std::to_string(status)}}};
}

net::HttpResponse grpc_answer(const std::string& message, Piece piece = Piece::kWhole) {
  net::HttpResponse response = grpc_ending(0);
  response.body = {Buffer::adopt(net::grpc_prefix(message.size()) + message)};
  response.part = piece;
  return response;
}

net::HttpResponse grpc_refusal(const Error& error) {
  // INVALID_ARGUMENT, UNIMPLEMENTED and UNAVAILABLE.
  int status = 14;
  if (error.code == Code::kInvalid) status = 3;
  if (error.code == Code::kUnsupported) status = 12;
  net::HttpResponse response = grpc_ending(status);
  response.trailers.push_back(
      {"grpc-message", net::percent_encode(printable(error.message.substr(0, kLongestReason)))});
  return response;
}

net::HttpResponse offer_of(uint32_t slots) {
  kubelet::Offer offer;
  for (Slot slot = 0; slot < slots; ++slot) {
    kubelet::Offer::Device* device = offer.add_devices();
    device->set_id(slot_name(slot));
    // It is the inventory that says which cards are not.
    device->set_health("Healthy");
  }
  return grpc_answer(offer.SerializeAsString(), Piece::kNotLast);
}

template <typename Message>
Result<Message> parse_call(std::string_view bytes) {
  Message message;
  if (!message.ParseFromString(bytes)) return fail(Code::kInvalid, "the call is malformed");
  return message;
}

Result<Slots> slots_of(const kubelet::DeviceIds& devices) {
  return parse_slots(std::vector<std::string>(devices.ids().begin(), devices.ids().end()));
}

Error stopping() { return {Code::kUnavailable, "Rateio's agent is stopping"}; }

}  // namespace

PluginService::PluginService(net::Listener listener, const PluginOptions& options,
                             const DevicePlugin::Prepare& prepare, SlotFiles& files, uint32_t slots)
    : options_(options),
      prepare_(prepare),
      files_(files),
      slots_(slots),
      server_(std::move(listener), *this, {.max_connections = 64, .grpc = true}) {
  starters_.reserve(kStartsAtOnce);
  for (size_t i = 0; i < kStartsAtOnce; ++i) {
    starters_.emplace_back([this](const std::stop_token& stop) { run_starts(stop); });
  }
}

PluginService::~PluginService() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    for (const Exchange& watcher : std::exchange(watchers_, {})) {
      watcher->respond_later([] {
        net::HttpResponse end = grpc_ending(0);
        end.part = Piece::kLast;
        return end;
      });
    }
    for (const Start& start : std::exchange(starts_, {})) {
      start.exchange->respond_later([] { return grpc_refusal(stopping()); });
    }
  }
  starters_.clear();
  server_.drain();
  server_.wait();
}

void PluginService::set_slots(uint32_t slots) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(slots_, slots) == slots) return;
  for (const Exchange& watcher : watchers_) {
    watcher->respond_later([slots] { return offer_of(slots); });
  }
}

bool PluginService::is_watched() {
  const std::scoped_lock lock(mutex_);
  return !watchers_.empty();
}

void PluginService::handle(net::HttpRequest request, const Exchange& exchange) {
  const auto is = [&](std::string_view method) {
    return request.target == std::string("/v1beta1.DevicePlugin/").append(method);
  };
  const auto answer = [&](const std::string& message) { exchange->respond(grpc_answer(message)); };
  Result<> taken;
  if (is("GetDevicePluginOptions")) {
    kubelet::Wishes wishes;
    wishes.set_pre_start(true);
    answer(wishes.SerializeAsString());
  } else if (is("ListAndWatch")) {
    taken = watch(exchange);
  } else if (is("Allocate")) {
    taken = allocate(request.body.view()).transform(answer);
  } else if (is("PreStartContainer")) {
    taken = queue_start(request.body.view(), exchange);
  } else {
    taken = fail(Code::kUnsupported, "there is no method {}", quote(request.target));
  }
  if (!taken) exchange->respond(grpc_refusal(taken.error()));
}

net::HttpResponse PluginService::explain(const net::HttpProblem& problem) {
  return grpc_refusal({Code::kInvalid, problem.message});
}

Result<> PluginService::watch(const Exchange& exchange) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return std::unexpected(stopping());
  watchers_.push_back(exchange);
  exchange->on_disconnect([this, gone = exchange.get()] {
    const std::scoped_lock again(mutex_);
    std::erase_if(watchers_, [&](const Exchange& watcher) { return watcher.get() == gone; });
  });
  exchange->respond_later([slots = slots_] { return offer_of(slots); });
  return {};
}

Result<std::string> PluginService::allocate(std::string_view message) {
  const auto allocation = RATEIO_TRY(parse_call<kubelet::Allocation>(message));
  kubelet::Edits edits;
  for (const kubelet::DeviceIds& devices : allocation.containers()) {
    const Slot slot = *RATEIO_TRY(slots_of(devices)).begin();
    // Now, since the runtime is slow to notice that the last holder's spec has changed. A refusal
    // here would end the pod, whereas PreStartContainer is tried again.
    if (const Result<> barred = files_.bar(slot); !barred) {
      log::warning("{}", barred.error().message);
    }
    kubelet::Edits::Container* container = edits.add_containers();
    kubelet::Edits::Variable* pipes = container->add_variables();
    pipes->set_name("CUDA_MPS_PIPE_DIRECTORY");
    pipes->set_value(kPipesInContainer);
    for (const SlotMount& wanted : files_.mounts(slot)) {
      kubelet::Edits::Mount* mount = container->add_mounts();
      mount->set_inside(wanted.inside);
      mount->set_outside(wanted.outside.native());
      mount->set_read_only(wanted.is_read_only);
    }
    if (!options_.cdi.empty()) container->add_cdi_devices()->set_name(cdi_device(slot));
  }
  return edits.SerializeAsString();
}

Result<> PluginService::queue_start(std::string_view message, const Exchange& exchange) {
  Slots slots = RATEIO_TRY(parse_call<kubelet::DeviceIds>(message).and_then(slots_of));
  const SlotFiles::Ticket ticket = files_.take_ticket(*slots.begin());
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return std::unexpected(stopping());
  if (starts_.size() >= kMostWaitingStarts) {
    return fail(Code::kOverloaded, "{} containers already wait for their cards", starts_.size());
  }
  starts_.push_back({std::move(slots), ticket, exchange});
  // The kubelet gives up after 30 s.
  exchange->on_disconnect([this, gone = exchange.get()] {
    const std::scoped_lock again(mutex_);
    std::erase_if(starts_, [&](const Start& start) { return start.exchange.get() == gone; });
  });
  has_starts_.notify_one();
  return {};
}

void PluginService::run_starts(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    if (!has_starts_.wait(lock, stop, [this] { return !starts_.empty(); })) return;
    const Start next = std::move(starts_.front());
    starts_.pop_front();
    lock.unlock();
    Result<> started = start(next.slots, next.ticket);
    if (!started) log::warning("a container cannot start: {}", started.error().message);
    next.exchange->respond_later([started = std::move(started)] {
      return started ? grpc_answer({}) : grpc_refusal(started.error());
    });
  }
}

Result<> PluginService::start(const Slots& slots, SlotFiles::Ticket ticket) {
  // Asked anew each time: a slot's last holder says nothing of its next.
  const Holder holder = RATEIO_TRY(find_holder(RATEIO_TRY(list_holdings(options_.kubelet)), slots));
  const Delivery delivery = RATEIO_TRY(prepare_(holder));
  std::string spec;
  if (!options_.cdi.empty()) {
    spec = cdi_spec(ticket.slot, delivery, RATEIO_TRY(find_driver_edits(options_)));
  }
  return files_.fill(ticket, delivery, spec);
}

}  // namespace rateio::kube
