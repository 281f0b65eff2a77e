#pragma once

#include <string_view>

namespace rateio::cli {

// Tells systemd how the server stands, by the protocol of sd_notify(3). It does nothing unless
// $NOTIFY_SOCKET is set. Safe from any thread. A failure is logged, within 5 s.
void notify_supervisor(std::string_view lines);

}  // namespace rateio::cli
