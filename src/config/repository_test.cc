#include "config/repository.h"

#include <gmock/gmock.h>

#include "config/hub.h"
#include "config/scratch_folder.h"
#include "config/triton/options.h"

namespace rateio::config::repository_test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;

class Repositories : public ScratchFolder {
 protected:
  // The versions of the model "m", given this config.
  std::vector<Model> read(std::string_view config) {
    write("m/config.pbtxt", config);
    return read_repository(folder).value().models.at(0);
  }

  std::vector<int64_t> versions(std::string_view config) {
    std::vector<int64_t> numbers;
    for (const Model& model : read(config)) numbers.push_back(model.version);
    return numbers;
  }
};

TEST_F(Repositories, ServeTheVersionsThatThePolicySelects) {
  for (const std::string name : {"1", "2", "10", "011", "old"}) write("m/" + name + "/model.onnx");
  EXPECT_THAT(versions(""), ElementsAre(10));
  EXPECT_THAT(versions("version_policy { latest { num_versions: 2 } }"), ElementsAre(2, 10));
  EXPECT_THAT(versions("version_policy { all {} }"), ElementsAre(1, 2, 10));
  const std::vector<Model> chosen = read("version_policy { specific { versions: [7, 1] } }");
  EXPECT_EQ(chosen.at(0).problem, std::nullopt);
  EXPECT_THAT(chosen.at(1).problem, Optional(HasSubstr("7/model.onnx does not exist")));
}

TEST_F(Repositories, FindTheModelInAFolderOrUnderAnotherName) {
  const fs::path nested = write("m/1/model.onnx/model.onnx");
  const fs::path renamed = write("m/1/other.onnx");
  EXPECT_EQ(to_string(read("").at(0).source), nested);
  EXPECT_EQ(to_string(read("default_model_filename: 'other.onnx'").at(0).source), renamed);
}

TEST_F(Repositories, AddTheBatchAxisOnlyWithAMaxBatchSize) {
  write("m/1/model.onnx");
  const std::string input = "input { name: 'x' data_type: TYPE_STRING dims: [-1, 3] }";
  const TritonConfig batched =
      read("\xEF\xBB\xBFmax_batch_size: 8\r\n" + input).at(0).triton.value();
  EXPECT_EQ(batched.max_batch_size, 8);
  EXPECT_EQ(batched.signature.inputs.at(0).type, DataType::kBytes);
  EXPECT_THAT(batched.signature.inputs.at(0).shape, ElementsAre(-1, -1, 3));
  const TritonConfig plain = read(input).at(0).triton.value();
  EXPECT_EQ(plain.max_batch_size, 0);
  EXPECT_THAT(plain.signature.inputs.at(0).shape, ElementsAre(-1, 3));
  EXPECT_EQ(read("max_batch_size: 0").at(0).triton.value().max_batch_size, 0);
  EXPECT_EQ(read("backend: 'onnxruntime'").at(0).triton.value().max_batch_size, std::nullopt);
}

TEST_F(Repositories, LetAModelWithABadConfigFailAlone) {
  write("m/1/model.onnx");
  write("sound/1/model.onnx");
  for (const auto& [config, problem] : std::vector<std::pair<std::string, std::string>>{
           {"\nmax_batchsize: 8",
            R"(2: unknown field "max_batchsize"; did you mean "max_batch_size)"},
           {"input {\n data_type: FP32\n\n}",
            R"(2: data_type: unknown value "FP32"; did you mean "TYPE_FP32"?)"},
           {"\ninput {", "2: Expected"},
           {"\nname: 'other'", R"(2: name: "other" differs from the name of its folder, "m")"},
           {"platform: 'tensorrt_plan'", "1: platform: "},
           {"sequence_batching {}", "1: sequence_batching: "},
           {"max_batch_size: -1", "1: max_batch_size: must be from 0"},
           {"default_model_filename: '../x'", "1: default_model_filename: "},
           {"version_policy { latest {} }", "1: version_policy: "},
           {"dynamic_batching { priority_levels: 3 }",
            "1: dynamic_batching: default_priority_level"},
           {"input [{ name: 'a' data_type: TYPE_BOOL },\n { name: 'b' }]",
            R"(2: data_type: tensor "b" needs a type)"},
           {"output { name: 'y' data_type: TYPE_BOOL\n dims: [0] }", "2: dims: "},
           {"output { name: 'y' data_type: TYPE_BOOL dims: 2\n reshape {} }", "2: reshape: "},
           {"input { name: 'x' data_type: TYPE_BOOL dims: [2, -1] reshape { shape: [-1, 2] } }",
            "1: reshape: "},
           {"max_batch_size: ${rows}", "1: Expected integer, got: $; this looks like a template"},
           {"dynamic_batching { priority_levels: 2 default_priority_level: 1\n"
            "preserve_ordering: true }",
            "1: dynamic_batching: preserve_ordering"}}) {
    EXPECT_THAT(read(config).at(0).problem, Optional(HasSubstr("m/config.pbtxt:" + problem)));
    EXPECT_EQ(read_repository(folder).value().models.at(1).at(0).problem, std::nullopt);
  }
}

TEST_F(Repositories, IgnoreABadFieldThatChangesNoAnswer) {
  write("m/1/model.onnx");
  for (const auto& [config, why] : std::vector<std::pair<std::string, std::string>>{
           {"output { name: 'y' data_type: TYPE_FP32 label_filename: '../l' }",
            "1: label_filename: must name a file in"},
           {"parameters { key: 'execution_mode' value { string_value: '2' } }",
            "1: parameters: execution_mode must be 0 or 1"},
           {"instance_group { kind: KIND_CPU gpus: 0 }", "KIND_CPU has none"},
           {"instance_group [{ count: 2147483647 }, { count: 2147483647 }]", "one copy"},
           {"optimization { execution_accelerators { cpu_execution_accelerator { name: 'x' } } }",
            R"("x" is not "openvino")"},
           {"optimization { execution_accelerators { gpu_execution_accelerator { name: 'tensorrt'"
            "parameters { key: 'precision_mode' value: 'fp8' } } } }",
            R"(not "fp8")"},
           {"max_batch_size: 2 model_warmup { batch_size: 3 }", "1: batch_size: must be at most 2"},
           {"model_warmup { batch_size: 1 inputs { key: 'x' value {"
            "data_type: TYPE_FP32 dims: -1 zero_data: true } } }",
            R"(1: inputs: "x" needs the size of every dimension)"},
           {"model_warmup { batch_size: 1 inputs { key: 'x' value {"
            "data_type: TYPE_FP32 dims: 1000000000 zero_data: true } } }",
            R"(1: inputs: "x" takes the run's inputs over the limit)"}}) {
    const Model model = read(config).at(0);
    EXPECT_EQ(model.problem, std::nullopt);
    EXPECT_THAT(options_of(model).ignored,
                ElementsAre(testing::Field(&IgnoredField::why, HasSubstr(why))));
  }
}

TEST_F(Repositories, PassOverWhatIsNoModel) {
  for (const char* name : {"m/1/model.onnx", ".git/1/model.onnx", "README.md", "docs/index.md"}) {
    write(name);
  }
  const Repository repository = read_repository(folder).value();
  EXPECT_EQ(repository.models.size(), 1);
  EXPECT_THAT(repository.warnings, ElementsAre(HasSubstr("docs is passed over")));
}

TEST_F(Repositories, ExplainAWrongLayout) {
  write("flat/model.onnx");
  write("m/1/model.onnx");
  EXPECT_THAT(read_repository(folder).value().models.at(0).at(0).problem,
              Optional(HasSubstr("no numbered version folder")));
  EXPECT_THAT(read_repository(folder / "m").error_or(Error{}).message,
              HasSubstr("is the folder of one model"));
}

TEST_F(Repositories, TranslateTheRuntimesSettings) {
  const auto tuning = [&](std::string_view config) {
    return tuning_key(options_of(read(config).at(0)).tuning);
  };
  EXPECT_EQ(tuning("optimization { graph { level: 0 } }"), "");
  EXPECT_EQ(tuning("parameters { key: 'cudnn_conv_algo_search' value { string_value: '2' } }"),
            R"( "cudnn_conv_algo_search"="DEFAULT")");
  EXPECT_EQ(tuning(R"(optimization { execution_accelerators { gpu_execution_accelerator [
      { name: "tensorrt" parameters { key: "precision_mode" value: "FP16" }
                         parameters { key: "max_workspace_size_bytes" value: "8" } },
      { name: "cuda" parameters { key: "use_tf32" value: "0" }
                     parameters { key: "gpu_external_alloc" value: "1" } }] } })"),
            R"( "use_tf32"="0" tensorrt "trt_max_workspace_size"="8" "trt_fp16_enable"="1")");
}

TEST_F(Repositories, GiveAProviderOnlyWhatItCanParse) {
  const auto passed = [&](const std::string& provider, const std::string& key,
                          const std::string& value) {
    const Model model =
        read("optimization { execution_accelerators { gpu_execution_accelerator { name: '" +
             provider + "' parameters { key: '" + key + "' value: '" + value + "' } } } }")
            .at(0);
    const TritonOptions& options = options_of(model);
    const auto given = options.tuning.tensorrt.value_or(options.tuning.cuda);
    EXPECT_EQ(given.empty(),
              std::ranges::contains(options.ignored, provider + "." + key, &IgnoredField::field));
    return given.empty() ? "nothing" : given[0].key + "=" + given[0].value;
  };
  EXPECT_EQ(passed("cuda", "use_tf32", "OFF"), "use_tf32=0");
  EXPECT_EQ(passed("cuda", "use_tf32", "maybe"), "nothing");
  EXPECT_EQ(passed("cuda", "cudnn_conv_algo_search", "2"), "cudnn_conv_algo_search=DEFAULT");
  EXPECT_EQ(passed("cuda", "cudnn_conv_algo_search", "quick"), "nothing");
  EXPECT_EQ(passed("cuda", "sdpa_kernel", "4294967296"), "nothing");
  EXPECT_EQ(passed("tensorrt", "int8_use_native_calibration_table", "ON"),
            "trt_int8_use_native_calibration_table=1");
  EXPECT_EQ(passed("tensorrt", "trt_auxiliary_streams", "-1"), "trt_auxiliary_streams=-1");
  EXPECT_EQ(passed("tensorrt", "trt_engine_cache_path", "/a b"), "trt_engine_cache_path=/a b");
  EXPECT_EQ(passed("tensorrt", "trt_engine_cache_path", ""), "nothing");
  EXPECT_EQ(passed("tensorrt", "trt_builder_optimization_level", "6"), "nothing");
  EXPECT_EQ(passed("tensorrt", "max_workspace_size_bytes", "1GB"), "nothing");
  EXPECT_EQ(passed("tensorrt", "trt_engine_cache_enabled", "1"), "nothing");
  EXPECT_EQ(passed("tensorrt", "trt_onnx_bytestream", "4096"), "nothing");
}

TEST_F(Repositories, LimitCoresOnlyWhereTritonWould) {
  const auto cores = [&](const std::string& config) {
    return options_of(read(config).at(0)).most_cores;
  };
  const std::string threads =
      "parameters { key: 'intra_op_thread_count' value { string_value: '4' } }";
  EXPECT_EQ(cores("instance_group { count: 1 kind: KIND_CPU }"), std::nullopt);
  EXPECT_EQ(cores(threads + "instance_group { count: 3 kind: KIND_CPU }"), 12);
  EXPECT_EQ(cores(threads), 8);
  EXPECT_EQ(cores(threads + "instance_group { count: 1 kind: KIND_GPU }"), std::nullopt);
}

}  // namespace
}  // namespace rateio::config::repository_test
