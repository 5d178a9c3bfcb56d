#include "nvrtc_headers.hpp"

#include <fmt/format.h>

#include <fstream>

#include "autokernel/support/embedded.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"

namespace autokernel {
namespace {

/// Each is the name that is included, then the file, in some version of the toolkit.
constexpr std::pair<const char*, const char*> kHeadersThatDefineInt64[] = {
    {"cuda_pipeline_helpers.h", "cuda_pipeline_helpers.h"},
    {"cuda_awbarrier_helpers.h", "cuda_awbarrier_helpers.h"},
    {"cuda/std/cstdint", "cuda/std/cstdint"},
    {"cuda/std/__cuda/cstdint_prelude.h", "cuda/std/__cuda/cstdint_prelude.h"},
    {"__cuda/cstdint_prelude.h", "cuda/std/detail/libcxx/include/__cuda/cstdint_prelude.h"}};

std::string with_int64_as_long(const std::string& header) {
  std::string result;
  for (const std::string& line : split_lines(header)) {
    const bool names_int64 = line.find("int64_t") != std::string::npos;
    result += (names_int64 ? replace_all(line, "long long", "long") : line) + '\n';
  }
  return result;
}

}  // namespace

void write_standard_headers(const fs::path& folder) {
  SourceTree headers = embedded_tree("harness/compile/nvrtc_include");
  // NVRTC has built in all that device code can use of these.
  for (const char* name : {"assert.h", "cuda.h", "cuda_runtime_api.h", "stdio.h", "stdlib.h"})
    headers[name] = "#include <stddef.h>\n";
  for (const char* name :
       {"assert", "float", "limits", "stddef", "stdint", "stdio", "stdlib", "string"}) {
    headers[fmt::format("c{}", name)] = fmt::format("#include <{}.h>\n", name);
  }
  for (const char* name : {"array", "bit", "concepts", "functional", "limits", "numeric", "span",
                           "tuple", "type_traits", "utility"}) {
    headers[name] = fmt::format(
        "#include <cuda/std/{}>\nnamespace std {{ using namespace cuda::std; }}\n", name);
  }
  // Not write_file, which waits for the disk.
  for (const auto& [name, text] : headers) {
    if (!(std::ofstream(folder / name) << text << std::flush)) {
      throw Error("cannot write in {}. Free some space, or set TMPDIR.", folder.string());
    }
  }
}

SourceTree headers_with_long_int64(const std::vector<fs::path>& toolkit_folders) {
  SourceTree headers;
  for (const auto& [name, file] : kHeadersThatDefineInt64) {
    for (const fs::path& folder : toolkit_folders) {
      if (fs::exists(folder / file)) headers[name] = with_int64_as_long(read_file(folder / file));
    }
  }
  return headers;
}

}  // namespace autokernel
