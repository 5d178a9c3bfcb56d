// Targets as users write them: folders, and the mistakes in their files.
#include "autokernel/spec/target_folder.hpp"

#include <random>

#include "autokernel/spec/shipped.hpp"
#include "autokernel/spec/target_shape.hpp"
#include "kernel_cases.hpp"

namespace autokernel {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kTypedJson = R"({
  "format": 1, "name": "pack", "summary": "Größe", // A comment.
  "parameters": {"group": {"default": 32, "multiple_of": 16}},
  "tensors": [
    {"name": "x", "type": "bf16", "shape": ["rows", "columns"]},
    {"name": "y", "type": "f32", "shape": ["rows", "columns / group * 6", 2], "output": true}
  ],
  "size_fields": {"rows": 1, "columns": 64},
  "size_limits": {"rows": {"max": 99}},
  "gpu": {"scored": [{"name": "big", "rows": 90}], "off_grid": [{"name": "odd", "rows": 7}]},
  "cpu": {"scored": [{"name": "small", "rows": 2.0}]},
  "families": [{"id": "normal", "name": "normal values", "tolerance": 0.01}],
  "hidden_sizes": [{"id": "any", "name": "any size"}]
}
)";

class TargetFolder : public testing::Test {
 protected:
  TargetFolder() {
    scaffold_target(folder_, builtin_target("rmsnorm"));
    write_file(folder_ / "target.json", kTypedJson);
  }

  void expect_refusal(const std::string& message) const {
    EXPECT_THAT([&] { load_target(folder_); }, ThrowsMessage<Error>(HasSubstr(message)));
  }

  TemporaryFolder root_;
  fs::path folder_ = root_.path() / "my öp";
};

TEST_F(TargetFolder, GivesShapesAndTheLimitsThatTheyImply) {
  const Target target = load_target(folder_ / "target.json", {{"group", 48}});
  EXPECT_FALSE(target.is_builtin);
  EXPECT_THAT(target.cpu_sizes.scored.at(0).fields, testing::ElementsAre(2, 64));
  using Size = std::vector<std::int64_t>;
  EXPECT_EQ(shape_bytes(target.tensors.at(1), Size{3, 96}), 3 * 12 * 2 * 4);
  EXPECT_EQ(broken_size_limit(target, Size{99, 8}), std::nullopt);
  EXPECT_EQ(broken_size_limit(target, Size{99, 12}), "columns must be a multiple of 8");
  EXPECT_EQ(broken_size_limit(target, Size{0, 8}), "rows must be at least 1");
}

TEST_F(TargetFolder, IsTheSameAsWindowsSavesIt) {
  const Target before = load_target(folder_);
  for (const auto& [name, text] : target_folder_files(before)) {
    write_file(folder_ / name, "\xEF\xBB\xBF" + replace_all(trim(text), "\n", "\r\n"));
  }
  EXPECT_EQ(target_folder_files(load_target(folder_)), target_folder_files(before));
}

TEST_F(TargetFolder, NamesTheFileTheFieldAndTheFix) {
  const std::array<std::string, 3> cases[] = {
      {"\"tolerance\"", "\"tolerence\"",
       ": families[0].tolerence is an unknown key. Did you mean \"tolerance\"?"},
      {"\"rows\": 90", "\"row\": 90", ": gpu.scored[0].row is an unknown key. Did you mean"},
      {"\"hidden_sizes\"", "\"secret\"", ": secret is an unknown key. Use one of: format, name,"},
      {"{\"max\"", "{\"most\"", ": size_limits.rows.most is an unknown key."},
      {"\"type\": \"bf16\", ", "", ": tensors[0] has no \"type\". Add one, such as"},
      {"\"f32\"", "\"u4\"", ": tensors[1].type is \"u4\", which is no type. Use one"},
      {"true", "\"yes\"", ": tensors[1].output is \"yes\". Make it true or false"},
      {"true", "false", ": tensors has no output."},
      {"\"x\"", "\"y\"", ": tensors[1].name \"y\" is already in use."},
      {"\"x\"", "\"seed\"", ": tensors[0].name \"seed\" is already in use."},
      {"\"x\"", "\"in\"", ": tensors[0].name \"in\" is a keyword"},
      {"\"x\"", "\"x; int z\"", ": tensors[0].name \"x; int z\" cannot be a name in CUDA."},
      {"/ group", "/ groups", ": tensors[1].shape[1] has \"groups\" where"},
      {"/ group", "* rows", ": tensors[1].shape[1] multiplies two size fields"},
      {"/ group", "/ 0", ": tensors[1].shape[1] is out of range."},
      {"\"rows\": 90", "\"rows\": 100", ": gpu.scored[0] is not allowed: rows must be at most 99."},
      {"2.0", "2.5", ": cpu.scored[0].rows is 2.5. Use a whole number"},
      {"\"odd\"", "\"big\"", ": gpu.off_grid[0].name \"big\" is already in use."},
      {"\"odd\"", "\"=1+1\"", ": gpu.off_grid[0].name \"=1+1\" cannot head a column."},
      {"0.01", "\"1%\"", ": families[0].tolerance is \"1%\". Make it a number"},
      {"0.01", "2", ": families[0].tolerance is 2. Use a fraction"},
      {"\"default\": 32", "\"default\": 24", ": parameters.group has a default that breaks"},
      {R"([{"id": "any", "name": "any size"}])", "[]", ": hidden_sizes has 0 entries."},
      {"\"pack\"", "\"../up\"", ": name \"../up\" cannot name a folder"},
      {"\"format\": 1", "\"format\": 2, \"new\": 0", ": format is past 1"},
      {"\"rows\": 7", "\"rows\": 7, \"rows\": 8", " has the key \"rows\" twice"},
      {"\"any size\"}]", "\"any size\"}],", " is not JSON: parse error at line 14, column 1"},
      {"0.01", std::string(50000, '['), " nests over"},
      {"0.01", std::string(200000, ' '), " is larger than the limit"},
  };
  for (const auto& [from, to, message] : cases) {
    write_file(folder_ / "target.json", replace_all(kTypedJson, from, to));
    expect_refusal((folder_ / "target.json").string() + message);
  }
}

TEST_F(TargetFolder, NamesAFileThatIsMissingOrReachesOutside) {
  write_file(folder_ / "extra.cuh", "#include \"../elsewhere.cuh\"\n");
  expect_refusal("extra.cuh has a directive");
  fs::remove(folder_ / "extra.cuh");
  fs::remove_all(folder_ / "kernels");
  expect_refusal("kernels/naive/kernel.cu is missing.");
  fs::rename(folder_ / "note.md", root_.path() / "private.md");
  expect_refusal("note.md is missing or empty.");
  fs::create_symlink(root_.path() / "private.md", folder_ / "note.md");
  expect_refusal("note.md is not a plain file.");
}

TEST_F(TargetFolder, OffersItsOwnKernels) {
  write_file(folder_ / "kernels/sm90/kernel.cu", "// Hopper\n");
  const Target target = load_target(folder_);
  EXPECT_EQ(find_kernel(target, "best", {.capability = 90}).at("kernel.cu"), "// Hopper\n");
  EXPECT_EQ(best_shipped_kernel(target, {.capability = 89}), "naive");
}

TEST_F(TargetFolder, IsScaffoldedUnderItsFoldersNameAndOverNothing) {
  const std::pair<const char*, const char*> names[] = {
      {"My SwiGLU/", "my-swiglu"}, {"gemm", "my-gemm"}, {"2", "my-op"}};
  for (const auto& [folder, name] : names) {
    EXPECT_EQ(scaffold_target(root_.path() / folder, builtin_target("gqa-attn")).name, name);
  }
  EXPECT_THROW(scaffold_target(folder_, builtin_target("rmsnorm")), Error);
  EXPECT_EQ(read_file(folder_ / "target.json"), kTypedJson);
}

TEST(TargetJson, IsReadOrRefusedByNameWhateverIsChanged) {
  const std::string pieces[] = {"",   "null", "-1", "0",  "1e99", "\"\"", "[]",
                                "{}", "\"",   ",",  "\\", "*",    "\xFF", "rows"};
  std::mt19937 random(kSeed);
  int refusals = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string json = kTypedJson;
    const std::size_t at = random() % json.size();
    const std::size_t token = json.find_first_of(",}]\n", at) - at;
    json.replace(at, random() % 2 ? token : random() % 3, pieces[random() % std::size(pieces)]);
    try {
      parse_target({{"target.json", json}}, {});
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), testing::StartsWith("target.json")) << json;
      ++refusals;
    }
  }
  EXPECT_THAT(refusals, testing::AllOf(testing::Gt(1000), testing::Lt(2000)));
}

}  // namespace
}  // namespace autokernel
