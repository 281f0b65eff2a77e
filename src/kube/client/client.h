// A client of Kubernetes' API, which speaks JSON.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <thread>

#include "kube/objects/field.h"

namespace rateio::kube {

struct ClientOptions {
  // Without one: $KUBECONFIG, then the pod's service account, then ~/.kube/config.
  std::optional<std::string> kubeconfig;
  std::optional<std::string> context;
  // "scheduler" gives the user agent "rateio-scheduler/VERSION".
  std::string component;
  // Of calls and lists. A watch does not count.
  double calls_per_second = 50;
  uint32_t burst = 100;
};

enum class Verb : uint8_t {
  kGet,
  kCreate,
  kReplace,
  kDelete,
  kMergePatch,
  kStrategicPatch,
  kJsonPatch
};

struct Call {
  Verb verb = Verb::kGet;
  // With its query, and already escaped: "/api/v1/nodes/a".
  std::string path;
  Json body;
  // For each try, from when it is sent.
  Duration timeout = std::chrono::seconds(15);
  // Whether it is sent again after a 429 that does not come from a disruption budget, a token that
  // has been replaced, or a failure that cannot have had an effect. It gives up within a minute.
  bool retries = true;
};

struct Reply {
  // 0 where no answer came.
  int status = 0;
  Json body;
  // Unless it succeeded: the server's own words, or what went wrong on the way.
  std::string message;

  bool succeeded() const { return status >= 200 && status < 300; }
  // Whether a write that did not succeed may have taken effect, or may yet.
  bool is_unsure() const { return status == 0 || status >= 500; }
};

struct Query {
  // Of a collection: "/api/v1/pods".
  std::string path;
  // Selectors, not escaped.
  std::string labels;
  std::string fields;
};

// All are called on one thread, which is the watch's own.
struct Watcher {
  // A list is begun, each of its objects is put, and it is then whole: an object that it did not
  // put is gone. One that fails part-way is begun again. A list is never older than anything that
  // the server had written when it was begun.
  std::function<void()> list_begun;
  std::function<void()> list_whole;
  std::function<void(const Json&)> put;
  std::function<void(const Json&)> removed;
  // How often it lists again though nothing has gone wrong.
  Duration relist = std::chrono::minutes(10);
};

// Safe from any thread. It must outlive its watches.
class Client {
 public:
  // Reads the credentials, and does not connect.
  static Result<std::unique_ptr<Client>> open(const ClientOptions& options);
  // Calls still under way are dropped, and their callbacks never run.
  ~Client();

  // The service account's or the context's, and otherwise "default".
  const std::string& own_namespace() const;

  // Never blocks. Calls are sent in this order, several at once. `done` runs once, on the client's
  // thread, and must not block. A call that `stop` reaches before it is sent gets a status of 0,
  // as does one that finds 100,000 waiting.
  void send(Call call, std::move_only_function<void(Reply)> done, std::stop_token stop = {});
  // Not from a callback. It returns a status of 0 as soon as `stop` is requested.
  Reply call(Call call, const std::stop_token& stop = {});

  // Page by page, on the caller's thread and ahead of any calls that wait. A 404 is kNotFound, and
  // a 401 or a 403 kUnauthenticated. Objects come without their kind.
  Result<> list(const Query& query, const std::function<void(const Json&)>& put,
                const std::stop_token& stop = {});

  // Lists and then watches, through any failure, until the thread is stopped.
  [[nodiscard]] std::jthread watch(Query query, Watcher watcher);

 private:
  class State;
  explicit Client(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace rateio::kube
