// Reads GGUF versions 2 and 3: counts, metadata, a description of each tensor, then the weights.
#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <regex>
#include <set>

#include "autokernel/plan/gguf.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

constexpr std::string_view kGgufMagic = "GGUF";
// Each is several times what the largest published models have.
constexpr std::uint64_t kMostKeys = 1 << 16;
constexpr std::uint64_t kMostTensors = 1 << 17;
constexpr std::uint64_t kMostListedTexts = 1 << 22;
constexpr std::uint64_t kLargestHeaderBytes = 256 << 20;
constexpr std::uint64_t kLongestKeptText = 1 << 10;
constexpr std::uint64_t kMostElements = 1ULL << 44;

struct GgmlType {
  std::uint32_t id;
  std::string_view name;
  std::int64_t block_values;
  std::int64_t block_bytes;
};

constexpr auto kGgmlTypes = std::to_array<GgmlType>({
    {0, "F32", 1, 4},         {1, "F16", 1, 2},         {2, "Q4_0", 32, 18},
    {3, "Q4_1", 32, 20},      {6, "Q5_0", 32, 22},      {7, "Q5_1", 32, 24},
    {8, "Q8_0", 32, 34},      {10, "Q2_K", 256, 84},    {11, "Q3_K", 256, 110},
    {12, "Q4_K", 256, 144},   {13, "Q5_K", 256, 176},   {14, "Q6_K", 256, 210},
    {15, "Q8_K", 256, 292},   {16, "IQ2_XXS", 256, 66}, {17, "IQ2_XS", 256, 74},
    {18, "IQ3_XXS", 256, 98}, {19, "IQ1_S", 256, 50},   {20, "IQ4_NL", 32, 18},
    {21, "IQ3_S", 256, 110},  {22, "IQ2_S", 256, 82},   {23, "IQ4_XS", 256, 136},
    {24, "I8", 1, 1},         {25, "I16", 1, 2},        {26, "I32", 1, 4},
    {27, "I64", 1, 8},        {28, "F64", 1, 8},        {29, "IQ1_M", 256, 56},
    {30, "BF16", 1, 2},       {34, "TQ1_0", 256, 54},   {35, "TQ2_0", 256, 66},
    {39, "MXFP4", 32, 17},    {40, "NVFP4", 64, 36},    {41, "Q1_0", 128, 18},
    {42, "Q2_0", 64, 18},     {43, "F8_E4M3", 1, 1},
});

const GgmlType* find_ggml_type(std::int64_t id) {
  const auto* type = std::ranges::find(kGgmlTypes, id, &GgmlType::id);
  return type == kGgmlTypes.end() ? nullptr : type;
}

// The kinds of metadata, by their ids.
enum class Kind : std::uint32_t {
  u8,
  i8,
  u16,
  i16,
  u32,
  i32,
  f32,
  flag,
  text,
  list,
  u64,
  i64,
  f64
};
constexpr std::array<std::uint64_t, 13> kKindBytes = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

std::string quoted_name(std::string_view name) {
  return '"' + shorten(single_line(name), 80) + '"';
}

/// Reads forward, and believes no length that the file has no room for.
class GgufCursor {
 public:
  explicit GgufCursor(const fs::path& path) : path_(path) {
    std::error_code error;
    size_ = fs::file_size(path, error);
    if (!error) stream_.open(path, std::ios::binary);
    if (!stream_.is_open()) {
      throw Error("cannot read {}: {}. Name a model's .gguf file.", path.string(),
                  error ? error.message() : "permission denied");
    }
  }

  std::uint64_t size() const { return size_; }
  std::uint64_t position() const { return position_; }

  std::string bytes(std::uint64_t count) {
    claim(count);
    std::string result(count, '\0');
    if (!stream_.read(result.data(), static_cast<std::streamsize>(count))) refuse_as_short();
    return result;
  }

  void skip(std::uint64_t count) {
    claim(count);
    stream_.ignore(static_cast<std::streamsize>(count));
  }

  /// Little-endian, as every machine with CUDA is.
  std::uint64_t number(std::uint64_t width_bytes) {
    claim(width_bytes);
    std::uint64_t value = 0;
    stream_.read(reinterpret_cast<char*>(&value), static_cast<std::streamsize>(width_bytes));
    if (!stream_) refuse_as_short();
    return value;
  }

  std::uint64_t count(std::uint64_t most, std::string_view of_what) {
    const std::uint64_t value = number(8);
    if (value > most) refuse(fmt::format("it claims {} {}", value, of_what));
    return value;
  }

  std::string name() { return bytes(count(kLongestKeptText, "letters in a name")); }

  [[noreturn]] void refuse(const std::string& fact) const {
    throw Error("{} is damaged: {}. Download or convert it again.", path_.string(), fact);
  }

  [[noreturn]] void refuse_as_short() const {
    throw Error(
        "{} is cut short after {} bytes. Let its download finish, or download it again. Join "
        "pieces such as .part1of2 with cat.",
        path_.string(), size_);
  }

 private:
  void claim(std::uint64_t count) {
    if (count > kLargestHeaderBytes - position_) {
      refuse(fmt::format("its header claims over {} MiB", kLargestHeaderBytes >> 20));
    }
    if (count > size_ - position_) refuse_as_short();
    position_ += count;
  }

  fs::path path_;
  std::ifstream stream_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};

void read_version(GgufCursor& file, const fs::path& path) {
  const std::string start = file.bytes(std::min<std::uint64_t>(file.size(), kGgufMagic.size()));
  if (!kGgufMagic.starts_with(start)) {
    throw Error(
        "{} is not a GGUF file. A web page or a Git LFS pointer may have been saved in the model's "
        "place: download the file itself.",
        path.string());
  }
  const std::uint64_t version = file.number(4);
  if (version == 2 || version == 3) return;
  throw Error("{} is {}, and only little-endian GGUF 2 and 3 are read. Convert the model again.",
              path.string(),
              version > 0xFFFF ? "big-endian or damaged" : fmt::format("GGUF {}", version));
}

Kind read_kind(GgufCursor& file) {
  const std::uint64_t id = file.number(4);
  if (id >= kKindBytes.size()) file.refuse(fmt::format("it has metadata of unknown kind {}", id));
  return static_cast<Kind>(id);
}

void skip_list(GgufCursor& file, std::uint64_t& texts_left) {
  const Kind kind = read_kind(file);
  if (kind == Kind::list) file.refuse("it has a list within a list");
  if (kind != Kind::text) {
    file.skip(file.count(kLargestHeaderBytes, "values in a list") *
              kKindBytes.at(static_cast<int>(kind)));
    return;
  }
  const std::uint64_t count = file.count(texts_left, "texts in a list");
  texts_left -= count;
  for (std::uint64_t i = 0; i < count; ++i) file.skip(file.number(8));
}

void read_metadata(GgufCursor& file, std::uint64_t keys, GgufHeader& header) {
  std::uint64_t texts_left = kMostListedTexts;
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key = file.name();
    const Kind kind = read_kind(file);
    if (kind == Kind::list) {
      skip_list(file, texts_left);
    } else if (kind != Kind::text) {
      const std::uint64_t value = file.number(kKindBytes.at(static_cast<int>(kind)));
      if (kind != Kind::f32 && kind != Kind::f64) {
        header.integers[key] = static_cast<std::int64_t>(value);
      }
    } else if (const std::uint64_t length = file.number(8); length > kLongestKeptText) {
      file.skip(length);
    } else {
      header.texts[key] = trim(single_line(valid_utf8(file.bytes(length))));
    }
  }
}

/// Its bytes stay 0 if its type is unknown.
GgufTensor read_tensor(GgufCursor& file) {
  constexpr std::uint64_t kMostDimensions = 4;
  GgufTensor tensor{.name = file.name()};
  const auto refuse = [&](const char* fact) {
    file.refuse(fmt::format("the tensor {} {}", quoted_name(tensor.name), fact));
  };
  const std::uint64_t dimensions = file.number(4);
  if (dimensions > kMostDimensions) refuse("has more than 4 dimensions");
  std::uint64_t elements = 1;
  for (std::uint64_t i = 0; i < dimensions; ++i) {
    const std::uint64_t length = file.number(8);
    if (length > kMostElements / std::max<std::uint64_t>(elements, 1)) refuse("is absurdly large");
    elements *= length;
    tensor.shape.push_back(static_cast<std::int64_t>(length));
  }
  while (tensor.shape.size() > 1 && tensor.shape.back() == 1) tensor.shape.pop_back();
  if (tensor.shape.empty()) tensor.shape = {1};
  tensor.type = static_cast<std::uint32_t>(file.number(4));
  if (const GgmlType* type = find_ggml_type(tensor.type)) {
    if (tensor.shape[0] % type->block_values != 0) refuse("has rows that end inside a block");
    tensor.bytes = static_cast<std::int64_t>(elements) / type->block_values * type->block_bytes;
  }
  return tensor;
}

/// Checks that each tensor has a place of its own in the file. One of an unknown type gets all the
/// room up to the next.
void place_tensors(GgufCursor& file, std::multimap<std::uint64_t, GgufTensor> by_offset,
                   GgufHeader& header) {
  constexpr std::int64_t kLargestAlignment = 1 << 30;
  const auto stated = header.integers.find("general.alignment");
  const std::int64_t alignment = stated == header.integers.end() ? 32 : stated->second;
  if (alignment < 1 || alignment > kLargestAlignment) file.refuse("its alignment is absurd");
  const std::uint64_t start = (file.position() + alignment - 1) / alignment * alignment;
  if (!by_offset.empty() && start > file.size()) file.refuse_as_short();
  const std::uint64_t data_bytes = file.size() - start;
  for (auto next = by_offset.begin(); next != by_offset.end();) {
    auto& [offset, tensor] = *next++;
    const auto bytes = static_cast<std::uint64_t>(tensor.bytes);
    if (offset > data_bytes || bytes > data_bytes - offset) file.refuse_as_short();
    const std::uint64_t room =
        std::min(next == by_offset.end() ? data_bytes : next->first, data_bytes) - offset;
    if (bytes > room) {
      file.refuse(fmt::format("the tensor {} overlaps the next", quoted_name(tensor.name)));
    }
    if (find_ggml_type(tensor.type) == nullptr) tensor.bytes = static_cast<std::int64_t>(room);
    header.tensors.push_back(std::move(tensor));
  }
}

GgufHeader read_one_gguf(const fs::path& path) {
  GgufCursor file(path);
  read_version(file, path);
  const std::uint64_t tensors = file.count(kMostTensors, "tensors");
  GgufHeader header;
  read_metadata(file, file.count(kMostKeys, "entries of metadata"), header);
  std::multimap<std::uint64_t, GgufTensor> by_offset;
  for (std::uint64_t i = 0; i < tensors; ++i) {
    GgufTensor tensor = read_tensor(file);
    by_offset.emplace(file.number(8), std::move(tensor));
  }
  place_tensors(file, std::move(by_offset), header);
  return header;
}

/// The metadata is the first part's.
GgufHeader read_split_gguf(const fs::path& any_part, std::int64_t parts) {
  static const std::regex kPartName(R"((.*)-\d{5}-of-(\d{5})\.gguf)");
  const std::string name = any_part.filename();
  std::smatch match;
  if (!std::regex_match(name, match, kPartName) || std::stol(match[2]) != parts) {
    throw Error(
        "{0} is one of {1} parts of a model. Give them their own names back, such as "
        "NAME-00001-of-{1:05}.gguf.",
        any_part.string(), parts);
  }
  GgufHeader whole;
  for (std::int64_t i = 0; i < parts; ++i) {
    const fs::path path =
        any_part.parent_path() / fmt::format("{}-{:05}-of-{:05}.gguf", match.str(1), i + 1, parts);
    if (std::error_code missing; !fs::exists(path, missing)) {
      throw Error("{} is missing. Put all {} parts in one folder.", path.string(), parts);
    }
    GgufHeader part = read_one_gguf(path);
    if (part.integers["split.no"] != i || part.integers["split.count"] != parts) {
      throw Error("{} is not part {} of {}. Download it again.", path.string(), i + 1, parts);
    }
    if (i == 0) whole = {part.integers, part.texts};
    whole.tensors.insert(whole.tensors.end(), part.tensors.begin(), part.tensors.end());
  }
  if (const std::int64_t listed = whole.integers["split.tensors.count"];
      listed != std::ssize(whole.tensors)) {
    throw Error("the parts of {} hold {} tensors, and should hold {}. Download them all again.",
                any_part.string(), whole.tensors.size(), listed);
  }
  return whole;
}

}  // namespace

bool is_gguf(const fs::path& path) {
  if (lower_case(path.extension().string()) == ".gguf") return true;
  // Ollama, for one, names its models by their hashes.
  if (std::error_code missing; !fs::is_regular_file(path, missing)) return false;
  std::string start(kGgufMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kGgufMagic;
}

GgufHeader read_gguf(const fs::path& path) {
  GgufHeader header = read_one_gguf(path);
  if (const auto parts = header.integers.find("split.count");
      parts != header.integers.end() && parts->second > 1) {
    header = read_split_gguf(path, parts->second);
  }
  std::set<std::string_view> names;
  for (const GgufTensor& tensor : header.tensors) {
    if (names.insert(tensor.name).second) continue;
    throw Error("{} is damaged: it has the tensor {} twice. Download or convert it again.",
                path.string(), quoted_name(tensor.name));
  }
  return header;
}

std::string ggml_type_name(std::int64_t id) {
  const GgmlType* type = find_ggml_type(id);
  return type == nullptr ? fmt::format("type {}", id) : std::string(type->name);
}

}  // namespace autokernel
