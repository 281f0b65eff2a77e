#include "kube/agent/agent.h"

#include <algorithm>

#include "base/clock.h"
#include "base/log.h"
#include "base/text.h"
#include "kube/agent/conditions.h"
#include "kube/agent/desk.h"
#include "kube/agent/metrics.h"
#include "kube/agent/mirror.h"
#include "kube/agent/mps.h"
#include "kube/agent/pages.h"
#include "kube/agent/report.h"
#include "kube/agent/warden.h"
#include "kube/objects/names.h"

namespace rateio::kube::agent {
namespace {

// No node has so many places: it is 64 cards in sevenths.
constexpr size_t kMostWanted = 448;

class Agent {
 public:
  Agent(const Options& options, Client& client, Pages& pages)
      : options_(options),
        pages_(pages),
        writer_(client, options.node, [desk = desk_] { desk->wake(); }),
        mirror_(client, options.node, [desk = desk_] { desk->wake(); }) {}
  ~Agent() { desk_->set_open(false); }

  void work(const std::stop_token& stop) {
    for (const Time began = now(); !stop.stop_requested();) {
      pages_.beat();
      Duration rest = options_.interval;
      if (std::optional<Mirror::View> view = mirror_.view()) {
        Pass pass{std::move(view->node), std::move(view->pods), now()};
        make(pass);
        // The kubelet kills a pod's MPS clients at its deadline, and the agent must come first.
        if (!mps_.problems().empty() && std::ranges::any_of(pass.pods, [](const LocalPod& pod) {
              return pod.deadline.has_value();
            })) {
          rest = std::min<Duration>(rest, std::chrono::seconds(1));
        }
      } else if (now() - began > std::chrono::seconds(10) && conditions_.is_news("unread", now())) {
        log::warning("the API has not shown node {} and its pods; check --node", options_.node);
      }
      desk_->wait(now() + rest, stop);
    }
  }

 private:
  // One look at the node, and what is made of it.
  struct Pass {
    OwnNode node;
    Pods pods;
    Time now;
    Stance stance;
    Cutter::Outcome cut;
    // By card.
    std::map<std::string, std::vector<Use>> uses;
    Inventory inventory;
  };

  void make(Pass& pass) {
    // An idle daemon would hold the driver too, and stopping it takes NVML.
    const bool has_idle_daemon = std::ranges::any_of(mps_.problems(), [&](const auto& daemon) {
      return !has_mps_pods(pass.pods, daemon.first);
    });
    if (pass.node.paused_by().empty() || has_idle_daemon) {
      survey_.refresh();
    } else {
      survey_.pause();
    }
    pass.stance = choose_stance(pass);
    if (pass.stance.reports) recut(pass);
    const Origins origins = options_.host.origins_of(survey_.boards());
    for (const device::Board& board : survey_.boards()) {
      const std::string& card = board.card.uuid;
      pass.uses[card] = attribute(board, origins, pass.pods);
      // An instance is never handed on, so what lingers in one is in nobody's way.
      if (board.is_mig) continue;
      leavers_[card].excuse(pass.uses[card], mps_.problems().contains(card), pass.now,
                            options_.interval);
    }
    pass.inventory = survey_.inventory();
    pass.inventory.refusal = pass.stance.refusal;
    if (pass.stance.reports) {
      answer_starts(pass);
      tend_daemons(pass);
      inspect(pass);
      complain(record_.save(), pass);
    }
    serve_kubelet(pass);
    publish(pass);
    conditions_.sweep();
  }

  void complain(const Result<>& result, const Pass& pass) {
    if (!result && conditions_.is_news(result.error().message, pass.now)) {
      log::warning("{}", result.error().message);
    }
  }

  Stance choose_stance(const Pass& pass) {
    const auto rival =
        pass.node.has_opted_in() ? find_rival(options_.plugin.kubelet) : std::nullopt;
    const Stance stance = take_stance(
        pass.node, rival,
        {!tenancies_of(pass.pods).empty(), !record_.claims.empty() || !mps_.problems().empty()});
    if (pass.node.has_opted_in() && pass.node.paused_by().empty() && !stance.refusal.empty() &&
        conditions_.is_news("rival", pass.now)) {
      writer_.warn_of_node("GpuNodeRefused", stance.refusal + "; turn it off there, or opt out");
    }
    if (std::exchange(stance_, stance) == stance) return stance;
    if (stance.refusal.empty()) {
      log::info("serving node {}", options_.node);
    } else {
      log::info("{}: {}", stance.serves_kubelet ? "taking no new pods" : "only observing",
                stance.refusal);
    }
    return stance;
  }

  void recut(Pass& pass) {
    Result<std::vector<Instance>> wanted =
        decode_instances(pass.node.annotation(kInstancesAnnotation));
    if (wanted && wanted->size() > kMostWanted) {
      wanted = fail(Code::kTooLarge, "has more than {} instances", kMostWanted);
    }
    if (!wanted) {
      complain(fail(Code::kInvalid, "the annotation {} {}; the instances stay as they are",
                    kInstancesAnnotation, wanted.error().message),
               pass);
      wanted = record_.claims;
    }
    pass.cut = cutter_.reconcile(std::move(*wanted), pass.pods, pass.stance.refusal, pass.now);
  }

  // On the plugin's threads.
  Result<Delivery> prepare(const Holder& holder) {
    Result<Delivery> delivery =
        mirror_.fetch_pod(holder.space, holder.pod).and_then([&](LocalPod pod) {
          return desk_->ask(std::move(pod), holder.container);
        });
    if (!delivery) ++refused_starts_;
    return delivery;
  }

  void answer_starts(const Pass& pass) {
    for (Desk::Request& request : desk_->take()) {
      Result<Delivery> delivery = deliver(request.pod, request.container, pass);
      if (!delivery && delivery.error().code == Code::kNotFound) {
        writer_.evict(request.pod, delivery.error().message);
      }
      request.answer.set_value(std::move(delivery));
    }
  }

  Result<Delivery> deliver(const LocalPod& pod, const std::string& name, const Pass& pass) {
    const LocalContainer* container = pod.container(name);
    if (container == nullptr)
      return fail(Code::kInvalid, "the pod has no container {}", quote(name));
    if (survey_.nvml() == nullptr) {
      return fail(Code::kUnavailable, "the node's cards cannot be seen: {}", survey_.problem());
    }
    Delivery delivery;
    const std::vector<Seat> seats =
        RATEIO_TRY(find_seats(pod, *container, survey_.boards(), pass.cut.ready));
    for (const Seat& seat : seats) {
      const std::string& card = seat.board->card.uuid;
      delivery.uuids.push_back(seat.instance ? seat.instance->uuid : card);
      for (std::string& file : RATEIO_TRY(options_.host.device_files(*survey_.driver(), seat))) {
        if (!std::ranges::contains(delivery.device_files, file)) {
          delivery.device_files.push_back(std::move(file));
        }
      }
      if (container->grants.front().isolation != cluster::Isolation::kMps) {
        RATEIO_TRY(open_without_mps(*seat.board, container->grants.front()));
        continue;
      }
      // Under a daemon, a driver may list its clients as plain processes.
      if (!mps_.problems().contains(card)) {
        RATEIO_TRY(check_free_for_mps(*seat.board, pass.uses.at(card)));
      }
      delivery.mps_pipes = RATEIO_TRY(mps_.ensure(*seat.board));
      delivery.mps_memory = delivery.mps_pipes.parent_path() / "shm";
      if (mps_.serves_one_user(card)) RATEIO_TRY(check_one_user(pod, *container, pass.pods));
    }
    for (const Seat& seat : seats) RATEIO_TRY(check_vacated(pass.uses.at(seat.board->card.uuid)));
    return delivery;
  }

  Result<> open_without_mps(const device::Board& board, const Grant& grant) {
    RATEIO_TRY(mps_.release(board));
    const device::Boards& nvml = *survey_.nvml();
    if (grant.isolation != cluster::Isolation::kTimeSlice ||
        nvml.compute_mode(board) != device::Boards::kExclusiveProcess) {
      return {};
    }
    // The first of its sharers to start would shut out the others.
    if (const Result<> set = nvml.set_compute_mode(board, device::Boards::kAnyProcess); !set) {
      return fail(Code::kUnavailable,
                  "card {} is in EXCLUSIVE_PROCESS mode, so it cannot be time-sliced: {}",
                  board.card.uuid, set.error().message);
    }
    log::info("took card {} out of EXCLUSIVE_PROCESS mode, to time-slice it", board.card.uuid);
    return {};
  }

  void tend_daemons(const Pass& pass) {
    const Duration wall = std::chrono::system_clock::now().time_since_epoch();
    for (const device::Board& board : survey_.boards()) {
      mps_.terminate(board, doomed_clients(pass.uses.at(board.card.uuid), wall));
      mps_.tend(board, pass.pods);
    }
  }

  void inspect(Pass& pass) {
    if (!survey_.boards().empty()) {
      // While the kubelet restarts, what it last said stands.
      Result<std::vector<Holding>> holdings = list_holdings(options_.plugin.kubelet);
      complain(holdings.transform([&](auto& listed) { holdings_ = std::move(listed); }), pass);
    }
    for (CardReport& card : pass.inventory.cards) {
      const auto mps = mps_.problems().find(card.uuid);
      if (card.problem.empty() && mps != mps_.problems().end() && !mps->second.empty()) {
        card.problem = "its MPS daemon does not answer: " + mps->second;
      }
      card.foreign_slices = pass.cut.foreign_slices[card.uuid];
    }
    const bool is_paused = !pass.node.paused_by().empty();
    warden_.inspect({survey_, pass.pods, pass.uses, holdings_, pass.stance, is_paused, pass.now},
                    pass.inventory.cards);
    std::vector<Instance>& instances = pass.inventory.instances = pass.cut.ready;
    instances.insert(instances.end(), pass.cut.refused.begin(), pass.cut.refused.end());
  }

  // A lost card keeps its slots: the kubelet would fail a bound pod that found none.
  void serve_kubelet(const Pass& pass) {
    const auto slots = static_cast<uint32_t>(pass.inventory.cards.size() * kSlotsPerCard);
    const bool serves = pass.stance.serves_kubelet && slots > 0;
    // Only a driver in a folder of its own can be mounted whole.
    fs::path folder = plugin_options_.driver;
    if (const Driver* driver = survey_.driver()) {
      folder = driver->is_file_system || driver->root == "/" ? fs::path() : driver->root;
    }
    if (std::exchange(plugin_options_.driver, folder) != folder || !serves) {
      desk_->set_open(false);
      plugin_.reset();
    }
    if (!serves) return;
    if (!plugin_) {
      desk_->set_open(true);
      auto started =
          DevicePlugin::start(plugin_options_, slots, std::bind_front(&Agent::prepare, this));
      complain(started.transform([&](auto& plugin) { plugin_ = std::move(plugin); }), pass);
    } else if (slots != slots_) {
      plugin_->set_slots(slots);
    }
    slots_ = slots;
  }

  void publish(const Pass& pass) {
    std::optional<TextMap> labels;
    // They describe no node of another plugin's. One that has opted out keeps them to the end.
    if (!pass.stance.serves_kubelet && pass.node.has_opted_in() && pass.node.paused_by().empty()) {
      labels.emplace();
    } else if (!survey_.boards().empty()) {
      labels = labels_of(pass.inventory, survey_.boards(), survey_.nvml()->cuda_version());
    }
    const auto inventory = pass.stance.reports ? std::optional(pass.inventory) : std::nullopt;
    if (auto patch = patch_for(pass.node, inventory, labels)) writer_.patch_node(std::move(*patch));
    pages_.show(render_metrics({options_.node, survey_, pass.inventory, pass.pods, pass.uses,
                                mps_.problems(), pass.stance.reports, writer_.evictions(),
                                refused_starts_}));
  }

  const Options& options_;
  Pages& pages_;
  // Shared with calls that may be answered after the agent has gone.
  const std::shared_ptr<Desk> desk_ = std::make_shared<Desk>();
  Writer writer_;
  Mirror mirror_;
  std::atomic<uint64_t> refused_starts_ = 0;

  // The thread in work() owns the rest.
  Record record_{options_.plugin.run};
  // A short window may have no sample in it.
  Survey survey_{options_.host, record_,
                 std::max<Duration>(options_.interval, std::chrono::seconds(2)),
                 options_.ignored_xids};
  Cutter cutter_{survey_, record_, [this] { return mirror_.fetch_pods(); }};
  MpsDaemons mps_{options_.host, options_.plugin.run, survey_,
                  [this] { return mirror_.fetch_pods(); }};
  Warden warden_{writer_, options_.interval, options_.eviction_grace};
  std::map<std::string, Leavers> leavers_;
  Conditions conditions_;
  std::optional<Stance> stance_;
  std::vector<Holding> holdings_;
  uint32_t slots_ = 0;
  PluginOptions plugin_options_ = options_.plugin;
  std::unique_ptr<DevicePlugin> plugin_;
};

}  // namespace

void run(const Options& options, Client& client, net::Listener listener,
         const std::stop_token& stop) {
  Pages pages;
  const net::HttpServer server(std::move(listener), pages, {.max_connections = 64});
  Agent(options, client, pages).work(stop);
}

}  // namespace rateio::kube::agent
