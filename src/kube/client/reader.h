// Lists and watches one collection, on the caller's thread and a connection of its own.
#pragma once

#include "kube/client/transfer.h"

namespace rateio::kube {

class CollectionReader {
 public:
  using Put = std::function<void(const Json&)>;
  // What a list does if it outlasts the server's snapshot.
  enum class IfExpired : uint8_t { kFail, kGoOnWithNewer };

  CollectionReader(Endpoint& endpoint, const Query& query, std::stop_token stop);

  // Returns the resource version from which to watch.
  Result<std::string> list(const Put& put, IfExpired if_expired);

  // Until it is stopped.
  void follow(const Watcher& watcher);

 private:
  struct Watched {
    bool has_advanced = false;
    bool must_list = false;
    // Empty if it ended as it should.
    std::string trouble;
    Duration retry_after{};
  };

  TryOutcome try_once(const ApiRequest& request, Time hang_up_at = kNever);
  TryOutcome get_page(const std::string& place);
  // One request, which moves `version` on.
  Watched watch(const Watcher& watcher, std::string& version, Time until);
  void note_trouble(const std::string& trouble);
  void sleep_until(Time time);

  Endpoint& endpoint_;
  const std::string name_;
  // With the selectors, and ready for another parameter.
  const std::string path_;
  const std::stop_token stop_;
  Connections connections_;
  std::stop_callback<std::function<void()>> wake_;
  size_t page_size_ = 500;
  Hush troubles_;
  bool has_logged_trouble_ = false;
};

}  // namespace rateio::kube
