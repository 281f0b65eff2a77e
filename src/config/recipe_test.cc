#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "config/encoder.h"
#include "config/hub.h"
#include "config/source.h"

namespace rateio::config::recipe_test {
namespace {

using Files = std::map<std::string, std::string>;
using testing::HasSubstr;

constexpr auto kModules = R"([{"type": "sentence_transformers.models.Pooling", "path": "p"}])";

JsonFiles reader_of(const Files& files) {
  return [files](const std::string& name) {
    return files.contains(name) ? wire::parse_json(files.at(name)) : wire::Json();
  };
}

// Every other repository pools by the first token.
Result<Recipe> recipe_of(const Files& own, std::string_view repository = "",
                         const Encoder& encoder = {}) {
  return work_out_recipe(encoder, repository, reader_of(own), [](const Source&) {
    return reader_of({{"modules.json", kModules}, {"p/config.json", R"({"pooling_mode": "cls"})"}});
  });
}

TEST(Recipe, FollowsTheBaseOfAnExportOnly) {
  const Files files{{"config.json", R"({"_name_or_path": "maker/Tiny"})"}};
  EXPECT_EQ(recipe_of(files, "acme/tiny")->pooling, Recipe::Pooling::kCls);
  EXPECT_EQ(recipe_of(files, "acme/Tiny-ONNX")->pooling, Recipe::Pooling::kCls);
  EXPECT_EQ(recipe_of(files, "acme/tiny-for-law")->pooling, Recipe::Pooling::kMean);
  EXPECT_EQ(recipe_of(files, "acme/tiny", {.follows_base = false})->pooling,
            Recipe::Pooling::kMean);
  EXPECT_THAT(describe(*recipe_of(files)), HasSubstr("no modules.json"));
}

TEST(Recipe, KeepsWithinThePositionsOfTheModel) {
  EXPECT_EQ(recipe_of({})->max_tokens, 512);
  EXPECT_EQ(recipe_of({{"config.json", R"({"model_type": "mpnet", "max_position_embeddings": 66})"},
                       {"tokenizer_config.json",
                        R"({"model_max_length": 1000000000000000019884624838656})"}})
                ->max_tokens,
            64);
}

TEST(Recipe, TakesSpecialTokensFromTheConfigOnlyWhereTransformersDoes) {
  const auto frame = [](const std::string& members) {
    const auto found = recipe_of({{"tokenizer_config.json", "{" + members + "}"}})->frame;
    return found ? found->before + " text " + found->after : "as in tokenizer.json";
  };
  const std::string adds = R"("add_eos_token": true, "eos_token": {"content": "E"}, )";
  EXPECT_EQ(frame(R"("tokenizer_class": "GemmaTokenizer")"), "<bos> text ");
  EXPECT_EQ(frame(adds + R"("tokenizer_class": "LlamaTokenizerFast", "bos_token": "B")"),
            "B text E");
  EXPECT_EQ(frame(adds + R"("tokenizer_class": "LlamaTokenizer", "add_bos_token": false)"),
            " text E");
  EXPECT_EQ(frame(adds + R"("tokenizer_class": "Qwen2Tokenizer", "auto_map": {})"), " text E");
  EXPECT_EQ(frame(adds + R"("tokenizer_class": "Qwen2Tokenizer")"), "as in tokenizer.json");
}

TEST(Recipe, FindsTheSettingsOfAnOlderModel) {
  const auto* modules = R"([{"type": "sentence_transformers.models.Transformer", "path": "0_T"}])";
  EXPECT_EQ(recipe_of({{"modules.json", modules},
                       {"0_T/sentence_roberta_config.json", R"({"max_seq_length": 75})"}})
                ->max_tokens,
            75);
}

TEST(Recipe, NamesWhatItCannotApply) {
  const auto obstacle = [](const char* pooling, const Encoder& encoder = {}) {
    return recipe_of({{"modules.json", kModules}, {"p/config.json", pooling}}, "", encoder)
        ->obstacle;
  };
  EXPECT_EQ(obstacle(R"({"pooling_mode": ["max"], "include_prompt": false})"), "");
  EXPECT_THAT(obstacle(R"({"pooling_mode": ["max", "cls"]})"), HasSubstr("exactly one"));
  const Files apart{{"modules.json", kModules}, {"p/config.json", R"({"include_prompt": false})"}};
  EXPECT_THAT(recipe_of(apart, "", {.prompt = "query: "}).error().message, HasSubstr("prompts"));
  EXPECT_THAT(recipe_of({{"modules.json", kModules}})->obstacle, HasSubstr("p/config.json"));
  const Files tanh{{"config.json", R"({"sentence_transformers": {"activation_fn": "a.Tanh"}})"}};
  EXPECT_THAT(recipe_of(tanh).error().message, HasSubstr("encoder.activation"));
  EXPECT_TRUE(recipe_of(tanh, "", {.has_sigmoid = false}));
}

TEST(Recipe, ARepositoryStandsForItsOnnxExport) {
  for (const auto& [name, meant] :
       Files{{"hf://a/b", "hf://a/b/onnx/model.onnx"},
             {"hf://a/b@v2/", "hf://a/b@v2/onnx/model.onnx"},
             {"hf://a/b@refs/pr/1", "hf://a/b@refs%2Fpr%2F1/onnx/model.onnx"}}) {
    const Model model = *parse_model_argument(name, "/");
    EXPECT_EQ(model.name, "b");
    EXPECT_EQ(to_string(model.source), meant);
    EXPECT_TRUE(model.encoder->is_declared);
  }
  EXPECT_FALSE(parse_model_argument("hf://a/b/x", "/")->encoder);
}

}  // namespace
}  // namespace rateio::config::recipe_test
