#include "kube/status/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cluster/phrases.h"
#include "load/page.h"

namespace rateio::kube::status {
namespace {

using cluster::mib_text;
using load::Table;

constexpr size_t kMostWaitingRows = 20;
// A small cluster's cards are listed unasked.
constexpr size_t kMostUnaskedCards = 16;

std::string grant_text(const Grant& grant) {
  if (grant.mig)
    return fmt::format("MIG {} at slice {}", printable(grant.mig->profile), grant.mig->start);
  if (grant.isolation == cluster::Isolation::kWhole) return "whole";
  return fmt::format("{}{} by {}{}", mib_text(grant.mib),
                     grant.percent > 0 ? fmt::format(" and {}%", grant.percent) : "",
                     to_string(grant.isolation), grant.is_advisory() ? " (advisory)" : "");
}

std::string_view mode_of(const CardLine& card) {
  if (!card.report.profiles.empty()) return "mig";
  return card.shares.empty() ? "" : to_string(card.shares.front().grant.isolation);
}

uint32_t sum_of(const CardLine& card, uint32_t Grant::* part) {
  uint32_t sum = 0;
  for (const Share& share : card.shares) sum += share.grant.*part;
  return sum;
}

Table models_table(const Overview& overview) {
  Table table{1,
              {{"Model", "Cards", "Allocated", "Empty", "Most on a node", "Scattered", "Closed"}}};
  for (const ModelFigures& model : overview.models) {
    table.rows.push_back({printable(model.model), std::to_string(model.cards),
                          to_string(model.allocated), std::to_string(model.empty),
                          std::to_string(model.largest_block), to_string(model.scattered),
                          std::to_string(model.closed)});
  }
  return table;
}

Table tenants_table(const Overview& overview) {
  Table table{
      2, {{"Tenant", "Parent", "Guarantee", "Limit", "Used", "Borrowed", "Running", "Waiting"}}};
  for (const TenantFigures& tenant : overview.tenants) {
    table.rows.push_back({printable(tenant.name), printable(tenant.parent),
                          to_string(tenant.guarantee), tenant.limit ? to_string(*tenant.limit) : "",
                          to_string(tenant.used), to_string(tenant.borrowed),
                          std::to_string(tenant.running), std::to_string(tenant.waiting)});
  }
  return table;
}

Table cards_table(const Overview& overview) {
  Table table{4, {{"Node", "Card", "Model", "Mode", "MiB", "Of", "Compute", "Pods"}}, true};
  for (const CardLine& card : overview.cards) {
    std::string users;
    const auto add = [&](const std::string& text) { users += (users.empty() ? "" : ", ") + text; };
    if (!card.report.problem.empty()) add("out of order: " + printable(card.report.problem));
    for (const Share& share : card.shares) {
      add(fmt::format(
          "{} ({})", printable(share.pod),
          share.grant.mig ? printable(share.grant.mig->profile) : mib_text(share.grant.mib)));
    }
    if (card.report.foreign_mib > 0)
      add("foreign processes (" + mib_text(card.report.foreign_mib) + ")");
    if (card.report.foreign_slices != 0) add("foreign instances");
    table.rows.push_back({printable(card.node), std::to_string(card.index),
                          printable(card.report.model), std::string(mode_of(card)),
                          std::to_string(sum_of(card, &Grant::mib)),
                          std::to_string(card.report.mib),
                          fmt::format("{}%", sum_of(card, &Grant::percent)), users});
  }
  return table;
}

Table waiting_table(const Overview& overview) {
  Table table{3, {{"Waiting pod", "Tenant", "Class", "For", "Why"}}, true};
  for (const PodLine& pod : overview.waiting | std::views::take(kMostWaitingRows)) {
    table.rows.push_back({printable(pod.name), printable(pod.tenant), pod.rank,
                          cluster::span_text(pod.age), pod.state});
  }
  return table;
}

std::string subject_report(const Overview& overview) {
  const PodLine& pod = *overview.subject;
  std::string text = fmt::format("Pod {} {}.\n", printable(pod.name), pod.state);
  if (!pod.rank.empty())
    text += fmt::format("It is {} work of tenant {}.\n", pod.rank, printable(pod.tenant));
  for (const ContainerCards& cards : pod.cards) {
    for (const Grant& grant : cards.grants) {
      text += fmt::format("Container {} has {}: {}.\n", printable(cards.container),
                          printable(grant.uuid), grant_text(grant));
    }
  }
  Table events{2, {{"Time", "Event", "Message"}}, true};
  for (const PodEvent& event : overview.events) {
    events.rows.push_back(
        {to_timestamp(event.time), printable(event.reason), printable(event.message)});
  }
  return overview.events.empty() ? text : text + "\n" + to_text(events);
}

Json text_or_null(std::string_view text) { return text.empty() ? Json() : Json{std::string(text)}; }

Json model_json(const ModelFigures& model) {
  return object({{"model", model.model},
                 {"cards", model.cards},
                 {"allocated", model.allocated.cards()},
                 {"empty", model.empty},
                 {"most_empty_on_a_node", model.largest_block},
                 {"scattered", model.scattered.cards()},
                 {"closed", model.closed}});
}

Json tenant_json(const TenantFigures& tenant) {
  return object({{"tenant", tenant.name},
                 {"parent", text_or_null(tenant.parent)},
                 {"guarantee", tenant.guarantee.cards()},
                 {"limit", tenant.limit ? Json{tenant.limit->cards()} : Json()},
                 {"used", tenant.used.cards()},
                 {"borrowed", tenant.borrowed.cards()},
                 {"running", tenant.running},
                 {"waiting", tenant.waiting},
                 {"problem", text_or_null(tenant.problem)}});
}

Json card_json(const CardLine& card) {
  const auto share_json = [](const Share& share) {
    return object({{"pod", share.pod},
                   {"container", share.container},
                   {"mib", share.grant.mib},
                   {"percent", share.grant.percent},
                   {"mig_profile", share.grant.mig ? Json{share.grant.mig->profile} : Json()}});
  };
  return object({{"node", card.node},
                 {"index", card.index},
                 {"uuid", card.report.uuid},
                 {"model", card.report.model},
                 {"mode", text_or_null(mode_of(card))},
                 {"mib", card.report.mib},
                 {"allocated_mib", sum_of(card, &Grant::mib)},
                 {"allocated_percent", sum_of(card, &Grant::percent)},
                 {"foreign_mib", card.report.foreign_mib},
                 {"problem", text_or_null(card.report.problem)},
                 {"shares", array_of(card.shares, share_json)}});
}

Json pod_json(const PodLine& pod) {
  return object({{"pod", pod.name},
                 {"tenant", text_or_null(pod.tenant)},
                 {"class", text_or_null(pod.rank)},
                 {"age_seconds", floor<std::chrono::seconds>(pod.age).count()},
                 {"reason", text_or_null(pod.state)}});
}

}  // namespace

std::string to_text(const Overview& overview, bool lists_cards) {
  if (overview.subject) return subject_report(overview);
  std::string text = overview.scheduler.empty() ? "" : overview.scheduler + "\n\n";
  text += overview.models.empty()
              ? "No node that has the label rateio.dev/share=true has reported a card.\n"
              : to_text(models_table(overview));
  for (const auto& [node, why] : overview.closed_nodes) {
    text += fmt::format("Node {} takes no pods, because {}.\n", printable(node), printable(why));
  }
  if (!overview.cards.empty() && (lists_cards || overview.cards.size() <= kMostUnaskedCards)) {
    text += "\n" + to_text(cards_table(overview));
  }
  text += "\n" + to_text(tenants_table(overview));
  for (const TenantFigures& tenant : overview.tenants) {
    if (tenant.problem.empty()) continue;
    text += fmt::format("Tenant {} {}.\n", printable(tenant.name), tenant.problem);
  }
  if (!overview.waiting.empty()) text += "\n" + to_text(waiting_table(overview));
  if (overview.waiting.size() > kMostWaitingRows) {
    text += fmt::format("{} more wait; --format json lists them.\n",
                        overview.waiting.size() - kMostWaitingRows);
  }
  return text;
}

std::string to_json(const Overview& overview) {
  if (const auto& pod = overview.subject) {
    Json json = pod_json(*pod);
    member(json, "cards") = wire::parse_json(encode(pod->cards)).value();
    member(json, "events") = array_of(overview.events, [](const PodEvent& event) {
      return object({{"time", to_timestamp(event.time)},
                     {"reason", event.reason},
                     {"message", event.message}});
    });
    return wire::to_string(json) + "\n";
  }
  const auto node_json = [](const auto& node) {
    return object({{"node", node.first}, {"reason", node.second}});
  };
  return wire::to_string(object({{"scheduler", text_or_null(overview.scheduler)},
                                 {"models", array_of(overview.models, model_json)},
                                 {"closed_nodes", array_of(overview.closed_nodes, node_json)},
                                 {"cards", array_of(overview.cards, card_json)},
                                 {"tenants", array_of(overview.tenants, tenant_json)},
                                 {"waiting", array_of(overview.waiting, pod_json)}})) +
         "\n";
}

}  // namespace rateio::kube::status
