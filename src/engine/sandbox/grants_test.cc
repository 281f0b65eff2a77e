#include "engine/sandbox/grants.h"

#include <gmock/gmock.h>

#include "config/scratch_folder.h"
#include "engine/entries.h"
#include "engine/sandbox/sandbox.h"

namespace rateio::engine::sandbox::grants_test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Grants : public config::ScratchFolder {
 protected:
  void SetUp() override {
    ScratchFolder::SetUp();
    config.tenants = {{.name = "own", .sandboxed = true}, {.name = "other"}};
    config.hub_cache = folder / "state/hub";
    config.graph_cache.folder = folder / "state/graphs";
    config.sandboxes.secrets = {write("rateio.yaml"), write("own.onnx.key")};
    config.models = {{.source = write("other.onnx"), .tenants = {"other"}}};
  }

  // Empty if the files are granted.
  std::string refusal(const fs::path& model, std::vector<fs::path> weights = {}) const {
    const auto granted = grant_files(config, SandboxId{0}, model, {model, std::move(weights)});
    return granted ? "" : granted.error().message;
  }

  fs::path link(const std::string& name, const fs::path& target) const {
    fs::create_directories((folder / name).parent_path());
    fs::create_symlink(target, folder / name);
    return folder / name;
  }

  config::Config config;
};

TEST_F(Grants, InASharedFolderGivesOnlyWeightsThatAreNamedAfterTheModel) {
  const fs::path model = write("own.onnx");
  EXPECT_EQ(refusal(model, {write("own.onnx.data"), write("own.onnx_data")}), "");
  EXPECT_THAT(refusal(model, {write("other.onnx.data")}), HasSubstr("a folder of its own"));
  EXPECT_THAT(refusal(model, {link("own.onnx.more", "other.onnx.data")}), HasSubstr("of its own"));
  for (const char* name : {"other.onnx", "rateio.yaml", "own.onnx.key", "state/hub/o/r/m.onnx"}) {
    EXPECT_THAT(refusal(model, {write(name)}), HasSubstr("a config, a key, a cache or another"));
  }
}

TEST_F(Grants, InAFolderOfItsOwnGivesAllThatStaysWithin) {
  const fs::path model = write("own/model.onnx");
  EXPECT_EQ(refusal(model, {write("own/parts/0"), link("own/1", "parts/0")}), "");
  EXPECT_THAT(refusal(model, {link("own/2", "../rateio.yaml")}), HasSubstr("leads out"));
  EXPECT_THAT(refusal(model, {folder / "own/../rateio.yaml"}), HasSubstr("leads out"));
  EXPECT_THAT(refusal(model, {folder / "own/parts"}), HasSubstr("not a plain file"));
}

TEST_F(Grants, DoesNotFollowALinkToAnotherTenantsModel) {
  EXPECT_THAT(refusal(link("own.onnx", "other.onnx")), HasSubstr("another tenant's model"));
  EXPECT_THAT(refusal(link("own/model.onnx", "../other.onnx")), HasSubstr("leads out"));
  EXPECT_THAT(refusal(link("own/1", "..") / "other.onnx"), HasSubstr("another tenant's model"));
}

TEST_F(Grants, FollowsTheLinksOfTheHubsOwnCache) {
  write("models--o--r/blobs/1f");
  EXPECT_EQ(refusal(link("models--o--r/snapshots/9a/model.onnx", "../../blobs/1f")), "");
}

TEST_F(Grants, GivesAModelsOwnWorkerWhatItsLinkLeadsToUnlessThatIsASecret) {
  const auto granted = [&](const fs::path& model) {
    return grant_files(config, worker_of(ModelId{}), model, {model});
  };
  write("store/chat.gguf", "weights");
  EXPECT_EQ(granted(link("models/chat.gguf", "../store/chat.gguf")).value().size, Bytes{7});
  EXPECT_FALSE(granted(link("models/odd.gguf", "../rateio.yaml")));
}

TEST_F(Grants, PartsTheCacheBetweenWorkers) {
  config.tenants.push_back({.name = "Own", .sandboxed = true});
  config.tenants.push_back({.name = "another"});
  config.graph_cache.size = mebibytes(300);
  std::map<fs::path, Bytes> caches;
  for (const config::GraphCache& cache :
       {shared_cache_of(config), cache_of(config, SandboxId{0}), cache_of(config, SandboxId{2})}) {
    caches[cache.folder] = cache.size;
  }
  EXPECT_EQ(cache_of(config, worker_of(ModelId{1})).size, Bytes{});
  EXPECT_THAT(caches, testing::AllOf(testing::SizeIs(3),
                                     testing::Each(testing::Pair(testing::_, mebibytes(100)))));
}

}  // namespace
}  // namespace rateio::engine::sandbox::grants_test
