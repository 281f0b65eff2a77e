#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "net/address.h"

namespace rateio::net {

// Where a server is, and how to speak to it.
struct Url {
  bool grpc = false;
  bool tls = false;
  Address address;
  // What comes before every path, such as "/team". It does not end with a slash.
  std::string prefix;
};

// http://, https://, grpc:// or grpcs://; with no scheme, HTTP. An error does not repeat the text,
// which might hold a password.
Result<Url> parse_url(std::string_view text);

std::string to_string(const Url& url);

// Makes `text` one segment of a path.
std::string percent_encode(std::string_view text);
std::string percent_decode(std::string_view text);

}  // namespace rateio::net
