#include "kube/client/client.h"

#include "base/check.h"
#include "base/clock.h"
#include "kube/client/call_queue.h"
#include "kube/client/reader.h"

namespace rateio::kube {

class Client::State {
 public:
  State(Access access, const ClientOptions& options) : endpoint(std::move(access), options) {}

  Endpoint endpoint;
  CallQueue calls{endpoint};
};

Result<std::unique_ptr<Client>> Client::open(const ClientOptions& options) {
  const bool is_in_range = options.calls_per_second >= 0.001 && options.calls_per_second <= 1e9;
  if (!is_in_range || options.burst == 0) {
    return fail(Code::kInvalid,
                "calls to the API server need a rate from 0.001 to 1e9 a second, and a burst of 1 "
                "or more; these are {} and {}",
                options.calls_per_second, options.burst);
  }
  auto state = std::make_unique<State>(RATEIO_TRY(find_access(options.kubeconfig, options.context)),
                                       options);
  RATEIO_TRY(state->endpoint.credentials().get(now(), {}));
  return std::unique_ptr<Client>(new Client(std::move(state)));
}

Client::Client(std::unique_ptr<State> state) : state_(std::move(state)) {}

Client::~Client() = default;

const std::string& Client::own_namespace() const { return state_->endpoint.access().own_namespace; }

void Client::send(Call call, std::move_only_function<void(Reply)> done, std::stop_token stop) {
  if (!done) done = [](const Reply&) {};
  state_->calls.add(std::move(call), std::move(done), std::move(stop));
}

Reply Client::call(Call call, const std::stop_token& stop) {
  RATEIO_CHECK(!state_->calls.is_own_thread());
  struct Answer {
    std::mutex mutex;
    std::condition_variable_any came;
    std::optional<Reply> reply;
  };
  const auto answer = std::make_shared<Answer>();
  const auto keep = [answer](Reply reply) {
    const std::scoped_lock lock(answer->mutex);
    answer->reply = std::move(reply);
    answer->came.notify_one();
  };
  send(std::move(call), keep, stop);
  std::unique_lock lock(answer->mutex);
  if (!answer->came.wait(lock, stop, [&] { return answer->reply.has_value(); })) {
    return {.message = "the call was cancelled"};
  }
  return std::move(*answer->reply);
}

Result<> Client::list(const Query& query, const std::function<void(const Json&)>& put,
                      const std::stop_token& stop) {
  CollectionReader reader(state_->endpoint, query, stop);
  RATEIO_TRY(reader.list(put, CollectionReader::IfExpired::kGoOnWithNewer));
  return {};
}

std::jthread Client::watch(Query query, Watcher watcher) {
  if (!watcher.list_begun) watcher.list_begun = [] {};
  if (!watcher.list_whole) watcher.list_whole = [] {};
  if (!watcher.removed) watcher.removed = [](const Json&) {};
  return std::jthread([&endpoint = state_->endpoint, query = std::move(query),
                       watcher = std::move(watcher)](const std::stop_token& stop) {
    CollectionReader(endpoint, query, stop).follow(watcher);
  });
}

}  // namespace rateio::kube
