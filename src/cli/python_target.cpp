#include "python_target.hpp"

#include <unistd.h>

#include "autokernel/compile/disk_cache.hpp"
#include "autokernel/spec/python_source.hpp"
#include "autokernel/spec/scored_shapes.hpp"
#include "autokernel/spec/target_folder.hpp"
#include "autokernel/support/error.hpp"
#include "autokernel/support/text.hpp"
#include "console.hpp"
#include "workers.hpp"

namespace autokernel {
namespace {

/// It holds the interpreter that the user chose for these very files. Empty with no home folder.
fs::path record_of_choice(const Target& target) {
  const fs::path builds = DiskCache::default_folder();
  if (builds.empty()) return {};
  return builds.parent_path() / "chosen" / hash_tree(operation_files(target));
}

/// The run's files hold more code than the user's, so all of them must follow from the named file.
bool follows_from_named_file(Arguments arguments, const Run& run, const Target& copy) {
  if (!names_python_source(arguments.target)) return false;
  arguments.parameters = run.info.parameters;
  arguments.tolerance = copy.budget;
  const auto shapes = copy.files.find(kShapesFile);
  if (shapes != copy.files.end()) arguments.shapes = split_lines(shapes->second);
  // The note is no code, and another version of autokernel may word it differently.
  const auto code_of = [](const Target& target) {
    auto files = operation_files(target);
    files.erase("note.md");
    return files;
  };
  return code_of(import_python_target(arguments)) == code_of(copy);
}

}  // namespace

std::string named_python(const Arguments& arguments) {
  if (arguments.python.empty()) return kUsualPython;
  const bool is_path_here =
      arguments.python.find('/') != std::string::npos && arguments.launchers.empty();
  return is_path_here ? fs::absolute(arguments.python).string() : arguments.python;
}

Target import_python_target(const Arguments& arguments) {
  Console console(arguments.json);
  const PythonImport request{read_python_source(arguments.target), named_python(arguments),
                             arguments.parameters, arguments.shapes, arguments.tolerance};
  Target target = import_python(request, first_worker(arguments, {}, console));
  console.show_stage("");
  return target;
}

void choose_python(const Arguments& arguments, Target& target) {
  if (arguments.tolerance && arguments.tolerance != target.budget) {
    throw Error(
        "--tolerance goes with --target FILE.py or DEFINITION.json. {} has its tolerances in its "
        "own files; `targets new` makes a copy of a built-in target to edit.",
        target.name);
  }
  target.python = named_python(arguments);
  if (!target.is_python()) return;
  // If this cannot be written, later commands ask for consent.
  const fs::path record = record_of_choice(target);
  std::error_code ignored;
  fs::create_directories(record.parent_path(), ignored);
  if (access(record.parent_path().c_str(), W_OK) == 0) write_file(record, target.python);
}

void recall_python(const Arguments& arguments, const Run& run, Target& target) {
  if (arguments.tolerance && arguments.tolerance != target.budget) {
    throw Error(
        "--tolerance contradicts the run in {}, whose kernels were judged by another. Leave the "
        "flag out, or start a new run with --run DIR.",
        run.folder.string());
  }
  std::error_code missing;
  const fs::path record = record_of_choice(target);
  const bool was_chosen = target.is_python() && fs::is_regular_file(record, missing);
  if (was_chosen && arguments.python.empty()) {
    target.python = read_file(record);
  } else if (was_chosen || !target.is_python() || arguments.allow_host_code ||
             target_folder_named(arguments.target)) {
    target.python = named_python(arguments);
  } else if (follows_from_named_file(arguments, run, target)) {
    choose_python(arguments, target);
  }
}

}  // namespace autokernel
