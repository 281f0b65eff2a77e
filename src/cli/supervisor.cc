#include "cli/supervisor.h"

#include <sys/socket.h>
#include <sys/un.h>

#include <cstring>

#include "base/log.h"
#include "base/text.h"
#include "net/client_socket.h"

namespace rateio::cli {
namespace {

// systemd's queue may be full for a moment, and it waits for ever for a READY that was dropped.
constexpr timeval kSupervisorPatience{.tv_sec = 5};

Result<> send_datagram(std::string_view name, std::string_view text) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (!(name.starts_with('/') || name.starts_with('@')) ||
      name.size() >= sizeof(address.sun_path)) {
    return fail(Code::kInvalid, "it must start with / or @, and have at most {} bytes",
                sizeof(address.sun_path) - 1);
  }
  name.copy(address.sun_path, name.size());
  // An abstract name starts with a zero, and ends where the address does.
  if (name.starts_with('@')) address.sun_path[0] = '\0';
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  const net::Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (sender.number() < 0 ||
      setsockopt(sender.number(), SOL_SOCKET, SO_SNDTIMEO, &kSupervisorPatience,
                 sizeof(kSupervisorPatience)) != 0 ||
      sendto(sender.number(), text.data(), text.size(), MSG_NOSIGNAL,
             reinterpret_cast<const sockaddr*>(&address), size) < 0) {
    return fail(Code::kUnavailable, "{}", std::strerror(errno));
  }
  return {};
}

}  // namespace

void notify_supervisor(std::string_view lines) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr || *name == '\0') return;
  if (const Result<> sent = send_datagram(name, lines); !sent) {
    log::warning("cannot notify systemd at NOTIFY_SOCKET, {}: {}", quote(name),
                 sent.error().message);
  }
}

}  // namespace rateio::cli
