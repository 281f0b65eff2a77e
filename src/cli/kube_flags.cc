#include "cli/kube_flags.h"

#include "config/listen.h"
#include "config/text_file.h"

namespace rateio::cli {

std::vector<Option> with_kube_options(std::vector<Option> own) {
  own.push_back({"--kubeconfig", "FILE",
                 "Default: $KUBECONFIG, the pod's service account, or ~/.kube/config"});
  own.push_back({"--context", "NAME", "Of the kubeconfig; default its current one"});
  return own;
}

kube::ClientOptions client_options(const Given& given, std::string component) {
  return {given.one("--kubeconfig"), given.one("--context"), std::move(component)};
}

Result<net::Address> read_address(const Given& given, std::string_view flag,
                                  net::Address otherwise) {
  if (!given.has(flag)) return otherwise;
  Result<net::Address> address = config::parse_address(*given.one(flag));
  if (!address) return fail(Code::kInvalid, "{}: {}", flag, address.error().message);
  return address;
}

Result<std::optional<kube::Rules>> read_rules(const Given& given) {
  const std::optional<std::string> file = given.one("--config");
  if (!file) return std::nullopt;
  return kube::parse_rules(RATEIO_TRY(config::read_text_file(*file)), *file);
}

}  // namespace rateio::cli
