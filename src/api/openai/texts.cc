#include "api/openai/texts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "api/openai/replies.h"
#include "api/status.h"
#include "base/text.h"
#include "engine/text/head.h"
#include "engine/text/text_flow.h"
#include "wire/json_response.h"

namespace rateio::api::openai {
namespace {

namespace text = engine::text;

struct Ranking {
  // Zero means all.
  size_t top_n = 0;
  bool returns_documents = true;
};

Checked<std::string> read_text(const Field& field, Bytes limit) {
  const std::string_view given = RATEIO_TRY(field.text());
  if (Bytes{given.size()} <= limit) return std::string(given);
  return field.refuse(fmt::format("has {} bytes, but the limit is {}", given.size(), limit.count),
                      kBeyondContext);
}

Checked<std::vector<std::string>> read_texts(const Field& field, Route route) {
  const bool is_one = route == Route::kEmbeddings && field.as<wire::Json::Array>() == nullptr;
  if (const auto* items = field.as<wire::Json::Array>();
      route == Route::kEmbeddings && items != nullptr && !items->empty() &&
      (items->front().as<int64_t>() || items->front().as<wire::Json::Array>())) {
    return field.refuse(
        "has token ids, which are likely another model's and would give wrong vectors; send text. "
        "With LangChain's OpenAIEmbeddings, set check_embedding_ctx_length=False",
        "invalid_type");
  }
  const size_t count = is_one ? 1 : RATEIO_TRY(field.items(1, text::kMostTexts));
  std::vector<std::string> texts;
  Bytes total;
  for (size_t i = 0; i < count; ++i) {
    Field item = is_one ? field : field.item(i);
    if (route == Route::kRerank && item.as<wire::Json::Object>() != nullptr) item = item["text"];
    total.count += texts.emplace_back(RATEIO_TRY(read_text(item, text::kLongestText))).size();
  }
  if (total <= text::kMostText) return texts;
  return field.refuse(fmt::format("has {} of text, but the limit is {}", to_string(total),
                                  to_string(text::kMostText)),
                      kBeyondContext);
}

Checked<text::Texts> read_asked(Route route, const Field& body, Ranking& ranking) {
  text::Texts asked{RATEIO_TRY(read_texts(body[prompt_parameter(route)], route))};
  if (route == Route::kRerank) {
    asked.query = RATEIO_TRY(read_text(body["query"], text::kLongestQuery));
    ranking.top_n = RATEIO_TRY(body["top_n"].integer(0, INT32_MAX, 0));
    ranking.returns_documents = RATEIO_TRY(body["return_documents"].boolean(true));
  }
  if (const Field name = body["prompt_name"]) asked.prompt_name = RATEIO_TRY(name.text());
  if (const Field size = body["dimensions"]) {
    asked.dimensions = RATEIO_TRY(size.integer(1, INT32_MAX));
  }
  return asked;
}

// Encodes on one of the listener's threads.
class TextReply final : public engine::ReplyStream, public std::enable_shared_from_this<TextReply> {
 public:
  TextReply(Heading heading, Ranking ranking, std::shared_ptr<const text::Texts> asked,
            std::shared_ptr<const text::TextFlow> flow, std::shared_ptr<net::HttpExchange> exchange)
      : heading_(std::move(heading)),
        ranking_(ranking),
        asked_(std::move(asked)),
        flow_(std::move(flow)),
        exchange_(std::move(exchange)) {}

  void write(Result<engine::Reply> element) override {
    size_t size = 0;
    if (element) {
      for (const Tensor& output : element->outputs) size += output.data.size();
    }
    exchange_->respond_at_length(size, [self = shared_from_this(), reply = std::move(element)] {
      Result<std::string> json = reply.and_then([&](const engine::Reply& given) {
        return self->asked_->query ? self->encode_ranks(given) : self->encode_vectors(given);
      });
      if (!json) return refusal_response({json.error()});
      net::HttpResponse response = json_response(std::move(*json));
      response.add_header("Server-Timing",
                          server_timing(reply->queue, reply->load, reply->compute));
      response.keep_until_sent = reply->receipt;
      return response;
    });
  }

 private:
  Result<std::string> encode_vectors(const engine::Reply& reply) const {
    std::vector<language::Piece> pieces(reply.outputs.size());
    for (uint32_t i = 0; i < pieces.size(); ++i) {
      pieces[i].index = i;
      std::vector<float>& vector = pieces[i].embedding = text::floats_of(reply.outputs[i]);
      RATEIO_TRY(flow_->check_dimensions(std::ssize(vector)));
      if (asked_->dimensions.value_or(vector.size()) == vector.size()) continue;
      vector.resize(*asked_->dimensions);
      if (flow_->recipe().normalizes) text::normalize(vector);
    }
    return encode_response(heading_, pieces, reply.usage);
  }

  // A cross-encoder's own, or else the cosine of the query's vector and each text's.
  Result<std::vector<float>> scores_of(const engine::Reply& reply) const {
    std::vector<float> query{1};
    const bool has_vectors = reply.outputs.size() > asked_->texts.size();
    if (has_vectors) text::normalize(query = text::floats_of(reply.outputs.back()));
    std::vector<float> scores;
    for (size_t i = 0; i < asked_->texts.size(); ++i) {
      std::vector<float> own = text::floats_of(reply.outputs[i]);
      if (has_vectors) text::normalize(own);
      scores.push_back(own.size() == query.size()
                           ? std::inner_product(own.begin(), own.end(), query.begin(), 0.0F)
                           : NAN);
      if (std::isfinite(scores.back())) continue;
      return fail(Code::kInternal, "model {} gave a score that is not finite for document {}",
                  quote(heading_.model), i);
    }
    return scores;
  }

  Result<std::string> encode_ranks(const engine::Reply& reply) const {
    const std::vector<float> scores = RATEIO_TRY(scores_of(reply));
    std::vector<size_t> order(scores.size());
    std::ranges::iota(order, 0U);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return scores[i]; });
    if (ranking_.top_n > 0) order.resize(std::min(order.size(), ranking_.top_n));
    std::string out = fmt::format(R"({{"id":"rerank-{}","object":"list","model":)", heading_.nonce);
    wire::append_json_string(out, heading_.model);
    out += R"(,"results":[)";
    for (const size_t i : order) {
      if (i != order.front()) out += ',';
      out += fmt::format(R"({{"index":{},"relevance_score":{})", i, scores[i]);
      if (ranking_.returns_documents) {
        wire::append_json_string(out += R"(,"document":{"text":)", asked_->texts[i]);
        out += '}';
      }
      out += '}';
    }
    return out + fmt::format(R"(],"usage":{{"prompt_tokens":{0},"total_tokens":{0}}}}})",
                             reply.usage.prompt_tokens);
  }

  const Heading heading_;
  const Ranking ranking_;
  const std::shared_ptr<const text::Texts> asked_;
  const std::shared_ptr<const text::TextFlow> flow_;
  const std::shared_ptr<net::HttpExchange> exchange_;
};

}  // namespace

std::optional<std::string> name_for_repository(const Caller& caller, std::string_view repository) {
  if (!repository.contains('/')) return std::nullopt;
  std::set<std::string> names;
  for (const ModelId id : caller.catalog->versions(caller.tenant, "")) {
    const config::Model& model = caller.catalog->model(id);
    const auto* hub = std::get_if<config::HubFile>(&model.source);
    if (!model.encoder) continue;
    // To that library, a bare name is short for one of its own.
    if ((hub != nullptr && equal_ignoring_case(hub->repository, repository)) ||
        repository == "sentence-transformers/" + model.name) {
      names.insert(model.name);
    }
  }
  return names.size() == 1 ? std::optional(*names.begin()) : std::nullopt;
}

Checked<> add_texts(const engine::Catalog& catalog, const Field& body, Heading heading,
                    const std::shared_ptr<net::HttpExchange>& exchange, engine::Job& job,
                    std::optional<engine::Job>& copy) {
  const Request request = RATEIO_TRY(decode_form(heading.form.route, body));
  heading.form = request.form;
  Ranking ranking;
  const auto asked = std::make_shared<const text::Texts>(
      RATEIO_TRY(read_asked(heading.form.route, body, ranking)));
  const auto flow_for = [&](engine::Job& own) {
    own.step.rows = static_cast<uint32_t>(asked->texts.size());
    return text::TextFlow::make(catalog, own.tenant, own.step.model, asked);
  };
  const auto flow = flow_for(job);
  if (!flow) return std::unexpected(Refusal{flow.error()});
  job.asked_class = request.asked_class;
  if (request.priority > 0) job.priority = request.priority;
  job.flow = *flow;
  job.stream = std::make_shared<TextReply>(std::move(heading), ranking, asked, *flow, exchange);
  if (copy) copy->flow = flow_for(*copy).value_or(nullptr);
  if (copy && !copy->flow) copy.reset();
  return {};
}

}  // namespace rateio::api::openai
