// The worker's side: confines itself, and passes orders to a LocalWorker and its reports back.
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <map>

#include "base/log.h"
#include "device/cuda/context.h"
#include "engine/local_worker.h"
#include "engine/sandbox/channel.h"
#include "engine/sandbox/confinement.h"
#include "engine/sandbox/sandbox.h"

namespace rateio::engine {
namespace sandbox {
namespace {

void close_inherited_descriptors() {
  std::vector<int> numbers;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    numbers.push_back(std::stoi(entry.path().filename()));
  }
  for (const int number : numbers) {
    if (number > kOutputsDescriptor) close(number);
  }
}

Result<> bind_to_server() {
  ucred server{};
  socklen_t size = sizeof(server);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A server that died before that call is no longer the parent.
  if (getsockopt(kSocketDescriptor, SOL_SOCKET, SO_PEERCRED, &server, &size) != 0 ||
      server.pid != getppid()) {
    return fail(Code::kInvalid, "\"rateio worker\" is only for the server to run");
  }
  // A service manager sends these to every process, and the server still has requests to finish.
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGPIPE}) std::signal(signal, SIG_IGN);
  prctl(PR_SET_NAME, "rateio-worker");
  close_inherited_descriptors();
  if (chdir("/") != 0) return fail(Code::kUnavailable, "cannot leave the server's folder");
  return {};
}

class Relay {
 public:
  Result<> serve() {
    ToWorker message;
    RATEIO_TRY(decode(RATEIO_TRY(wait_for_frame()).head, {}, message));
    if (const auto* launch = std::get_if<Launch>(&message)) return std::unexpected(become(*launch));
    terms_ = std::get<Terms>(std::move(message));
    const Confinement confinement = RATEIO_TRY(confine(terms_, [&](int listener) {
      return channel_.send_with(encode(FromWorker(Ping())), listener);
    }));
    // Never destroyed: the process ends without waiting for a run.
    worker_ = new LocalWorker(terms_.devices, terms_.cache, [this](Report report) {
      const auto* run = std::get_if<RunReport>(&report);
      const bool went_well = run != nullptr && run->outputs;
      pass_on(std::move(report));
      if (terms_.cards && !went_well) end_after_a_fatal_error();
    });
    RATEIO_TRY(channel_.send(encode(FromWorker(confinement))));
    while (true) RATEIO_TRY(handle(RATEIO_TRY(wait_for_frame())));
  }

 private:
  Result<Channel::Frame> wait_for_frame() {
    while (true) {
      if (const auto frame = RATEIO_TRY(channel_.next())) return *frame;
      // A thread that blocks in recvmsg() is also woken whenever the server reads.
      pollfd readable{channel_.socket(), POLLIN};
      poll(&readable, 1, -1);
      if (!channel_.receive()) return fail(Code::kCancelled, "the server has gone");
    }
  }

  Result<> handle(const Channel::Frame& frame) {
    ToWorker message;
    RATEIO_TRY(decode(frame.head, RATEIO_TRY(inputs_of(frame)), message));
    auto* order = std::get_if<Order>(&message);
    if (order == nullptr) return channel_.send(encode(FromWorker(Ping())));
    if (const auto* run = std::get_if<RunOrder>(order)) {
      const std::scoped_lock lock(mutex_);
      offsets_[run->run] = frame.offset;
    }
    worker_->send(std::move(*order));
    return {};
  }

  // In place: the server leaves a seat's region alone until its run is reported.
  Result<Buffer> inputs_of(const Channel::Frame& frame) {
    if (frame.size == 0) return Buffer::allocate(0);
    void*& region = regions_[frame.offset];
    if (region == nullptr) {
      region = mmap(nullptr, terms_.region_size.count, PROT_READ, MAP_SHARED, kInputsDescriptor,
                    static_cast<off_t>(frame.offset));
    }
    if (region == MAP_FAILED) {
      return fail(Code::kInternal, "cannot map shared memory: {}", std::strerror(errno));
    }
    return Buffer(nullptr, static_cast<char*>(region), frame.size);
  }

  // The server then starts a worker that can use the card again.
  void end_after_a_fatal_error() const {
    for (const device::Device& device : terms_.devices) {
      if (!device.cuda_index) continue;
      if (const auto error = device::OnCard::fatal_error(*device.cuda_index)) {
        log::error("device {} cannot be used: {}", device.name, *error);
        _exit(1);
      }
    }
  }

  void pass_on(Report report) {
    const auto* run = std::get_if<RunReport>(&report);
    uint64_t offset = 0;
    if (run != nullptr) {
      const std::scoped_lock lock(mutex_);
      offset = offsets_.extract(run->run).mapped();
    }
    FromWorker message(std::move(report));
    const Encoded encoded = encode(message);
    Result<> sent;
    if (encoded.size > terms_.region_size.count) {
      sent =
          fail(Code::kTooLarge,
               "the outputs take {}, and a sandbox's limit for one run is {} (limits.queued_size)",
               to_string(Bytes{encoded.size}), to_string(terms_.region_size));
    } else {
      sent = channel_.send(encoded, offset);
    }
    if (sent) return;
    auto& unsent = std::get<Report>(message);
    if (auto* ran = std::get_if<RunReport>(&unsent)) {
      ran->outputs = std::unexpected(sent.error());
      ran->opened = {};
      ran->progress.clear();
    }
    if (auto* load = std::get_if<LoadReport>(&unsent)) load->served = std::unexpected(sent.error());
    std::ignore = channel_.send(encode(message), offset);
  }

  Channel channel_{Descriptor(kSocketDescriptor), Descriptor(kOutputsDescriptor)};
  Terms terms_;
  Worker* worker_ = nullptr;
  std::map<uint64_t, void*> regions_;  // By offset.
  std::mutex mutex_;
  std::map<RunId, uint64_t> offsets_;  // Guarded by the lock.
};

}  // namespace
}  // namespace sandbox

Error run_worker_process() {
  if (const Result<> bound = sandbox::bind_to_server(); !bound) return bound.error();
  sandbox::Relay relay;
  const Error error = relay.serve().error();
  if (error.code != Code::kCancelled) log::error("{}", error.message);
  _exit(1);
}

}  // namespace rateio::engine
