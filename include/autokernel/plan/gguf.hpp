#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "autokernel/plan/model_plan.hpp"

// A model in llama.cpp's file format. Only the header is read, however large the weights are.
namespace autokernel {

inline constexpr const char* kGgmlTarget = "ggml-matvec";

struct GgufTensor {
  std::string name;
  std::uint32_t type = 0;           ///< ggml's id.
  std::vector<std::int64_t> shape;  ///< A row's length comes first.
  std::int64_t bytes = 0;
};

struct GgufHeader {
  std::map<std::string, std::int64_t> integers;
  std::map<std::string, std::string> texts;  ///< Only the short ones.
  std::vector<GgufTensor> tensors;
};

/// By its name or by its first bytes.
bool is_gguf(const fs::path& path);

/// Any part of a split model stands for all of them. Throws Error for a file that is cut short,
/// damaged or past the limits.
GgufHeader read_gguf(const fs::path& path);

/// Such as "Q4_K", or "type 137" for one that is newer than this program.
std::string ggml_type_name(std::int64_t id);

/// Ranks the products of one generated token by the bytes that they read. The plan has no targets
/// if ggml-matvec takes none of them. Throws Error if the file holds no language model.
ModelPlan plan_of_gguf(const GgufHeader& header, const fs::path& source);

}  // namespace autokernel
