#pragma once

#include <optional>
#include <string>

#include "autokernel/spec/target.hpp"

// What --target FILE.py, FILE.py:NAME and DEFINITION.json name, read without running any of it.
namespace autokernel {

struct PythonSource {
  std::string name;    ///< For the target.
  std::string source;  ///< The file's name, without its folder.
  std::string entry;   ///< NAME, or empty.
  /// reference.py and the files beside it that it imports. Or definition.json, workloads.jsonl and,
  /// in base64, the files of integers that the workloads name.
  SourceTree files;

  std::string hash() const;
};

bool names_python_source(const std::string& target);

/// Without reading the file.
std::string python_target_name(const std::string& target);

/// Throws Error.
PythonSource read_python_source(const std::string& target);

/// The hash() of the source that a Python target was made from.
std::string source_hash_of(const Target& target);

}  // namespace autokernel
