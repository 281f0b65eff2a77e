// What to send, as read from a scenario file or from flags. docs/load.md describes each key.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "load/arrivals.h"
#include "net/client_message.h"
#include "wire/client_codec.h"

namespace rateio::load {

// Both ends belong to it.
template <typename T>
struct Range {
  T least{};
  T most{};
};

struct Inputs {
  std::optional<Range<int64_t>> rows;
  std::optional<Range<int64_t>> length;
  std::map<std::string, Shape> shapes;
  // As written, since only the model's metadata can say whether one is a number or a string.
  std::map<std::string, std::string> values;
  // Where the requests come from a file, its name and its text.
  std::string file;
  std::shared_ptr<const std::string> file_text;
};

struct Stream {
  std::string name;
  std::string tenant;
  wire::ModelName model;
  // With the key, so never to be printed.
  net::ClientHeaders headers;
  std::optional<Duration> slo;
  // The part of the requests that must be on time.
  double target = 0.99;
  // With a concurrency the loop is closed, and the arrivals play no part.
  uint32_t concurrency = 0;
  Arrivals arrivals;
  Inputs inputs;
  wire::RequestParameters parameters;
  bool binary = true;
};

struct Scenario {
  net::Url url{.address = {.port = 8000}};
  Duration duration = std::chrono::seconds(10);
  Duration warmup = std::chrono::seconds(2);
  Duration timeout = std::chrono::seconds(10);
  uint32_t seed = 1;
  std::optional<double> price_per_hour;
  uint32_t max_connections = 4096;
  std::vector<Stream> streams;
};

}  // namespace rateio::load
