#include "kube/client/access.h"

#include <absl/strings/escaping.h>
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/scratch_folder.h"
#include "kube/objects/field.h"

namespace rateio::kube::access_test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

constexpr std::string_view kPem = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

std::string kubeconfig(std::string_view cluster, std::string_view user = "{}") {
  return fmt::format(R"(current-context: x
contexts:
- name: x
  context: {{cluster: c, user: u}}
clusters:
- name: c
  cluster: {}
users:
- name: u
  user: {}
)",
                     cluster, user);
}

class FindAccess : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    set_variable("HOME", folder);
    set_variable("KUBECONFIG", std::nullopt);
    set_variable("KUBERNETES_SERVICE_HOST", std::nullopt);
  }

  Result<Access> find(const std::optional<std::string>& context = {}) {
    return find_access({}, context, folder / "account");
  }
  Result<Access> read(std::string_view text) {
    write(".kube/config", text);
    return find();
  }
  Result<Access> read_user(std::string_view user) { return read(kubeconfig("{server: a}", user)); }

  static std::string server_of(const Result<Access>& access) {
    return access ? to_string(access->server) : access.error().message;
  }
};

TEST_F(FindAccess, TheFlagBeatsTheVariableWhichBeatsThePodWhichBeatsHome) {
  EXPECT_THAT(server_of(find()), HasSubstr("no cluster is configured"));
  set_variable("KUBERNETES_SERVICE_HOST", "fd00::1");
  set_variable("KUBERNETES_SERVICE_PORT", "6443");
  EXPECT_THAT(server_of(find()), HasSubstr("automountServiceAccountToken"));
  EXPECT_EQ(server_of(read(kubeconfig("{server: home}"))), "https://home:443");

  write("account/token", "t");
  write("account/ca.crt", kPem);
  write("account/namespace", "rateio-system\n");
  const Access pod = find().value();
  EXPECT_EQ(to_string(pod.server), "https://[fd00::1]:6443");
  EXPECT_EQ(pod.own_namespace, "rateio-system");
  EXPECT_EQ(pod.user.token.file, folder / "account/token");
  EXPECT_EQ(pod.authorities, kPem);
  EXPECT_EQ(server_of(find("x")), "https://home:443");

  set_variable("KUBECONFIG", write("listed", kubeconfig("{server: listed}")));
  EXPECT_EQ(server_of(find()), "https://listed:443");
  EXPECT_EQ(server_of(find_access(write("given", kubeconfig("{server: given}")), {})),
            "https://given:443");
}

TEST_F(FindAccess, TheFirstListedFileWinsEachNameAndKeepsItsOwnFolder) {
  write("one/config",
        "current-context: y\nusers: [{name: u, user: {tokenFile: token}}]\n"
        "contexts: [{name: y, context: {cluster: c, user: u, namespace: mine}}]");
  write("two/config", kubeconfig("{server: two, certificate-authority: ca}", "{token: lost}"));
  write("two/ca", kPem);
  write("empty");
  set_variable("KUBECONFIG", fmt::format(":{0}/missing:{0}/empty:{0}/one/config::{0}/two/config",
                                         folder.string()));
  const Access access = find().value();
  EXPECT_EQ(access.own_namespace, "mine");
  EXPECT_EQ(access.authorities, kPem);
  EXPECT_EQ(access.user.token.file, folder / "one/token");
  EXPECT_EQ(access.user.token.text, "");
  EXPECT_EQ(find("x")->own_namespace, "default");
  EXPECT_THAT(server_of(find("z")), HasSubstr(R"("z" is unknown; the choice is "x", "y")"));

  set_variable("KUBECONFIG", folder / "missing");
  EXPECT_THAT(server_of(find()), HasSubstr("names no file that exists"));
}

TEST_F(FindAccess, ReadsAFileFromWindows) {
  std::string text = "\xEF\xBB\xBF";
  for (const char c : kubeconfig("{server: a}", "\n    token: abc")) {
    text += c == '\n' ? "\r\n" : std::string(1, c);
  }
  EXPECT_EQ(read(text).value().user.token.text, "abc");
}

TEST_F(FindAccess, KeepsAGatewaysPathAndItsSettings) {
  const Access access =
      read(kubeconfig("{server: 'https://gate/v2/clusters/c-1/', tls-server-name: kubernetes, "
                      "insecure-skip-tls-verify: True, proxy-url: 'socks5://jump:1080'}",
                      "{as: ana, as-groups: [a, b], as-user-extra: {a/b: [c]}}"))
          .value();
  EXPECT_EQ(to_string(access.server), "https://gate:443/v2/clusters/c-1");
  EXPECT_EQ(access.tls_server_name, "kubernetes");
  EXPECT_FALSE(access.verifies);
  EXPECT_EQ(access.proxy, "socks5h://jump:1080");
  EXPECT_THAT(access.headers, ElementsAre("Impersonate-User: ana", "Impersonate-Group: a",
                                          "Impersonate-Group: b", "Impersonate-Extra-a%2Fb: c"));
}

TEST_F(FindAccess, KeepsCredentialsFromAServerWithoutTls) {
  EXPECT_FALSE(read(kubeconfig("{server: 'http://a'}", "{token: t}"))->user.token.is_given());
}

TEST_F(FindAccess, ReadsAPluginAndWhatItAsksToKnow) {
  const std::string cluster = fmt::format(
      "{{server: a, certificate-authority-data: {}, extensions: [{{name: "
      "client.authentication.k8s.io/exec, extension: {{audience: b}}}}]}}",
      absl::Base64Escape(kPem));
  const std::string user =
      "{exec: {apiVersion: client.authentication.k8s.io/v1beta1, command: bin/login, args: [get, "
      "1], env: [{name: A, value: b=c}], provideClusterInfo: true, interactiveMode: Never}}";
  const CredentialPlugin plugin = read(kubeconfig(cluster, user)).value().user.plugin.value();
  EXPECT_THAT(plugin.command, ElementsAre(folder / ".kube/bin/login", "get", "1"));
  EXPECT_THAT(plugin.variables, ElementsAre("A=b=c"));
  EXPECT_EQ(plugin.terminal, CredentialPlugin::Terminal::kNever);
  EXPECT_EQ(Field(plugin.cluster)["config"]["audience"].text(), "b");
  EXPECT_EQ(Field(plugin.cluster)["certificate-authority-data"].text(), absl::Base64Escape(kPem));
}

TEST_F(FindAccess, ARefusalNamesTheLineAndTheCauseButNoSecret) {
  const std::string data = absl::Base64Escape(kPem);
  const auto with_user = [](std::string_view user) { return kubeconfig("{server: a}", user); };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "no current-context is set"},
      {"SECRET", "config:1: the file is not a kubeconfig"},
      {"kind: Pod", "is not a kubeconfig"},
      {"users: SECRET", "config:1: users must be a list"},
      {"users: [{name: a}, {name: a}]", R"(users has "a" twice)"},
      {"current-context: x\ncontexts: [{name: x, context: {cluster: c}}]",
       R"(config:2: cluster "c" is unknown; none is defined)"},
      {kubeconfig("{}"), "config:7: server is missing"},
      {kubeconfig("{server: 'https://u:SECRET@a'}"), "with no user"},
      {kubeconfig("{server: a, proxy-url: 'http://u:SECRET@a:b'}"), "proxy-url is not"},
      {kubeconfig("{server: a, certificate-authority-data: DATA+OMITTED}"), "--raw"},
      {kubeconfig("{server: a, certificate-authority: config}"), "no certificate in PEM"},
      {kubeconfig("{server: a, insecure-skip-tls-verify: maybe}"), "must be true or false"},
      {kubeconfig(
           "{server: a, insecure-skip-tls-verify: true, certificate-authority-data: " + data + "}"),
       "cannot go with a certificate authority"},
      {with_user("{client-key: LS0tLS1CRUdJTSECRET}"), "contents go under client-key-data"},
      {with_user("{client-key-data: SECRET}"), "config:10: client-key-data is not a PEM"},
      {with_user("{client-certificate: a}"), "needs both"},
      {with_user("{token: [SECRET]}"), "token must be text"},
      {with_user("{username: a, password: SECRET}"), "password is not supported"},
      {with_user("{auth-provider: {name: gcp}}"), "use the provider's exec plugin"},
      {with_user("{exec: {apiVersion: client.authentication.k8s.io/v1alpha1}}"), "/v1beta1"},
      {with_user(R"({as: "a\nX: y"})"), "as must be one line"},
  };
  for (const auto& [text, words] : cases) {
    EXPECT_THAT(server_of(read(text)), AllOf(HasSubstr(words), Not(HasSubstr("SECRET")))) << text;
  }
}

}  // namespace
}  // namespace rateio::kube::access_test
