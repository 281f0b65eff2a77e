// Keeps the plugin registered. A kubelet that has restarted fails a pod if it finds no plugin for a
// container that is not running, so this is woken by the socket's folder rather than by a timer.
#include "kube/plugin/plugin.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "kube/objects/names.h"
#include "kube/plugin/kubelet.h"
#include "kube/plugin/service.h"
#include "net/local_socket.h"

namespace rateio::kube {
namespace {

constexpr std::chrono::milliseconds kShortestPause{5};
constexpr std::chrono::milliseconds kLongestPause{1000};
// From a registration until the kubelet must be watching.
constexpr std::chrono::seconds kTimeToWatch{3};
constexpr std::chrono::seconds kSweepPeriod{60};

// A new file may get the inode of the one that it replaces.
using FileIdentity = std::optional<std::tuple<ino_t, time_t, int64_t>>;

FileIdentity identify(const std::filesystem::path& file) {
  struct stat facts{};
  if (stat(file.c_str(), &facts) != 0) return std::nullopt;
  return std::tuple(facts.st_ino, facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
}

}  // namespace

class DevicePlugin::State {
 public:
  State(PluginOptions options, uint32_t slots, Prepare prepare, std::unique_ptr<SlotFiles> files)
      : options_(std::move(options)),
        prepare_(std::move(prepare)),
        files_(std::move(files)),
        slots_(slots) {}

  ~State() {
    keeper_.request_stop();
    eventfd_write(wake_.number(), 1);
    if (keeper_.joinable()) keeper_.join();
    if (has_socket()) unlink(plugin_socket(options_.kubelet).c_str());
  }

  Result<> start() {
    // A kubelet that has never run has yet to make the folder.
    std::error_code ignored;
    if (std::filesystem::exists(plugin_folder(options_.kubelet), ignored)) RATEIO_TRY(listen());
    keeper_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
    return {};
  }

  void set_slots(uint32_t slots) {
    const std::scoped_lock lock(mutex_);
    slots_ = slots;
    if (service_) service_->set_slots(slots);
  }

 private:
  bool has_socket() const {
    return socket_ && socket_ == identify(plugin_socket(options_.kubelet));
  }

  Result<> listen() {
    const std::filesystem::path path = plugin_socket(options_.kubelet);
    net::Listener listener = RATEIO_TRY(net::Listener::open_local(path));
    socket_ = identify(path);
    registered_with_.reset();
    const std::scoped_lock lock(mutex_);
    if (service_) retired_.push_back(std::move(service_));
    service_ =
        std::make_unique<PluginService>(std::move(listener), options_, prepare_, *files_, slots_);
    return {};
  }

  Result<> stay_registered() {
    if (!has_socket()) RATEIO_TRY(listen());
    const FileIdentity kubelet = identify(registration_socket(options_.kubelet));
    if (registered_with_ && registered_with_ == kubelet &&
        (service_->is_watched() || now() < registered_at_ + kTimeToWatch)) {
      return {};
    }
    RATEIO_TRY(register_plugin(options_.kubelet));
    registered_with_ = kubelet;
    registered_at_ = now();
    log::info("registered {} with the kubelet", kCardsLimit);
    return {};
  }

  void keep(const std::stop_token& stop) {
    std::string reported;
    std::chrono::milliseconds pause = kShortestPause;
    Time next_sweep = now() + kSweepPeriod;
    while (!stop.stop_requested()) {
      // Again each time, in case the folder is new. If it fails, the pause still ends.
      inotify_add_watch(changes_.number(), plugin_folder(options_.kubelet).c_str(),
                        IN_CREATE | IN_DELETE);
      const Result<> registered = stay_registered();
      if (registered) {
        reported.clear();
      } else if (pause == kLongestPause && reported != registered.error().message) {
        reported = registered.error().message;
        log::warning("cannot register with the kubelet, and will go on trying: {}", reported);
      }
      // A service takes a second to close, for which a starting kubelet must not wait.
      if (pause == kLongestPause || retired_.size() > 4) retired_.clear();
      if (registered && now() >= next_sweep) {
        if (const auto held = list_holdings(options_.kubelet)) files_->sweep(held_slots(*held));
        next_sweep = now() + kSweepPeriod;
      }
      // The kubelet's socket appears a moment before it takes calls.
      pause = await_change(pause) ? kShortestPause : std::min(2 * pause, kLongestPause);
    }
  }

  // Whether a socket has come or gone.
  bool await_change(std::chrono::milliseconds pause) const {
    auto waits =
        std::to_array<pollfd>({{changes_.number(), POLLIN, 0}, {wake_.number(), POLLIN, 0}});
    poll(waits.data(), waits.size(), static_cast<int>(pause.count()));
    std::array<char, 4096> events{};
    const ssize_t size = read(changes_.number(), events.data(), events.size());
    return size > 0 && std::string_view(events.data(), size).contains(".sock");
  }

  const PluginOptions options_;
  const Prepare prepare_;
  const std::unique_ptr<SlotFiles> files_;
  const net::Descriptor changes_{inotify_init1(IN_NONBLOCK | IN_CLOEXEC)};
  const net::Descriptor wake_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};

  std::mutex mutex_;
  uint32_t slots_;
  // Only the keeper replaces it, and so reads it without the lock.
  std::unique_ptr<PluginService> service_;

  // The keeper's.
  std::vector<std::unique_ptr<PluginService>> retired_;
  FileIdentity socket_;
  FileIdentity registered_with_;
  Time registered_at_;
  std::jthread keeper_;
};

Result<std::unique_ptr<DevicePlugin>> DevicePlugin::start(PluginOptions options, uint32_t slots,
                                                          Prepare prepare) {
  // Before the slots are touched, which would be that agent's.
  if (const auto socket = plugin_socket(options.kubelet); net::is_listening(socket)) {
    return fail(Code::kUnavailable, "another agent of Rateio listens on {}", socket.native());
  }
  std::unique_ptr<SlotFiles> files = RATEIO_TRY(SlotFiles::open(options));
  auto state =
      std::make_unique<State>(std::move(options), slots, std::move(prepare), std::move(files));
  RATEIO_TRY(state->start());
  return std::unique_ptr<DevicePlugin>(new DevicePlugin(std::move(state)));
}

DevicePlugin::DevicePlugin(std::unique_ptr<State> state) : state_(std::move(state)) {}

DevicePlugin::~DevicePlugin() = default;

void DevicePlugin::set_slots(uint32_t slots) { state_->set_slots(slots); }

}  // namespace rateio::kube
