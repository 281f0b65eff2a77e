// Unix sockets from the client's side. Listener::open_local() is the server's.
#pragma once

#include "net/client_socket.h"

namespace rateio::net {

// A gRPC server at this path, whether or not one listens there yet.
Result<Peer> local_peer(const std::string& path);

// False for the file that a server has left behind.
bool is_listening(const std::string& path);

}  // namespace rateio::net
