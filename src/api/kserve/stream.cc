#include "api/kserve/stream.h"

#include <algorithm>

#include "api/status.h"
#include "net/url.h"
#include "wire/proto_codec.h"

namespace rateio::api::kserve {
namespace {

struct StreamElement final : net::HttpExchange, std::enable_shared_from_this<StreamElement> {
  void respond(net::HttpResponse response) override { stream->respond(wrap(std::move(response))); }

  void respond_later(std::move_only_function<net::HttpResponse()> make) override {
    stream->respond_later([self = shared_from_this(), make = std::move(make)]() mutable {
      return self->wrap(make());
    });
  }

  void on_disconnect(std::move_only_function<void()> callback) override {
    stream->on_disconnect(std::move(callback));
  }

  net::HttpResponse wrap(net::HttpResponse unary) const {
    const auto error = std::ranges::find(unary.trailers, "grpc-message", &net::HttpField::name);
    const bool has_failed = error != unary.trailers.end();
    if (has_failed && errors_end_it) return unary;
    // A message's first part is gRPC's prefix.
    net::HttpResponse element =
        grpc_response(has_failed ? wire::encode_stream_error(net::percent_decode(error->value), id)
                                 : wire::encode_stream_element(std::span(unary.body).subspan(1)));
    if (!element.body.empty()) element.part = net::HttpResponse::Part::kNotLast;
    element.keep_until_sent = std::move(unary.keep_until_sent);
    return element;
  }

  std::shared_ptr<net::HttpExchange> stream;
  std::string id;
  bool errors_end_it = false;
};

}  // namespace

std::shared_ptr<net::HttpExchange> as_unary(const net::HttpRequest& request,
                                            std::shared_ptr<net::HttpExchange> exchange) {
  const auto element = std::make_shared<StreamElement>();
  element->stream = std::move(exchange);
  element->id = wire::find_request_id(request.body);
  element->errors_end_it = request.header("triton_grpc_error") == "true";
  return element;
}

}  // namespace rateio::api::kserve
