// What the commands that talk to Kubernetes have in common.
#pragma once

#include "cli/command.h"
#include "kube/client/client.h"
#include "kube/scheduler/rules.h"
#include "net/address.h"

namespace rateio::cli {

// `own`, and then --kubeconfig and --context.
std::vector<Option> with_kube_options(std::vector<Option> own);
kube::ClientOptions client_options(const Given& given, std::string component);

Result<net::Address> read_address(const Given& given, std::string_view flag,
                                  net::Address otherwise);
// From --config, if that was given.
Result<std::optional<kube::Rules>> read_rules(const Given& given);

}  // namespace rateio::cli
