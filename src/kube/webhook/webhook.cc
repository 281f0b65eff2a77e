#include "kube/webhook/webhook.h"

#include "base/log.h"
#include "kube/objects/responses.h"
#include "kube/webhook/registration.h"
#include "kube/webhook/review.h"
#include "kube/webhook/survey.h"

namespace rateio::kube {
namespace {

// The API server takes objects of 3 MiB, and an update's review holds two.
constexpr Bytes kLargestReview = mebibytes(8);
// Beyond this many, a refusal is given without a second look.
constexpr size_t kMostDoubts = 64;
// Between second looks, each of which costs the scheduler two calls.
constexpr Duration kDoubtPause = std::chrono::milliseconds(200);

}  // namespace

class Webhook::State : public net::HttpHandler {
 public:
  State(Client& client, WebhookOptions options, net::Listener listener, net::TlsIdentity stopgap)
      : options_(std::move(options)),
        survey_(client, options_.rules),
        registration_(client, options_, std::move(stopgap)) {
    server_.emplace(std::move(listener), *this,
                    net::HttpServer::Options{.max_body = kLargestReview, .tls = &registration_});
  }

  ~State() override {
    if (!server_) return;
    server_->drain();
    server_->wait();
  }

  bool is_ready() const { return survey_.is_whole() && registration_.is_trusted(); }

  void handle(net::HttpRequest request,
              const std::shared_ptr<net::HttpExchange>& exchange) override {
    Result<Json> review = read_review(request);
    if (!review) {
      const Code code = review.error().code;
      const int otherwise = code == Code::kNotFound ? 404 : 400;
      exchange->respond(
          explain({code == Code::kUnavailable ? 503 : otherwise, review.error().message}));
      return;
    }
    ReviewAnswer answer;
    survey_.consult([&](Vetting& vetting) { answer = judge(*review, vetting); });
    if (answer.blames_cluster) {
      const std::scoped_lock lock(mutex_);
      if (doubts_.size() < kMostDoubts) {
        doubts_.emplace_back(std::move(*review), std::move(answer), exchange);
        has_doubts_.notify_one();
        return;
      }
    }
    exchange->respond(json_response(answer.body));
  }

  net::HttpResponse explain(const net::HttpProblem& problem) override {
    return text_response(problem.status, problem.message + "\n");
  }

 private:
  // A refusal that waits for a second look: the pod's Tenant may be in the same `kubectl apply`.
  struct Doubt {
    Json review;
    ReviewAnswer answer;
    std::shared_ptr<net::HttpExchange> exchange;
  };

  Result<Json> read_review(const net::HttpRequest& request) const {
    const std::vector<std::string> path = request.path();
    if (request.method != "POST" || path.size() != 1 ||
        (path[0] != "pods" && path[0] != "workloads")) {
      return fail(Code::kNotFound, "Rateio's webhook answers only POST /pods and POST /workloads");
    }
    Json review = RATEIO_TRY(wire::parse_json(request.body.view()));
    if (!is_review(review)) return fail(Code::kInvalid, "the body is no AdmissionReview");
    if (!survey_.is_whole()) {
      return fail(Code::kUnavailable,
                  "Rateio's webhook has not yet read the nodes and the tenants");
    }
    return review;
  }

  ReviewAnswer judge(const Json& review, Vetting& vetting) const {
    return answer_review(review, {vetting, options_.rules, *registration_.defaults()});
  }

  void settle_doubts(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (has_doubts_.wait(lock, stop, [&] { return !doubts_.empty(); })) {
      std::vector<Doubt> taken = std::exchange(doubts_, {});
      lock.unlock();
      std::optional<Vetting> fresh = survey_.read_afresh();
      for (Doubt& doubt : taken) {
        if (fresh) doubt.answer = judge(doubt.review, *fresh);
        doubt.exchange->respond_later(
            [answer = std::move(doubt.answer)] { return json_response(answer.body); });
      }
      taken.clear();
      lock.lock();
      has_doubts_.wait_for(lock, stop, kDoubtPause, [] { return false; });
    }
  }

  const WebhookOptions options_;
  Survey survey_;
  Registration registration_;
  // It outlives the exchanges below, and starts once they can be taken.
  std::optional<net::HttpServer> server_;

  std::mutex mutex_;
  std::condition_variable_any has_doubts_;
  std::vector<Doubt> doubts_;
  std::jthread settler_{[this](const std::stop_token& stop) { settle_doubts(stop); }};
};

Result<std::unique_ptr<Webhook>> Webhook::start(Client& client, WebhookOptions options) {
  if (options.space.empty() || options.service.empty() || options.secret.empty() ||
      options.configuration.empty()) {
    return fail(Code::kInvalid,
                "the webhook needs the names of its namespace, Service, Secret and configuration");
  }
  const KeyPair stopgap = RATEIO_TRY(KeyPair::issue(std::array{options.service}, {}));
  net::TlsIdentity identity = RATEIO_TRY(stopgap.identity());
  net::Listener listener = RATEIO_TRY(net::Listener::open(options.address));
  log::info("the webhook listens on {}", to_string(listener.address()));
  return std::unique_ptr<Webhook>(new Webhook(std::make_unique<State>(
      client, std::move(options), std::move(listener), std::move(identity))));
}

Webhook::Webhook(std::unique_ptr<State> state) : state_(std::move(state)) {}
Webhook::~Webhook() = default;

bool Webhook::is_ready() const { return state_->is_ready(); }

}  // namespace rateio::kube
