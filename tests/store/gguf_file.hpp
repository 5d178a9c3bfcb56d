#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "autokernel/support/files.hpp"

namespace autokernel {

/// A GGUF file whose weights are a hole, so that a model of any size takes no room.
struct GgufFile {
  struct Type {
    std::uint32_t id;
    std::uint64_t bytes_per_256;
  };

  struct Tensor {
    std::uint64_t padded_bytes() const {
      std::uint64_t bytes = type.bytes_per_256;
      for (const std::uint64_t length : shape) bytes *= length;
      return (bytes / 256 + 31) / 32 * 32;
    }

    std::string name;
    Type type;
    std::vector<std::uint64_t> shape;
  };

  std::string header() const {
    enum Kind { kU32 = 4, kText = 8, kList = 9 };
    const auto u32 = [](std::uint32_t n) { return std::string(reinterpret_cast<char*>(&n), 4); };
    const auto u64 = [](std::uint64_t n) { return std::string(reinterpret_cast<char*>(&n), 8); };
    const auto text = [&](const std::string& words) { return u64(words.size()) + words; };
    std::string bytes = "GGUF" + u32(3) + u64(tensors.size()) + u64(integers.size() + 2);
    bytes += text("general.architecture") + u32(kText) + text(architecture);
    bytes += text("tokens") + u32(kList) + u32(kText) + u64(2) + text("a") + text("the");
    for (const auto& [key, value] : integers) bytes += text(key) + u32(kU32) + u32(value);
    std::uint64_t offset = 0;
    for (const Tensor& tensor : tensors) {
      bytes += text(tensor.name) + u32(tensor.shape.size());
      for (const std::uint64_t length : tensor.shape) bytes += u64(length);
      bytes += u32(tensor.type.id) + u64(offset);
      offset += tensor.padded_bytes();
    }
    bytes.resize((bytes.size() + 31) / 32 * 32);
    return bytes;
  }

  std::uint64_t data_bytes() const {
    std::uint64_t bytes = 0;
    for (const Tensor& tensor : tensors) bytes += tensor.padded_bytes();
    return bytes;
  }

  void save(const fs::path& path) const {
    std::ofstream(path, std::ios::binary) << header();
    fs::resize_file(path, fs::file_size(path) + data_bytes());
  }

  std::string architecture = "llama";
  std::map<std::string, std::int64_t> integers;
  std::vector<Tensor> tensors;
};

inline constexpr GgufFile::Type kF32{0, 1024};
inline constexpr GgufFile::Type kQ4K{12, 144};
inline constexpr GgufFile::Type kQ6K{14, 210};

inline GgufFile llama3_q4_k_m() {
  GgufFile file{.tensors = {{"token_embd.weight", kQ4K, {4096, 128256}},
                            {"output_norm.weight", kF32, {4096}},
                            {"output.weight", kQ6K, {4096, 128256}}}};
  for (int layer = 0; layer < 32; ++layer) {
    const auto add = [&](const char* role, GgufFile::Type type,
                         const std::vector<std::uint64_t>& shape) {
      file.tensors.push_back({fmt::format("blk.{}.{}.weight", layer, role), type, shape});
    };
    const GgufFile::Type raised = layer < 4 || layer >= 28 || layer % 3 == 0 ? kQ6K : kQ4K;
    add("attn_norm", kF32, {4096});
    add("attn_q", kQ4K, {4096, 4096});
    add("attn_k", kQ4K, {4096, 1024});
    add("attn_v", raised, {4096, 1024});
    add("attn_output", kQ4K, {4096, 4096});
    add("ffn_norm", kF32, {4096});
    add("ffn_gate", kQ4K, {4096, 14336});
    add("ffn_up", kQ4K, {4096, 14336});
    add("ffn_down", raised, {14336, 4096});
  }
  return file;
}

}  // namespace autokernel
