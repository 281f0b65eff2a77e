#include "net/dialer/peers.h"

#include <netdb.h>
#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <cstring>

#include "base/text.h"

namespace rateio::net {

Result<std::shared_ptr<ssl_ctx_st>> make_client_tls(const std::optional<std::string>& authorities) {
  std::shared_ptr<SSL_CTX> context = make_client_context({}, !authorities);
  if (!authorities) return context;
  const std::unique_ptr<BIO, decltype(&BIO_free)> text(
      BIO_new_mem_buf(authorities->data(), static_cast<int>(authorities->size())), BIO_free);
  X509_STORE* store = SSL_CTX_get_cert_store(context.get());
  // So that an intermediate authority will do.
  X509_STORE_set_flags(store, X509_V_FLAG_PARTIAL_CHAIN);
  size_t count = 0;
  while (X509* certificate = PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)) {
    count += X509_STORE_add_cert(store, certificate);
    X509_free(certificate);
  }
  ERR_clear_error();
  if (count == 0) return fail(Code::kInvalid, "the file holds no certificate in PEM");
  return context;
}

Result<std::vector<Peer>> resolve_peers(const Url& url) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = getaddrinfo(url.address.host.c_str(),
                                    std::to_string(url.address.port).c_str(), &hints, &list)) {
    return fail(Code::kUnavailable, "cannot find the host {}: {}", quote(url.address.host),
                gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(list, freeaddrinfo);
  std::vector<Peer> peers;
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    Peer& peer = peers.emplace_back(Peer{.url = url, .address_size = entry->ai_addrlen});
    std::memcpy(&peer.address, entry->ai_addr, entry->ai_addrlen);
  }
  return peers;
}

std::string ip_of(const Peer& peer) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(reinterpret_cast<const sockaddr*>(&peer.address), peer.address_size, text.data(),
              text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

}  // namespace rateio::net
