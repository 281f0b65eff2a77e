#include "config/listen.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <array>

#include "base/text.h"
#include "config/names.h"

namespace rateio::config {
namespace {

// A name or an IP address, with or without brackets.
std::optional<std::string> parse_host(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  in6_addr parsed{};
  if (text.contains(':')) {
    const std::string without_zone(text.substr(0, text.find('%')));
    if (inet_pton(AF_INET6, without_zone.c_str(), &parsed) != 1) return std::nullopt;
    return std::string(text);
  }
  const std::string host = lower(text);
  // The resolver would take "0" or "127.1" for an address, and a typo could then listen widely.
  const bool numeric = host.find_first_not_of("0123456789.") == std::string::npos;
  const bool valid = numeric ? inet_pton(AF_INET, host.c_str(), &parsed) == 1
                             : host.size() <= 253 && host.find_first_not_of(
                                                         "abcdefghijklmnopqrstuvwxyz"
                                                         "0123456789.-_") == std::string::npos;
  return valid ? std::optional(host) : std::nullopt;
}

bool collide(const net::Address& a, const net::Address& b) {
  const auto everywhere = [](const std::string& host) { return host == "0.0.0.0" || host == "::"; };
  const auto numeric = [](const std::string& host) -> std::string_view {
    return host == "localhost" ? std::string_view("127.0.0.1") : host;
  };
  return a.port != 0 && a.port == b.port &&
         (numeric(a.host) == numeric(b.host) || everywhere(a.host) || everywhere(b.host));
}

struct Listener {
  std::string_view name;
  net::Address& address;
  const ListenFlags& flags;
  // What chose its port, unless that is the default.
  std::string where;
};

Result<> place(Listener& listener, const Setting* setting) {
  if (setting) {
    const std::string text = RATEIO_TRY(setting->text());
    listener.address = RATEIO_TRY(setting->locate(parse_address(text)));
    listener.where = setting->where();
  }
  if (listener.flags.host) {
    const std::optional<std::string> host = parse_host(trim(*listener.flags.host));
    if (!host) {
      return fail(Code::kInvalid,
                  "--{0}-address: {1} is not a host name or an IP address; a port goes in "
                  "--{0}-port",
                  listener.name, quote(*listener.flags.host));
    }
    listener.address.host = *host;
  }
  if (listener.flags.port) {
    listener.address.port = *listener.flags.port;
    listener.where = fmt::format("--{}-port", listener.name);
  }
  return {};
}

}  // namespace

Result<net::Address> parse_address(std::string_view text) {
  const size_t colon = text.rfind(':');
  const std::string_view host = text.contains(':') ? text.substr(0, colon) : "";
  const auto port = parse_digits(text.contains(':') ? text.substr(colon + 1) : text);
  const auto parsed = host.empty() ? net::Address().host : parse_host(host);
  if (!port || *port > 65535 || !parsed || (host.contains(':') && !host.starts_with('['))) {
    return fail(Code::kInvalid,
                "{} is not an address; write HOST:PORT, such as 127.0.0.1:8000 or \"[::1]:8000\", "
                "with a port from 0 to 65535",
                quote(text));
  }
  return net::Address{*parsed, static_cast<uint16_t>(*port)};
}

Result<Listen> read_listen(const Setting* section, const Arguments& arguments) {
  Section keys;
  if (section) keys = RATEIO_TRY(section->section({"http", "grpc", "metrics"}));
  Listen listen;
  std::array listeners = {Listener{"http", listen.http, arguments.http},
                          Listener{"grpc", listen.grpc, arguments.grpc},
                          Listener{"metrics", listen.metrics, arguments.metrics}};
  for (size_t i = 0; i < listeners.size(); ++i) {
    Listener& listener = listeners[i];
    RATEIO_TRY(place(listener, keys[listener.name]));
    for (const Listener& other : std::span(listeners).first(i)) {
      if (!collide(listener.address, other.address)) continue;
      return fail(Code::kInvalid, "{}: {} and {} would both listen on port {}; give each its own",
                  listener.where.empty() ? other.where : listener.where, other.name, listener.name,
                  listener.address.port);
    }
  }
  return listen;
}

}  // namespace rateio::config
