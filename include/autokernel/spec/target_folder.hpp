#pragma once

#include <optional>
#include <string>

#include "autokernel/spec/target.hpp"

// Where targets are kept: in the binary, or in a folder with kernels/<name>/ beside their files.
namespace autokernel {

/// Throws Error for an unknown name.
Target builtin_target(const std::string& name, const Parameters& overrides = {});

/// "My SwiGLU" gives "my-swiglu". It is never a built-in target's name.
std::string target_name_from(const std::string& words);

/// The folder that --target means; unset if it means a built-in target or nothing at all.
std::optional<fs::path> target_folder_named(const std::string& name_or_path);

/// Throws Error.
Target read_target_folder(const fs::path& folder, const Parameters& overrides = {});

/// What read_target_folder needs to give the target again, with no kernel but `naive`.
SourceTree target_folder_files(const Target& target);

/// Whether the files that define the operation are those of a built-in target.
bool equals_a_builtin(const Target& target);

/// Over the files that define the operation and its PTX headers, and not its kernels.
std::string hash_target(const Target& target);

/// `model` with only its naive kernel, named after `folder`, is written there to be edited. Throws
/// Error unless the folder is missing or empty.
Target scaffold_target(const fs::path& folder, Target model);

}  // namespace autokernel
