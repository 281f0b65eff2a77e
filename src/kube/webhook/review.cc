#include "kube/webhook/review.h"

#include <absl/strings/escaping.h>

#include <algorithm>

#include "kube/webhook/pod_edit.h"

namespace rateio::kube {
namespace {

// The API server cuts warnings short once they come to 4,096 characters.
constexpr size_t kMostWarnings = 16;

bool is_about_pod(Field request) { return request["resource"]["resource"].text() == "pods"; }

Verdict verdict_on(Field request, const Terms& terms) {
  const Field sent = request["object"];
  const std::string_view space = request["namespace"].text();
  if (!is_about_pod(request)) {
    const Field job = sent["spec"]["jobTemplate"];
    const Field pod = (job ? job : sent)["spec"]["template"];
    return pod ? admit_template(*pod.json(), space, terms) : Verdict();
  }
  if (request["subResource"].text() == "ephemeralcontainers") {
    return admit_debugger(*sent.json(), request["oldObject"]);
  }
  if (request["operation"].text() == "CREATE") return admit_pod(*sent.json(), space, terms);
  return {keep_rewriting(*sent.json(), request["oldObject"], terms.defaults)};
}

}  // namespace

bool is_review(Field review) {
  return !review["request"]["uid"].text().empty() && review["request"]["object"];
}

ReviewAnswer answer_review(Field review, const Terms& terms) {
  const Field request = review["request"];
  const Verdict verdict = verdict_on(request, terms);
  Json response = object({{"uid", request["uid"].text()}, {"allowed", verdict.refusal.empty()}});
  if (!verdict.refusal.empty()) {
    const std::string subject = is_about_pod(request) ? "the pod " : "the template's pod ";
    member(response, "status") =
        object({{"code", 403}, {"reason", "Forbidden"}, {"message", subject + verdict.refusal}});
  } else if (is_about_pod(request)) {
    if (Json::Array patch = patch_between(*request["object"].json(), verdict.pod); !patch.empty()) {
      member(response, "patchType") = {"JSONPatch"};
      member(response, "patch") = {absl::Base64Escape(wire::to_string({std::move(patch)}))};
    }
  }
  for (const std::string& warning : verdict.warnings | std::views::take(kMostWarnings)) {
    append(member(response, "warnings"), warning);
  }
  return {object({{"apiVersion", "admission.k8s.io/v1"},
                  {"kind", "AdmissionReview"},
                  {"response", std::move(response)}}),
          verdict.blames_cluster};
}

}  // namespace rateio::kube
