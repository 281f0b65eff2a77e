// Reads history through Prometheus's HTTP API, which Thanos, Mimir and others serve too.
#pragma once

#include <set>

#include "net/url.h"
#include "usage/prometheus/series.h"

namespace rateio::usage::promql {

struct Access {
  net::Url url;
  // At most one of a token, and a user with a password.
  std::string bearer_token;
  std::string user;
  std::string password;
  // Each is "Name: value".
  std::vector<std::string> headers;
  // In place of the system's authorities.
  std::string ca_file;
};

// Blocks. A query that is too large for the server, or whose answer is too large for us, is asked
// again in halves, and a passing failure is tried three times. No error holds a secret.
class Client {
 public:
  explicit Client(Access access) : access_(std::move(access)) {}

  // `expression` at `first`, and at each `step` after it up to `last`. Series lack their name.
  Result<std::vector<Series>> range(std::string_view expression, Moment first, Moment last,
                                    std::chrono::seconds step);

  // What was scraped from `from` up to `to`. Whether that has a sample exactly at `from` depends
  // on the server's version.
  Result<std::vector<Series>> samples(std::string_view selector, Moment from, Moment to);

  // What the server said beside its answers, such as that a store did not respond.
  const std::set<std::string>& warnings() const { return warnings_; }

 private:
  Result<std::vector<Series>> ask(const std::string& call);

  Access access_;
  std::set<std::string> warnings_;
};

}  // namespace rateio::usage::promql
