#include "net/http_server.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>

#include "net/acceptor.h"
#include "net/connection.h"

namespace rateio::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;

// One thread and its connections. The thread ends once it is draining and has none.
struct Worker {
  Worker(HttpHandler& handler, const HttpServer::Options& options, Workroom& workroom)
      : loop(handler, options, workroom) {}

  void for_each_connection(void (Connection::*action)()) const {
    // The action may close the connection, which takes it out of the map.
    std::vector<std::shared_ptr<Connection>> all;
    all.reserve(loop.connections.size());
    for (const auto& [id, connection] : loop.connections) all.push_back(connection);
    for (const auto& connection : all) ((*connection).*action)();
  }

  void tick() {
    if (loop.draining) ++loop.draining_seconds;
    loop.handler.tick(loop.draining);
    for_each_connection(&Connection::tick);
    if (loop.draining && loop.connections.empty()) {
      loop.inbox.stop();
      return;
    }
    timer.expires_after(std::chrono::seconds(1));
    timer.async_wait([this](error_code) { tick(); });
  }

  void drain() {
    loop.leaving = loop.draining = true;
    for_each_connection(&Connection::drain);
    timer.cancel();
  }

  Loop loop;
  asio::steady_timer timer{loop.context};
  std::jthread thread;
};

}  // namespace

class HttpServer::State {
 public:
  State(Listener listener, HttpHandler& handler, Options options)
      : workroom_(options.threads, options.max_body.count) {
    if (!options.commons) options.commons = std::make_shared<Commons>();
    std::vector<Loop*> loops;
    for (unsigned i = 0; i < options.threads; ++i) {
      workers_.push_back(std::make_unique<Worker>(handler, options, workroom_));
      loops.push_back(&workers_.back()->loop);
    }
    acceptor_ = std::make_unique<Acceptor>(std::move(listener), std::move(loops));
    for (const auto& worker : workers_) {
      worker->tick();
      worker->thread = std::jthread([&loop = worker->loop] {
        pthread_setname_np(pthread_self(), loop.options.grpc ? "grpc" : "http");
        loop.context.run();
      });
    }
  }

  void leave() {
    for (const auto& worker : workers_) {
      asio::post(worker->loop.context, [&loop = worker->loop] { loop.leaving = true; });
    }
  }

  void drain() {
    asio::post(workers_.front()->loop.context, [this] {
      acceptor_->close();
      for (const auto& worker : workers_) {
        asio::post(worker->loop.context, [&target = *worker] { target.drain(); });
      }
    });
  }

  void wait() {
    for (const auto& worker : workers_) {
      if (worker->thread.joinable()) worker->thread.join();
    }
    workroom_.stop();
  }

 private:
  Workroom workroom_;
  std::vector<std::unique_ptr<Worker>> workers_;
  std::unique_ptr<Acceptor> acceptor_;
};

HttpServer::HttpServer(Listener listener, HttpHandler& handler, const Options& options)
    : state_(std::make_unique<State>(std::move(listener), handler, options)) {}

HttpServer::~HttpServer() {
  drain();
  wait();
}

void HttpServer::drain() { state_->drain(); }

void HttpServer::leave() { state_->leave(); }

void HttpServer::wait() { state_->wait(); }

}  // namespace rateio::net
