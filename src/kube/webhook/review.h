// Answers the API server's AdmissionReviews.
#pragma once

#include "kube/webhook/admission.h"

namespace rateio::kube {

struct ReviewAnswer {
  // An AdmissionReview.
  Json body;
  // It is a refusal, which other nodes or tenants might not have led to.
  bool blames_cluster = false;
};

// Whether it is an AdmissionReview that can be answered.
bool is_review(Field review);

// Of a pod or of a workload. Anything else is allowed.
ReviewAnswer answer_review(Field review, const Terms& terms);

}  // namespace rateio::kube
