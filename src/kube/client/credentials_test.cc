#include "kube/client/credentials.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include "config/scratch_folder.h"
#include "kube/objects/field.h"

namespace rateio::kube::credentials_test {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr Time kStart{24h};
constexpr std::string_view kVersion = "client.authentication.k8s.io/v1";

using KeepCredentials = config::ScratchFolder;

std::string token_at(Credentials& credentials, Duration time) {
  const Result<Credentials::Shared> got = credentials.get(kStart + time, {});
  return got ? (*got)->token : got.error().message;
}

CredentialPlugin shell(const std::string& script) {
  return {.api_version = std::string(kVersion),
          .command = {"sh", "-c", script},
          .terminal = CredentialPlugin::Terminal::kNever};
}

std::string printing(std::string_view status) {
  return fmt::format(
      "cat <<END\n{{\"kind\": \"ExecCredential\", \"apiVersion\": \"{}\", \"status\": {}}}\nEND",
      kVersion, status);
}

// Its tokens are "1", "2" and so on.
CredentialPlugin counting(const std::filesystem::path& folder, std::string_view more = "") {
  CredentialPlugin plugin =
      shell("echo >>\"$RUNS\"\n" +
            printing(fmt::format(R"x({{"token": "$(wc -l <"$RUNS")"{}}})x", more)));
  plugin.variables = {"RUNS=" + (folder / "runs").string()};
  return plugin;
}

TEST_F(KeepCredentials, ATokenFileIsReadEachMinuteAndAtOnceAfterARefusal) {
  Credentials credentials({.token = {.file = write("token", "first\n")}});
  EXPECT_EQ(token_at(credentials, 0s), "first");
  write("token", "second");
  EXPECT_EQ(token_at(credentials, 59s), "first");
  EXPECT_EQ(token_at(credentials, 90s), "second");

  const Credentials::Shared second = credentials.get(kStart + 90s, {}).value();
  EXPECT_FALSE(credentials.replace(second, kStart + 91s, {}));
  write("token", "third");
  EXPECT_TRUE(credentials.replace(credentials.get(kStart + 92s, {}).value(), kStart + 92s, {}));
  EXPECT_EQ(token_at(credentials, 92s), "third");
  EXPECT_TRUE(credentials.replace(second, kStart + 92s, {})) << "a call that was slow to fail";
}

TEST_F(KeepCredentials, ATokenOutlastsItsFileUntilItIsRefused) {
  Credentials credentials({.token = {.file = write("token", "first")}});
  const Credentials::Shared first = credentials.get(kStart, {}).value();
  write("token", "");
  EXPECT_EQ(token_at(credentials, 2min), "first");
  EXPECT_FALSE(credentials.replace(first, kStart + 3min, {}));
  EXPECT_THAT(token_at(credentials, 3min), HasSubstr("token: is empty"));
  write("token", "second");
  EXPECT_EQ(token_at(credentials, 4min), "second");
}

TEST_F(KeepCredentials, ATokenCannotAddAHeader) {
  Credentials credentials({.token = {.text = "SECRET\r\nImpersonate-User: root"}});
  EXPECT_THAT(token_at(credentials, 0s), AllOf(HasSubstr("line break"), Not(HasSubstr("SECRET"))));
}

TEST_F(KeepCredentials, APluginRunsAgainShortlyBeforeItsTokenEnds) {
  const std::string end = to_timestamp(std::chrono::system_clock::now().time_since_epoch() + 15min);
  Credentials credentials(
      {.plugin = counting(folder, fmt::format(R"(, "expirationTimestamp": "{}")", end))});
  EXPECT_EQ(token_at(credentials, 0s), "1");
  EXPECT_EQ(token_at(credentials, 13min), "1");
  EXPECT_EQ(token_at(credentials, 15min), "2");
}

TEST_F(KeepCredentials, ARefusalRunsAPluginAgainButNotInALoop) {
  Credentials credentials({.plugin = counting(folder)});
  EXPECT_EQ(token_at(credentials, 0s), "1");
  EXPECT_TRUE(credentials.replace(credentials.get(kStart + 9h, {}).value(), kStart + 9h, {}));
  EXPECT_FALSE(credentials.replace(credentials.get(kStart + 9h, {}).value(), kStart + 9h, {}));
  EXPECT_EQ(token_at(credentials, 9h), "2");
  EXPECT_EQ(token_at(credentials, 10h), "3");
}

TEST(RunPlugin, TellsItWhatIsWanted) {
  CredentialPlugin plugin =
      shell(printing(R"x({"token": "$(echo "$KUBERNETES_EXEC_INFO" | tr -d \")"})x"));
  plugin.cluster = object({{"server", "a"}});
  EXPECT_THAT(run_plugin(plugin, {}).value().credential.token,
              HasSubstr("spec:{interactive:false,cluster:{server:a}}"));
}

TEST(RunPlugin, AFailureNamesTheCauseButNothingThatWasPrinted) {
  const std::vector<std::pair<CredentialPlugin, std::string>> cases = {
      {shell("echo SECRET; exit 3"), R"(plugin "sh" ended with status 3)"},
      {shell("kill $$"), "was ended by signal 15"},
      {shell("echo SECRET"), "did not print an ExecCredential"},
      {shell(printing("{}")), "neither a token nor a certificate"},
      {shell("exec yes SECRET"), "printed more than the limit of 1"},
      {{.command = {"no-such-login"}, .install_hint = "Install it\nfirst.\n"}, "Install it first."},
  };
  for (const auto& [plugin, words] : cases) {
    EXPECT_THAT(run_plugin(plugin, {}).error().message,
                AllOf(HasSubstr(words), Not(HasSubstr("SECRET"))));
  }
}

TEST(RunPlugin, StoppingEndsIt) {
  const std::stop_source source;
  source.request_stop();
  EXPECT_EQ(run_plugin(shell("exec sleep 600"), source.get_token()).error().code, Code::kCancelled);
}

}  // namespace
}  // namespace rateio::kube::credentials_test
