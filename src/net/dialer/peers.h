// What it takes to reach a server that may be down, and may have many addresses.
#pragma once

#include <vector>

#include "net/client_socket.h"

namespace rateio::net {

// For the URL's protocol. It checks certificates.
std::shared_ptr<ssl_ctx_st> make_client_context(const Url& url, bool trusts_system);

// For HTTP/1.1. It trusts only `authorities`, which is PEM, or with none the system's.
Result<std::shared_ptr<ssl_ctx_st>> make_client_tls(const std::optional<std::string>& authorities);

// Each address of the URL's host, with no TLS context. Never empty. It blocks on DNS.
Result<std::vector<Peer>> resolve_peers(const Url& url);

// "10.0.0.7"
std::string ip_of(const Peer& peer);

}  // namespace rateio::net
