// Requests to the API server through libcurl, with no retries and no rate limit.
#pragma once

#include <curl/curl.h>

#include <array>

#include "kube/client/endpoint.h"

namespace rateio::kube {

// Of a reply, or of one event of a watch.
inline constexpr Bytes kLargestReply = mebibytes(128);

struct ApiRequest {
  Verb verb = Verb::kGet;
  std::string path;
  std::string body;
  Duration timeout{};
  bool is_large = false;
  // If set, it gets each line of a successful reply as it comes, and returns false to hang up.
  std::function<bool(std::string_view)> on_line;
};

// Some connections and the requests on them. Only wake() is for other threads.
class Connections {
 public:
  Connections();

  // Does what can be done at once. Returns the tags of the transfers that have ended.
  std::vector<void*> advance();
  // Until there is more to do, or wake() is called.
  void wait(Time until);
  void wake();

 private:
  friend class ApiTransfer;

  std::unique_ptr<CURLM, CURLMcode (*)(CURLM*)> multi_;
};

// One try. It is sent at most once, unless it only reads. All arguments must outlive it.
class ApiTransfer {
 public:
  ApiTransfer(Endpoint& endpoint, Connections& connections, const ApiRequest& request,
              Credentials::Shared credential, void* tag);
  ApiTransfer(const ApiTransfer&) = delete;
  ApiTransfer& operator=(const ApiTransfer&) = delete;
  ~ApiTransfer();

  // Once it has ended. After a 401 it renews the credential, which `stop` cuts short.
  TryOutcome finish(const std::stop_token& stop);

 private:
  friend class Connections;

  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(easy_.get(), option, value);
  }
  void set_pem(CURLoption option, const std::string& text);
  void add_header(const std::string& line);
  void set_route();
  void set_tls();
  void set_method();

  bool may_send();
  bool take(std::string_view piece);
  int status() const;
  void read_headers(TryOutcome& outcome);
  TryOutcome explain_fault() const;
  TryOutcome read_reply() const;

  using TextList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

  Endpoint& endpoint_;
  Connections& connections_;
  const ApiRequest& request_;
  const Credentials::Shared credential_;
  void* const tag_;
  TextList headers_{nullptr, curl_slist_free_all};
  TextList route_{nullptr, curl_slist_free_all};
  std::array<char, CURL_ERROR_SIZE> detail_{};
  std::unique_ptr<CURL, void (*)(CURL*)> easy_{curl_easy_init(), curl_easy_cleanup};
  CURLcode result_ = CURLE_OK;
  std::string body_;
  bool was_sent_ = false;
  bool has_hung_up_ = false;
};

// For a call that could not be made.
TryOutcome unsent(const Error& error);

}  // namespace rateio::kube
