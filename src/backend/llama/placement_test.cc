// From a file's header to its layout.
#include "backend/llama/placement.h"

#include <gtest/gtest.h>

#include <random>
#include <utility>

#include "backend/llama/sizing.h"

namespace rateio::backend::llama::placement_test {
namespace {

using CacheType = config::Language::CacheType;

constexpr Bytes gibibytes(uint64_t count) { return {count << 30}; }

std::string bytes_of(uint64_t number, size_t width) {
  return {reinterpret_cast<const char*>(&number), width};
}

std::string text_of(const std::string& text) { return bytes_of(text.size(), 8) + text; }

// Writes a header whose tensors are all of half precision.
class File {
 public:
  File& set(const std::string& key, uint32_t number) {
    values_[key] = bytes_of(4, 4) + bytes_of(number, 4);
    return *this;
  }
  File& set(const std::string& key, const std::string& text) {
    values_[key] = bytes_of(8, 4) + text_of(text);
    return *this;
  }
  File& set_each(const std::string& key, const std::vector<uint32_t>& numbers) {
    values_[key] = bytes_of(9, 4) + bytes_of(4, 4) + bytes_of(numbers.size(), 8);
    for (const uint32_t number : numbers) values_[key] += bytes_of(number, 4);
    return *this;
  }
  File& add(const std::string& name, uint64_t row, uint64_t rows, uint32_t type = 1) {
    tensors_ += text_of(name) + bytes_of(2, 4) + bytes_of(row, 8) + bytes_of(rows, 8) +
                bytes_of(type, 4) + bytes_of(data_, 8);
    data_ += 2 * row * rows;
    ++count_;
    return *this;
  }

  std::string header() const {
    std::string bytes = "GGUF" + bytes_of(3, 4) + bytes_of(count_, 8) + bytes_of(values_.size(), 8);
    for (const auto& [key, value] : values_) bytes += text_of(key) + value;
    return bytes + tensors_;
  }
  Bytes size() const { return {(header().size() + 31) / 32 * 32 + data_}; }
  GgufHeader parsed() const { return parse_header(header(), size()).value().value(); }

 private:
  std::map<std::string, std::string> values_;
  std::string tensors_;
  uint64_t count_ = 0;
  uint64_t data_ = 0;
};

// Two layers with four heads of 32 numbers, and tied embeddings.
File small_file() {
  File file;
  file.set("general.architecture", "x").set("x.block_count", 2).set("x.context_length", 2048);
  file.set("x.embedding_length", 128).set("x.attention.head_count", 4);
  file.set_each("tokenizer.ggml.tokens", std::vector<uint32_t>(10));
  file.add("token_embd.weight", 128, 10).add("blk.0.attn_output.weight", 128, 128);
  return file;
}

Result<Outline> outline_of(const File& file, std::string_view name = "m.gguf",
                           const HeaderReader& read = {}) {
  return read_outline(file.parsed(), name, read);
}

template <typename T>
testing::AssertionResult says(const Result<T>& result, std::string_view words) {
  if (!result && result.error().message.contains(words)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << (result ? "accepted" : result.error().message);
}

// As Llama 3 with 8 billion weights, in a little over 8 GiB.
Outline large() {
  const Outline::Layer layer{.weights = mebibytes(224),
                             .largest_tensor = mebibytes(60),
                             .heads = 32,
                             .key_length = 128,
                             .value_length = 128,
                             .keys = 1024,
                             .values = 1024,
                             .activations = 43'008};
  return {.trained_context = 131'072,
          .embedding = 4096,
          .vocabulary = 128'256,
          .layers = std::vector(32, layer),
          .input = mebibytes(532),
          .output = mebibytes(532),
          .active_parameters = 7'500'000'000};
}

std::vector<Site> cards(const std::vector<Bytes>& rooms) {
  std::vector<Site> sites;
  sites.reserve(rooms.size());
  for (uint32_t id = 0; id < rooms.size(); ++id) sites.push_back({DeviceId{id}, true, rooms[id]});
  return sites;
}

Result<Layout> on_cores(const Outline& outline, Bytes room, const config::Language& settings = {},
                        std::optional<uint32_t> sequences = {}) {
  return lay_out(outline, settings, sequences, std::vector{Site{.room = room}});
}

TEST(GgufHeader, AsksForMoreUntilItHasAllAndKnowsAFileThatIsCutShort) {
  const File file = small_file();
  const std::string header = file.header();
  for (size_t size = 0; size < header.size(); ++size) {
    EXPECT_FALSE(parse_header(header.substr(0, size), file.size()).value());
    EXPECT_TRUE(
        says(parse_header(header.substr(0, size), {size}), size < 4 ? "not a" : "cut short"));
  }
  EXPECT_TRUE(says(parse_header(header, file.size() - Bytes{1}), "before the end of tensor"));
}

TEST(GgufHeader, RefusesCountsBeyondItsLimitsAtOnce) {
  const auto parse = [](const std::string& rest) {
    return parse_header("GGUF" + bytes_of(3, 4) + rest, gibibytes(100));
  };
  const std::string one_key = bytes_of(0, 8) + bytes_of(1, 8);
  EXPECT_TRUE(says(parse(bytes_of(UINT64_MAX, 8) + bytes_of(0, 8)), "limits are 65536 and 4096"));
  EXPECT_TRUE(says(parse(one_key + bytes_of(1 << 20, 8)), "the limit is 1024"));
  EXPECT_TRUE(
      says(parse(one_key + text_of("k") + bytes_of(8, 4) + bytes_of(1 << 30, 8)), "128 MiB"));
  EXPECT_TRUE(says(parse(one_key + text_of("k") + bytes_of(9, 4) + bytes_of(10, 4) +
                         bytes_of(uint64_t{1} << 61, 8)),
                   "longer than any header"));
  EXPECT_TRUE(says(parse_header(File().add("t", 1ULL << 33, 1ULL << 33).header(), gibibytes(1)),
                   "larger than any tensor"));
  EXPECT_TRUE(says(parse_header("version https://git-lfs.github.com", {130}), "LFS pointer"));
}

TEST(GgufHeader, SizesATensorOfAnUnknownTypeByItsPlace) {
  const GgufHeader header = File().add("a", 32, 2, 999).add("b", 32, 3, 999).parsed();
  EXPECT_EQ(header.tensors[0].size, Bytes{128});
  EXPECT_EQ(header.tensors[1].size, Bytes{192});
}

TEST(Outline, ACorruptHeaderGivesAnErrorOrASoundLayout) {
  const File file = small_file().add("blk.1.ssm_in.weight", 128, 64).set("x.ssm.inner_size", 64);
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  SCOPED_TRACE(testing::UnitTest::GetInstance()->random_seed());
  const std::string sound = file.header();
  int laid_out = 0;
  for (int i = 0; i < 5000; ++i) {
    std::string bytes = sound;
    for (int j = 0; j <= i % 3; ++j) bytes[random() % bytes.size()] = static_cast<char>(random());
    const auto header = parse_header(bytes, file.size());
    if (!header || !*header) continue;
    const Result<Outline> outline = read_outline(**header, "m.gguf", {});
    if (!outline) continue;
    const Layout layout = lay_out(*outline, {}, {}, cards({gibibytes(1)})).value();
    EXPECT_GE(layout.traits.cells, layout.traits.context);
    EXPECT_LT(layout.parts[0].total().count, uint64_t{1} << 60);
    ++laid_out;
  }
  EXPECT_GT(laid_out, 100);
}

TEST(Outline, CachesWhatEachLayerAttendsTo) {
  const auto cell = [](const File& file, CacheType type = CacheType::kF16) {
    return cell_size(outline_of(file).value(), type).count;
  };
  EXPECT_EQ(cell(small_file()), 2 * 256 * 2);
  EXPECT_EQ(cell(small_file(), CacheType::kQ8), 16 * 34);
  EXPECT_EQ(cell(small_file(), CacheType::kQ4), 16 * 18);
  EXPECT_EQ(cell(small_file().set_each("x.attention.head_count_kv", {0, 1})), 64 * 2);
  EXPECT_EQ(cell(small_file().set("x.attention.value_length", 64)), 2 * 384 * 2);
  EXPECT_EQ(cell(small_file().set("x.attention.key_length_mla", 16)), 2 * 128 * 2);
  EXPECT_EQ(cell(small_file().set("x.attention.shared_kv_layers", 1)), 256 * 2);

  File hybrid = small_file().add("blk.1.ssm_in.weight", 128, 64);
  hybrid.set("x.ssm.inner_size", 64).set("x.ssm.state_size", 16).set("x.ssm.conv_kernel", 4);
  EXPECT_EQ(cell(hybrid), 256 * 2);
  EXPECT_EQ(state_size(outline_of(hybrid).value()).count, (3 * 64 + 64 * 16) * 4);
}

TEST(Outline, SaysWhyAFileIsNoModelToServe) {
  EXPECT_TRUE(says(outline_of(small_file().set("general.type", "adapter")), "add-on"));
  EXPECT_TRUE(says(outline_of(small_file().set("general.architecture", "t5")), "only decoders"));
  EXPECT_TRUE(says(outline_of(small_file().set("x.block_count", 513)), "the limit is 512"));
  EXPECT_TRUE(says(outline_of(small_file().set("x.embedding_length", 0)), "missing or 0"));
  EXPECT_TRUE(says(outline_of(small_file().add("blk.2.x", 4, 4)), "none of its 2 layers"));
}

TEST(Outline, AddsUpTheFilesOfASplitModel) {
  const File first = small_file().set("split.count", 2).set("split.no", 0);
  File second = File().set("split.count", 2).set("split.no", 1).add("output.weight", 128, 10);
  const HeaderReader read = [&](const std::string& name) {
    EXPECT_EQ(name, "m-00002-of-00002.gguf");
    return second.parsed();
  };
  const Outline outline = outline_of(first, "m-00001-of-00002.gguf", read).value();
  EXPECT_EQ(outline.output, Bytes{2560});
  EXPECT_EQ(outline.tied, Bytes{});
  EXPECT_TRUE(says(outline_of(second, "m-00002-of-00002.gguf", read), "name the first"));
  second.set("split.count", 3);
  EXPECT_TRUE(says(outline_of(first, "m-00001-of-00002.gguf", read), "is not part 2 of 2"));
}

TEST(Layout, TheDefaultCacheLeavesAsMuchAsItTakes) {
  const Layout roomy = on_cores(large(), gibibytes(80)).value();
  EXPECT_EQ(roomy.traits.context, 32'768);
  EXPECT_EQ(roomy.traits.cells, 32'768);
  EXPECT_EQ(roomy.traits.sequences, 32);
  EXPECT_EQ(roomy.parts[0].cache, gibibytes(4));

  const Layout tight = on_cores(large(), gibibytes(12)).value();
  const Bytes left = gibibytes(12) - tight.parts[0].total();
  EXPECT_EQ(tight.traits.context, tight.traits.cells);
  EXPECT_LE(tight.parts[0].cache, left);
  EXPECT_GT(tight.parts[0].cache + mebibytes(70), left);

  const Layout least = on_cores(large(), gibibytes(1)).value();
  EXPECT_EQ(least.traits.context, 512);
  EXPECT_EQ(least.traits.chunk, 512);
  EXPECT_GT(least.parts[0].total(), large().weights());
}

TEST(Layout, StatedSizesAreKeptEvenWhereTheyDoNotFit) {
  EXPECT_EQ(on_cores(large(), gibibytes(9), {.context = 100'000})->traits.cells, 100'096);
  EXPECT_EQ(on_cores(large(), gibibytes(80), {.context = 1000})->traits.cells, 16'384);
  EXPECT_EQ(on_cores(large(), gibibytes(80), {.context = 1000}, 2)->traits.cells, 2048);
  EXPECT_EQ(on_cores(large(), gibibytes(9), {.cache_tokens = 70'000})->traits.cells, 70'144);
  const Layout sized = on_cores(large(), gibibytes(80), {.cache_size = mebibytes(130)}).value();
  EXPECT_EQ(sized.traits.cells, 1024);
  EXPECT_EQ(sized.traits.context, 1024);
  EXPECT_TRUE(
      says(on_cores(large(), gibibytes(80), {.context = 2048, .cache_size = mebibytes(130)}),
           "2048 tokens of 128 KiB each need 256 MiB"));
}

TEST(Layout, RefusesWhatLibllamaCannotDo) {
  Outline outline = large();
  outline.layers[3].key_length = 80;
  outline.has_learned_positions = true;
  EXPECT_TRUE(says(on_cores(outline, {}, {.cache_type = CacheType::kQ8}), "multiple of 32"));
  EXPECT_TRUE(says(on_cores(outline, {}, {.context = 131'073}), "only 131072 positions"));
  EXPECT_TRUE(says(lay_out(outline, {}, {}, cards(std::vector<Bytes>(34))), "over 34 cards"));
}

TEST(Layout, AnEncoderReadsItsContextInOneRunAndHasNoCache) {
  File file = small_file().set("general.architecture", "bert").set("bert.block_count", 2);
  file.set("bert.context_length", 500).set("bert.embedding_length", 128);
  file.set("bert.attention.head_count", 4);
  const Layout layout = on_cores(outline_of(file).value(), gibibytes(1)).value();
  EXPECT_TRUE(layout.traits.is_encoder);
  EXPECT_EQ(layout.traits.chunk, 500);
  EXPECT_GE(layout.traits.cells, 500 * layout.traits.sequences);
  EXPECT_EQ(layout.parts[0].cache, Bytes{});
}

TEST(Layout, FewerSequencesRunWhereTheirStateIsLarge) {
  Outline outline = large();
  for (Outline::Layer& layer : outline.layers)
    layer = {.weights = layer.weights, .state = mebibytes(4)};
  const Layout layout = on_cores(outline, gibibytes(12)).value();
  EXPECT_EQ(layout.traits.context, 32'768);
  EXPECT_GT(layout.traits.sequences, 8);
  EXPECT_LT(layout.traits.sequences, 16);
  EXPECT_EQ(on_cores(outline, gibibytes(12), {}, 64)->traits.sequences, 64);
}

TEST(Layout, ACardTakesAsManyLayersAsFitAndTheHostTheRestWithTheirCache) {
  const Layout layout = lay_out(large(), {}, {}, cards({gibibytes(5)})).value();
  const Layout::Part& card = layout.parts[0];
  EXPECT_EQ(layout.traits.context, 4096);
  EXPECT_EQ(card.layers + layout.host.layers, 33);
  EXPECT_LE(card.total(), gibibytes(5));
  EXPECT_GT(card.total() + mebibytes(224 + 16), gibibytes(5));
  EXPECT_EQ(card.weights + layout.host.weights, large().weights());
  EXPECT_EQ(layout.host.cache, mebibytes(uint64_t{16} * layout.host.layers));
  EXPECT_FALSE(
      fits(lay_out(large(), {}, {}, cards({mebibytes(600)})).value(), cards({mebibytes(600)})));
}

TEST(Layout, TiedEmbeddingsAreOnTheCardAndOnTheHost) {
  Outline outline = large();
  outline.tied = std::exchange(outline.output, {});
  const Layout layout = lay_out(outline, {}, {}, cards({gibibytes(80)})).value();
  EXPECT_EQ(layout.parts[0].weights, outline.weights());
  EXPECT_EQ(layout.host.weights, outline.input);
  EXPECT_EQ(on_cores(outline, gibibytes(80))->parts[0].weights, outline.weights());
}

TEST(Layout, CardsShareTheLayersByTheirRoom) {
  const Layout layout = lay_out(large(), {}, {}, cards({gibibytes(20), gibibytes(40)})).value();
  EXPECT_EQ(layout.parts[0].layers + layout.parts[1].layers, 33);
  EXPECT_EQ(layout.parts[1].device, DeviceId{1});
  EXPECT_NEAR(static_cast<double>(layout.parts[1].total().count) /
                  static_cast<double>(layout.parts[0].total().count),
              2, 0.25);
  for (uint64_t room = 1500; room < 6000; room += 37) {
    const std::vector<Site> sites = cards({mebibytes(room), mebibytes(1000), mebibytes(2 * room)});
    const Layout spread = lay_out(large(), {}, {}, sites).value();
    EXPECT_TRUE(fits(spread, sites)) << room;
    Layout::Part all = spread.host;
    for (const Layout::Part& part : spread.parts) {
      EXPECT_GT(part.layers, 0);
      all.layers += part.layers;
      all.weights = all.weights + part.weights;
    }
    EXPECT_EQ(all.layers, 33);
    EXPECT_EQ(all.weights, large().weights());
  }
}

}  // namespace
}  // namespace rateio::backend::llama::placement_test
